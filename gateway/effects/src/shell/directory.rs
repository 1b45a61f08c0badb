//! The working directory: where a `cd` leads, and where the shell stays if it fails.

use std::mem;

use super::state::{DIRECTORY, DIRECTORY_STACK, EXITS_ON_ERROR, State, Value};
use crate::analysis::{Analysis, Done, STEP};
use crate::programs::Invocation;
use crate::text::{PLAIN, Text};
use crate::{Access, Error, paths};

/// Each `cd` in a row may fail. Past this many places that failures lead to, the others count as unknown.
const MAX_STRANDED: usize = 3;

/// A folder that is made for a `cd` is among the last few files that were touched.
const RECENT_FILES: usize = 16;

/// An absolute, normalised path.
#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    pub path: String,
    pub glob: bool,
    /// The command does not mean this place. Only a `cd` that fails leads to it.
    pub stranded: bool,
}

impl Place {
    pub fn new(path: impl Into<String>) -> Self {
        Self { path: path.into(), glob: false, stranded: false }
    }

    pub fn unknown() -> Self {
        Self::new(paths::resolve("/", paths::UNKNOWN))
    }

    /// As a variable holds it. That cannot tell a stranded place from one that is meant, so it is not spelled out.
    pub fn to_text(&self) -> Text {
        match self.stranded {
            true => Self::unknown().to_text(),
            false => Text { glob: self.glob, ..Text::new(self.path.replace(paths::UNKNOWN, &PLAIN.to_string())) },
        }
    }
}

/// Puts the places that are meant first, drops repeats, and bounds the stranded ones.
pub(super) fn tidy(choices: &mut Vec<Value>) {
    let is_stranded = |value: &Value| value.place().is_some_and(|place| place.stranded);
    choices.sort_by_key(is_stranded);
    let mut seen = Vec::new();
    for value in mem::take(choices) {
        let key = value.place().map(|place| (place.path.clone(), place.glob));
        if !seen.contains(&key) {
            seen.push(key);
            choices.push(value);
        }
    }
    let room = choices.partition_point(|value| !is_stranded(value)) + MAX_STRANDED;
    if choices.len() > room {
        choices.truncate(room);
        choices.push(Value::Place(Place { stranded: true, ..Place::unknown() }));
    }
}

impl Analysis<'_> {
    /// What `path` names from each directory that the shell may be in.
    pub fn locate(&self, path: &Text) -> Vec<Place> {
        let is_relative = !path.is_absolute();
        let from = |directory: &str, glob: bool, stranded: bool| Place {
            path: paths::without_process_links(path.to_path(directory), directory),
            glob: path.glob || glob && is_relative,
            stranded: stranded && is_relative,
        };
        let directories = self.shell.state.places(DIRECTORY);
        let mut places: Vec<_> = directories.map(|place| from(&place.path, place.glob, place.stranded)).collect();
        if places.is_empty() {
            places.push(from(self.site.workspace, false, false));
        }
        places.dedup();
        places
    }

    /// The working directory, if it is known for certain.
    pub fn certain_directory(&self) -> Option<String> {
        match self.shell.state.get(DIRECTORY) {
            [Value::Ambient] => Some(paths::resolve(self.site.workspace, "")),
            [Value::Place(only)] if !only.glob && !only.path.contains(paths::UNKNOWN) => Some(only.path.clone()),
            _ => None,
        }
    }

    /// What `pwd` is meant to print.
    pub fn working_directory(&self) -> Text {
        let mut meant = self.locate(&Text::default()).into_iter().filter(|place| !place.stranded);
        meant.next().filter(|_| meant.next().is_none()).unwrap_or_else(Place::unknown).to_text()
    }

    /// Follows `cd`, `pushd` or `popd`.
    pub(super) fn move_directory(&mut self, call: &Invocation) -> Done {
        let here = self.locate(&Text::default());
        let (mut places, is_certain) = match (call.name, call.operands.as_slice()) {
            ("cd", [back]) if back.text == "-" => {
                let former: Vec<_> = self.shell.state.places("OLDPWD").cloned().collect();
                (if former.is_empty() { self.destinations(&self.scalar("OLDPWD")) } else { former }, true)
            }
            ("cd", operands) => {
                let target = operands.first().cloned().unwrap_or_else(|| self.scalar("HOME"));
                let places = self.destinations(&target);
                let is_plain = operands.len() < 2 && call.options.iter().all(|it| it.is("-L") || it.is("-P"));
                let is_certain = is_plain && self.leads_somewhere(&target, &places);
                (places, is_certain)
            }
            // dash has no `pushd`.
            (name, _) => {
                let target = self.turn_stack(call)?;
                (self.destinations(&target), name == "popd")
            }
        };
        // A way back is only as good as the move that it undoes.
        if call.name == "popd" || call.operands.first().is_some_and(|target| target.text == "-") {
            places.extend(here.iter().filter(|place| place.stranded).cloned());
        }
        let ends_shell = !self.shell.is_tested && self.shell.state.get(EXITS_ON_ERROR) == [Text::default().into()];
        if !is_certain && !ends_shell {
            self.shell.unmoved.extend(here.iter().cloned());
        }
        self.shell.state.set_choices("OLDPWD", here.into_iter().map(Value::Place).collect());
        self.enter(places)
    }

    /// Moves as `git -C` does, which goes no further if that fails.
    pub fn change_directory(&mut self, target: &Text) -> Done {
        self.enter(self.destinations(target))
    }

    /// Notes that whatever has moved the shell since `before` may have been skipped.
    pub(super) fn may_not_have_moved(&mut self, before: &State) {
        if before.get(DIRECTORY) != self.shell.state.get(DIRECTORY) {
            let places = before.get(DIRECTORY).iter().map(|value| value.directory(self.site.workspace));
            self.shell.unmoved.extend(places);
        }
    }

    /// Nothing has tested the last `cd`, so the shell goes on whether or not it has failed.
    pub(super) fn ignore_failure(&mut self) -> Done {
        let places = mem::take(&mut self.shell.unmoved);
        self.strand(&places)
    }

    /// Notes that a failure may have left the shell in one of `places`.
    pub(super) fn strand(&mut self, places: &[Place]) -> Done {
        if places.is_empty() {
            return Ok(());
        }
        let stranded = places.iter().map(|place| Place { stranded: true, ..place.clone() });
        let mut all = self.locate(&Text::default());
        let meant = all.partition_point(|place| !place.stranded);
        all.splice(meant..meant, stranded);
        self.enter(all)
    }

    fn enter(&mut self, places: Vec<Place>) -> Done {
        self.spend(places.iter().map(|place| STEP + place.path.len()).sum::<usize>() * 2)?;
        self.shell.state.set_choices(DIRECTORY, places.into_iter().map(Value::Place).collect());
        if self.shell.state.get("PWD") != [Value::Ambient] {
            self.shell.state.set("PWD", Value::Ambient);
        }
        Ok(())
    }

    fn destinations(&self, target: &Text) -> Vec<Place> {
        let mut places = self.locate(target);
        if !matches!(target.text.split('/').next(), Some("" | "." | "..")) {
            for folder in self.shell.state.texts("CDPATH").flat_map(|path| path.text.split(':')) {
                places.extend(self.locate(&Text::new(format!("{folder}/{}", target.text))));
            }
        }
        places
    }

    /// Whether `target` is a folder that every sandbox has, a parent, or one that the command has just made.
    fn leads_somewhere(&self, target: &Text, places: &[Place]) -> bool {
        let mut names = target.text.split('/').skip_while(|name| matches!(*name, "" | "." | "..")).peekable();
        if names.peek().is_none() {
            return true;
        }
        let exists = |place: &Place| {
            let mut recent = self.effects.files.iter().rev().take(RECENT_FILES);
            ["/tmp", self.site.workspace, self.site.home].iter().any(|known| paths::holds(&place.path, known))
                || recent.any(|file| file.access == Access::Write && file.path == paths::shown(&place.path))
        };
        names.all(|name| name != "..") && places.iter().all(|place| place.stranded || exists(place))
    }

    /// Pushes or pops a directory, and gives where the shell goes.
    fn turn_stack(&mut self, call: &Invocation) -> Result<Text, Error> {
        let mut stack: Vec<_> = match self.shell.state.get(DIRECTORY_STACK) {
            [Value::Words(stack)] => stack.clone(),
            [Value::Ambient] => Vec::new(),
            _ => vec![Text::wild()],
        };
        let target = match call.operands.first() {
            Some(target) if call.name == "pushd" && !target.text.starts_with('+') => target.clone(),
            Some(_) => Text::wild(),
            None => stack.pop().unwrap_or_else(|| Text::new(".")),
        };
        if call.name == "pushd" {
            stack.push(self.working_directory());
        }
        self.spend(stack.iter().map(|directory| directory.text.len()).sum())?;
        self.shell.state.set(DIRECTORY_STACK, Value::Words(stack));
        Ok(target)
    }
}
