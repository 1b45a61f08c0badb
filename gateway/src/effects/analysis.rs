//! One command's analysis: what has been found so far, and how much more work it may take.

use super::shell::Shell;
use super::text::{ELSEWHERE, Selection, Text};
use super::{Access, Effects, Error, File, Hidden, MAX_DEPTH, Run, Site, TOO_DEEP, paths};

/// Work is counted in bytes handled, with this much more for each word, command or record.
pub const STEP: usize = 16;

/// Enough for a loop of a few thousand commands, and spent in a few milliseconds.
const BASE_BUDGET: usize = 768 * 1024;

/// Lets the longest command be all short commands, or sit inside a few shells.
const BUDGET_PER_BYTE: usize = 24;

/// Loops and branches repeat what they find, and the repeats lie close together.
const RECENT: usize = 12;

pub type Done = Result<(), Error>;

pub struct Analysis<'a> {
    pub site: Site<'a>,
    pub shell: Shell,
    pub effects: Effects,
    budget: usize,
    depth: usize,
}

impl<'a> Analysis<'a> {
    pub fn new(site: Site<'a>, length: usize) -> Self {
        let budget = BASE_BUDGET + BUDGET_PER_BYTE * length;
        Self { site, shell: Shell::default(), effects: super::nothing(), budget, depth: 0 }
    }

    pub fn spend(&mut self, work: usize) -> Done {
        self.budget = self.budget.checked_sub(work).ok_or(Error::TooComplex("it expands to too much"))?;
        Ok(())
    }

    /// Every recursion passes through here, which bounds the stack.
    pub fn nested<T>(&mut self, inner: impl FnOnce(&mut Self) -> Result<T, Error>) -> Result<T, Error> {
        if self.depth == MAX_DEPTH {
            return Err(Error::TooComplex(TOO_DEEP));
        }
        self.depth += 1;
        let result = inner(self);
        self.depth -= 1;
        result
    }

    pub fn depth_left(&self) -> usize {
        MAX_DEPTH - self.depth
    }

    /// Records a run, and gives its index.
    pub fn record(&mut self, run: Run) -> u32 {
        add(&mut self.effects.runs, run) as u32
    }

    /// Records that `code` would run unseen.
    pub fn hide(&mut self, reason: &str, code: &Text) {
        let sources = code.runs();
        if !sources.is_empty() && code.sources.contains(&ELSEWHERE) {
            self.hide_unexplained(reason);
        }
        add(&mut self.effects.hidden, Hidden { reason: reason.into(), sources });
    }

    /// Records unseen code that is no run's output.
    pub fn hide_unexplained(&mut self, reason: &str) {
        add(&mut self.effects.hidden, Hidden { reason: reason.into(), sources: Vec::new() });
    }

    pub fn touch(&mut self, path: &Text, access: Access) -> Done {
        self.touch_below(path, access, None)
    }

    /// Records an access to `path`, and to whatever `below` selects inside it.
    pub fn touch_below(&mut self, path: &Text, access: Access, below: Option<&Selection>) -> Done {
        if let Some(found) = path.selection() {
            return found.roots.iter().try_for_each(|root| self.touch_below(root, access, Some(found)));
        }
        if path.text.is_empty() || paths::is_stream(&path.text) {
            return Ok(());
        }
        for path in self.locate(path) {
            self.spend(STEP + path.text.len())?;
            let mut file = File { pattern: path.glob, ..paths::file(path.text, access) };
            match below {
                Some(below) if below.partial && below.includes.is_empty() => {
                    file.path = paths::resolve(&file.path, paths::UNKNOWN);
                }
                Some(below) => {
                    let patterns = below.includes.iter().chain(&below.excludes).chain(&below.excluded_folders);
                    self.spend(patterns.map(|pattern| STEP + pattern.len()).sum())?;
                    file.recursive = true;
                    file.includes.clone_from(&below.includes);
                    file.excludes.clone_from(&below.excludes);
                    file.excluded_folders.clone_from(&below.excluded_folders);
                }
                None => {}
            }
            if file.path.contains(paths::UNKNOWN) {
                file.path = file.path.replace(paths::UNKNOWN, paths::SHOWN_UNKNOWN);
            }
            if file.pattern && self.shell.globs_match_dots && file.path.contains("/*") {
                let (folder, name) = file.path.rsplit_once("/*").unwrap_or_default();
                add(&mut self.effects.files, File { path: format!("{folder}/.*{name}"), ..file.clone() });
            }
            add(&mut self.effects.files, file);
        }
        Ok(())
    }

    /// The absolute path that `path` names from each directory that the shell may be in.
    pub fn locate(&self, path: &Text) -> Vec<Text> {
        let from = |directory: &str, glob: bool| Text {
            glob: path.glob || glob && !path.text.starts_with('/'),
            ..Text::new(paths::without_process_links(path.to_path(directory), directory))
        };
        match self.shell.state.directories() {
            None => vec![from(self.site.workspace, false)],
            Some(directories) => directories.map(|directory| from(&directory.text, directory.glob)).collect(),
        }
    }
}

fn add<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    let recent = list.len().saturating_sub(RECENT);
    list[recent..].iter().position(|other| *other == item).map(|index| recent + index).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}
