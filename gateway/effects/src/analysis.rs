//! One command's analysis: what has been found so far, and how much more work it may take.

use super::shell::Shell;
use super::text::{ELSEWHERE, Text};
use super::{Effects, Error, File, Hidden, MAX_DEPTH, Run, Site, TOO_DEEP};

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
        Self { site, shell: Shell::default(), effects: Effects::default(), budget, depth: 0 }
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
    pub fn record(&mut self, run: Run) -> Result<u32, Error> {
        let index = add(&mut self.effects.runs, run) as u32;
        self.feed_readers(index).map(|()| index)
    }

    pub fn record_file(&mut self, file: File) {
        add(&mut self.effects.files, file);
    }

    /// Records that `code` would run unseen.
    pub fn hide(&mut self, reason: &str, code: &Text) {
        let sources = code.runs();
        if !sources.is_empty() && code.sources.contains(&ELSEWHERE) {
            self.hide_unexplained(reason);
        }
        add(&mut self.effects.hidden, Hidden { reason: reason.into(), sources, origin: None });
    }

    /// Records unseen code that is no run's output.
    pub fn hide_unexplained(&mut self, reason: &str) {
        add(&mut self.effects.hidden, Hidden { reason: reason.into(), sources: Vec::new(), origin: None });
    }
}

fn add<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    let recent = list.len().saturating_sub(RECENT);
    list[recent..].iter().position(|other| *other == item).map(|index| recent + index).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}
