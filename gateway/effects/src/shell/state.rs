//! What a shell remembers between commands, with every value that it may have after a branch.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::rc::Rc;

use super::directory;
use crate::paths::ResolvedPath;
use crate::recorder::CodeLocation;
use crate::syntax::Node;
use crate::text::Text;

// Everything is bound in one map, under keys that no variable can have.
pub const DIRECTORY: &str = ".";
pub const DIRECTORY_STACK: &str = "..";
pub const PARAMETERS: &str = "@";
/// Holds an empty text under `set -e`.
pub const EXITS_ON_ERROR: &str = "-e";

pub fn function_key(name: &str) -> String {
    format!("(){name}")
}

pub fn alias_key(name: &str) -> String {
    format!("={name}")
}

/// Past this many possible values, the others count as unknown.
const MAX_CHOICES: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub enum Binding {
    /// Whatever the sandbox started with.
    Inherited,
    /// A scalar has one word, an array any number, and an unset variable none.
    Words(Vec<Text>),
    Function(Rc<Function>),
    ResolvedPath(ResolvedPath),
}

#[derive(Debug, PartialEq)]
pub struct Function {
    pub body: Rc<Node>,
    /// Where it is defined.
    pub location: CodeLocation,
}

impl Binding {
    pub fn place(&self) -> Option<&ResolvedPath> {
        if let Self::ResolvedPath(place) = self { Some(place) } else { None }
    }

    /// What it means under [`DIRECTORY`].
    pub fn directory(&self, workspace: &str) -> ResolvedPath {
        self.place().cloned().unwrap_or_else(|| ResolvedPath::new(workspace))
    }
}

impl From<Text> for Binding {
    fn from(text: Text) -> Self {
        Self::Words(vec![text])
    }
}

type Choices = Rc<[Binding]>;

/// Cheap to clone: a copy is made on the first change.
#[derive(Clone, Default)]
pub struct ShellState(Rc<Bindings>);

#[derive(Clone, Default)]
struct Bindings {
    values: BTreeMap<Rc<str>, Choices>,
    exported: BTreeSet<Rc<str>>,
    /// The keys with more than one choice.
    undecided: BTreeSet<Rc<str>>,
}

impl ShellState {
    pub fn len(&self) -> usize {
        self.0.values.len()
    }

    pub fn is_same(&self, other: &ShellState) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }

    pub fn get(&self, key: &str) -> &[Binding] {
        self.0.values.get(key).map_or(&[Binding::Inherited], |choices| choices)
    }

    /// Each text that `key` may hold.
    pub fn texts(&self, key: &str) -> impl Iterator<Item = &Text> {
        self.get(key).iter().flat_map(|value| match value {
            Binding::Words(words) => words.as_slice(),
            _ => &[],
        })
    }

    pub fn set(&mut self, key: &str, value: impl Into<Binding>) {
        self.set_choices(key, vec![value.into()]);
    }

    pub fn set_choices(&mut self, key: &str, mut choices: Vec<Binding>) {
        if key == DIRECTORY && choices.len() > 1 {
            directory::tidy(&mut choices);
        }
        if choices.len() > MAX_CHOICES && !key.starts_with('(') {
            choices.truncate(MAX_CHOICES - 1);
            choices.push(unknown(key));
        }
        let bindings = Rc::make_mut(&mut self.0);
        match choices.len() {
            1 => bindings.undecided.remove(key),
            _ => bindings.undecided.insert(key.into()),
        };
        bindings.values.insert(key.into(), choices.into());
    }

    /// Adds to the values that `key` may have.
    pub fn allow(&mut self, key: &str, more: &[Binding]) {
        let known = self.get(key);
        if more.iter().any(|value| !known.contains(value)) {
            let new = more.iter().filter(|value| !known.contains(value));
            self.set_choices(key, known.iter().chain(new).cloned().collect());
        }
    }

    pub fn allow_unknown(&mut self, key: &str) {
        self.allow(key, &[unknown(key)]);
    }

    pub fn is_exported(&self, name: &str) -> bool {
        self.0.exported.contains(name)
    }

    pub fn export(&mut self, name: &str, exported: bool) {
        if exported != self.is_exported(name) {
            let names = &mut Rc::make_mut(&mut self.0).exported;
            if exported {
                names.insert(name.into())
            } else {
                names.remove(name)
            };
        }
    }

    /// The variables that a program would get. The sandbox may already export any name in capitals.
    pub fn environment(&self) -> impl Iterator<Item = &str> {
        let capitals =
            self.0.values.range::<str, _>((Bound::Included("A"), Bound::Excluded("["))).map(|(name, _)| name);
        capitals.filter(|name| !self.is_exported(name)).chain(&self.0.exported).map(|name| &**name)
    }

    pub fn undecided(&self) -> impl ExactSizeIterator<Item = &Rc<str>> {
        self.0.undecided.iter()
    }

    pub fn keys(&self) -> Vec<Rc<str>> {
        self.0.values.keys().cloned().collect()
    }

    /// Each directory that `key` may hold. [`DIRECTORY`] has none until the shell leaves the workspace.
    pub fn places(&self, key: &str) -> impl Iterator<Item = &ResolvedPath> {
        self.get(key).iter().filter_map(Binding::place)
    }

    /// Becomes the state after either of two branches.
    pub fn join(&mut self, other: &ShellState, workspace: &str) {
        for key in self.differences(other) {
            if *key == *DIRECTORY {
                let either = self.get(DIRECTORY).iter().chain(other.get(DIRECTORY));
                self.set_choices(
                    DIRECTORY,
                    either.map(|value| Binding::ResolvedPath(value.directory(workspace))).collect(),
                );
            } else {
                self.allow(&key, other.get(&key));
            }
        }
        for name in self.0.exported.symmetric_difference(&other.0.exported).cloned().collect::<Vec<_>>() {
            self.export(&name, true);
            self.allow(&name, &[Binding::Inherited]);
        }
    }

    pub fn differences(&self, other: &ShellState) -> Vec<Rc<str>> {
        let only_other = other.0.values.keys().filter(|key| !self.0.values.contains_key(*key));
        let differs = |key: &&Rc<str>| !std::ptr::eq(self.get(key), other.get(key)) && self.get(key) != other.get(key);
        self.0.values.keys().chain(only_other).filter(differs).cloned().collect()
    }

    pub fn may_be_anything(&self, key: &str) -> bool {
        self.get(key).contains(&unknown(key))
    }
}

fn unknown(key: &str) -> Binding {
    match key {
        DIRECTORY => Binding::ResolvedPath(ResolvedPath::unknown()),
        _ => Text::computed().into(),
    }
}
