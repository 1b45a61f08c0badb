//! Comparing the files that a request touches with paths from settings.

use crate::{File, Glob, glob::is_wildcard};

/// An absolute path whose names are [`Glob`]s. A name `**` stands for any number of folders.
#[derive(Clone, Debug)]
pub struct PathGlob {
    names: Vec<Glob>,
    /// The literal names that it starts with, as a path.
    stem: String,
}

/// Where a touched path lies, seen from a [`PathGlob`].
#[derive(Debug)]
pub enum Reach<'a> {
    Apart,
    /// It is a matching path, or below one.
    Inside,
    /// It is a folder that may hold a matching path.
    Above {
        /// The names that lead from that folder to a match, for each way of getting there.
        ways: Vec<&'a [Glob]>,
        /// The pattern spells this folder out. Otherwise only a `**` leads through it.
        named: bool,
    },
}

impl PathGlob {
    /// `pattern`, below the literal folder `root`.
    pub fn new(root: &str, pattern: &str) -> Self {
        let names: Vec<_> = names(root).map(Glob::literal).chain(names(pattern).map(Glob::new)).collect();
        let stem = names.iter().take_while(|name| name.is_literal()).flat_map(|name| ["/", name.as_str()]).collect();
        Self { names, stem }
    }

    pub fn reach(&self, file: &File) -> Reach<'_> {
        if self.parts_at_once(file) {
            return Reach::Apart;
        }
        let end = self.names.len();
        // live[i]: the names read so far can be matched by the first i of ours.
        let mut live = vec![false; end + 1];
        live[0] = true;
        self.skip_empty_depths(&mut live);
        let mut theirs = names(&file.path).peekable();
        let mut depth = 0;
        while let Some(name) = theirs.next().filter(|_| !live[end]) {
            if file.pattern && name == "**" && theirs.peek().is_some() {
                (0..end).for_each(|i| live[i + 1] |= live[i] && !self.names[i].starts_with('.'));
                continue;
            }
            let pattern = (file.pattern && name.bytes().any(is_wildcard)).then(|| Glob::new(name));
            for i in (0..end).rev() {
                let ours = &self.names[i];
                live[i + 1] |= live[i] && pattern.as_ref().map_or_else(|| ours.matches(name), |p| expands_to(p, ours));
                live[i] &= is_any_depth(ours);
            }
            self.skip_empty_depths(&mut live);
            if !live.contains(&true) {
                return Reach::Apart;
            }
            depth += 1;
        }
        if live[end] {
            return Reach::Inside;
        }
        Reach::Above {
            ways: (0..end).filter(|&i| live[i]).map(|i| &self.names[i..]).collect(),
            named: !self.names.iter().take(depth).any(is_any_depth),
        }
    }

    /// Settles most files with no allocation: they differ from the literal names that the pattern starts with.
    fn parts_at_once(&self, file: &File) -> bool {
        let literal = file.path.bytes().take_while(|&byte| !(file.pattern && is_wildcard(byte)));
        self.stem.bytes().zip(literal).any(|(ours, theirs)| ours != theirs)
    }

    fn skip_empty_depths(&self, live: &mut [bool]) {
        for (i, name) in self.names.iter().enumerate() {
            live[i + 1] |= live[i] && is_any_depth(name);
        }
    }
}

fn names(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|name| !matches!(*name, "" | "."))
}

fn is_any_depth(name: &Glob) -> bool {
    name.as_str() == "**"
}

/// A shell's wildcards skip names that start with a dot.
fn expands_to(pattern: &Glob, name: &Glob) -> bool {
    (pattern.starts_with('.') || !name.starts_with('.')) && name.overlaps(pattern)
}
