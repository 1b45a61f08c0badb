//! The files that the command has written, copied or linked so far, by absolute path.

use std::collections::{BTreeMap, BTreeSet};

use crate::paths;
use crate::text::Text;

/// A file that branches write in more ways than this keeps only its latest versions.
const MAX_VERSIONS: usize = 4;

/// Ends a cycle of links.
const MAX_LINKS: usize = 8;

/// One content that a file may have.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FileVersion {
    /// The content starts with what this file held before the command.
    pub original: Option<String>,
    /// The rest of the content.
    pub text: Text,
    /// A script that was read from the sandbox wrote the text.
    pub is_from_stored_script: bool,
}

impl FileVersion {
    fn unchanged(path: String) -> Self {
        Self { original: Some(path), ..Self::default() }
    }
}

#[derive(Default)]
pub struct WrittenFiles {
    versions: BTreeMap<String, Vec<FileVersion>>,
    /// Each link's target.
    links: BTreeMap<String, String>,
    folders: BTreeSet<String>,
    /// The last folder that was made, as the command spells it.
    last_folder: Option<Text>,
}

impl WrittenFiles {
    pub fn is_empty(&self) -> bool {
        self.versions.is_empty() && self.links.is_empty()
    }

    pub fn make_folder(&mut self, spelling: &Text, paths: impl Iterator<Item = String>) {
        self.last_folder = Some(spelling.clone());
        self.folders.extend(paths);
    }

    pub fn is_folder(&self, path: &str) -> bool {
        self.folders.contains(path)
    }

    pub fn last_folder(&self) -> Option<&Text> {
        self.last_folder.as_ref()
    }

    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.versions.keys().chain(self.links.keys()).map(String::as_str)
    }

    /// Every content that the file may have now.
    pub fn versions(&self, path: &str) -> Vec<FileVersion> {
        let path = self.target(path);
        if let Some(versions) = self.versions.get(&path) {
            return versions.clone();
        }
        // The file may be in a folder that was copied.
        let original = folders_of(&path).rev().find_map(|folder| {
            let original = self.versions.get(folder)?.last()?.original.as_ref()?;
            Some(format!("{original}{}", &path[folder.len()..]))
        });
        let path = original.unwrap_or(path);
        self.versions.get(&path).cloned().unwrap_or_else(|| vec![FileVersion::unchanged(path)])
    }

    /// Replaces a file's content. Unless that `is_certain`, what the command wrote there before stays possible.
    pub fn replace(&mut self, path: &str, new: Vec<FileVersion>, is_certain: bool) {
        let versions = self.versions.entry(self.target(path)).or_default();
        // Paths with an unknown part may name different files.
        if is_certain && !path.contains(paths::UNKNOWN) {
            versions.clear();
        }
        versions.retain(|version| !new.contains(version));
        versions.extend(new);
        versions.drain(..versions.len().saturating_sub(MAX_VERSIONS));
    }

    pub fn append(&mut self, path: &str, added: &FileVersion) {
        let path = self.target(path);
        let mut versions = self.versions.remove(&path).unwrap_or_else(|| self.versions(&path));
        for version in &mut versions {
            version.text.push(&added.text);
            version.is_from_stored_script |= added.is_from_stored_script;
            if version.original.is_none() {
                version.original.clone_from(&added.original);
            }
        }
        self.versions.insert(path, versions);
    }

    pub fn link(&mut self, path: &str, target: String) {
        let path = self.follow_links(path, false).pop().unwrap_or_else(|| path.into());
        self.links.insert(path, target);
    }

    /// Notes that a link is gone.
    pub fn unlink(&mut self, path: &str) {
        self.links.remove(path);
    }

    /// The paths that `path` leads to, one for each link on the way. Deleting a link does not follow its last name.
    pub fn follow_links(&self, path: &str, follows_last_name: bool) -> Vec<String> {
        let mut way: Vec<String> = Vec::new();
        while !self.links.is_empty() && way.len() < MAX_LINKS {
            let current = way.last().map_or(path, String::as_str);
            let found = folders_of(current)
                .chain(follows_last_name.then_some(current))
                .find_map(|link| self.links.get_key_value(link));
            let Some((link, target)) = found else { break };
            let next = paths::resolve(target, current[link.len()..].trim_start_matches('/'));
            way.push(next);
        }
        way
    }

    fn target(&self, path: &str) -> String {
        self.follow_links(path, true).pop().unwrap_or_else(|| path.into())
    }
}

/// The folders that hold `path`, outermost first.
fn folders_of(path: &str) -> impl DoubleEndedIterator<Item = &str> {
    path.match_indices('/').map(|(at, _)| &path[..at]).filter(|folder| !folder.is_empty())
}
