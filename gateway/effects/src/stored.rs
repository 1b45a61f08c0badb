//! The script files that the caller has read from the sandbox, and those that it should still read.

use std::collections::BTreeMap;
use std::sync::Arc;

use sandgate_model::{Digest, Script};

use crate::budget::STORED_WORK;

/// The files that have been read from the sandbox, by absolute path. `None` is a file that is missing or too large.
pub type StoredFiles = BTreeMap<String, Option<Arc<[u8]>>>;

/// Each path costs the caller a request to the sandbox.
const MAX_UNREAD: usize = 32;

pub struct StoredScripts<'a> {
    files: &'a StoredFiles,
    pub unread: Vec<String>,
    pub followed: Vec<Script>,
    /// The work that stored scripts may still take. It is separate from the command's own budget.
    pub work_left: usize,
}

impl<'a> StoredScripts<'a> {
    pub fn new(files: &'a StoredFiles) -> Self {
        Self { files, unread: Vec::new(), followed: Vec::new(), work_left: STORED_WORK }
    }

    /// The content of a file that would run as a script. A file that has not been read is added to the unread files.
    pub fn content(&mut self, path: &str) -> Option<&'a [u8]> {
        let file = self.files.get(path);
        if file.is_none() && self.unread.len() < MAX_UNREAD && self.unread.iter().all(|unread| unread != path) {
            self.unread.push(path.into());
        }
        file?.as_deref()
    }

    /// Adds the file to the scripts of the effects, and says whether it is new there.
    pub fn note_followed(&mut self, path: &str, content: &[u8]) -> bool {
        let is_new = self.followed.iter().all(|script| script.path != path);
        if is_new {
            self.followed.push(Script { path: path.into(), digest: Digest::of(content) });
        }
        is_new
    }
}
