//! Describes files and folders.

use std::{
    fs::{self, Metadata},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use crate::sandboxd::rest::{EntryKind, ListingEntry};

/// sandboxd's limit for a recursive listing.
const MAX_ENTRIES: usize = 10_000;

pub fn describe(name: String, metadata: &Metadata) -> ListingEntry {
    ListingEntry {
        name,
        size: metadata.len(),
        kind: if metadata.is_dir() { EntryKind::Directory } else { EntryKind::File },
        modified_at: jiff::Timestamp::new(metadata.mtime(), metadata.mtime_nsec() as i32).unwrap_or_default(),
        mode: Some(format!("{:04o}", metadata.mode() & 0o777)),
    }
}

/// The entries down to `depth` levels, sorted by name. A link is described as its target, but never entered.
pub fn list(folder: &Path, depth: u32) -> io::Result<Vec<ListingEntry>> {
    let mut entries = Vec::new();
    let mut pending = vec![(PathBuf::new(), 1)];
    while let Some((below, level)) = pending.pop() {
        let found = match fs::read_dir(folder.join(&below)) {
            Err(_) if level > 1 => continue,
            found => found?,
        };
        for entry in found.flatten() {
            // A dangling link is listed as itself, and an entry that has just gone is left out.
            let Ok(metadata) = fs::metadata(entry.path()).or_else(|_| entry.metadata()) else { continue };
            let name = below.join(entry.file_name());
            entries.push(describe(name.to_string_lossy().into_owned(), &metadata));
            if level < depth && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                pending.push((name, level + 1));
            }
        }
        if depth > 1 && entries.len() > MAX_ENTRIES {
            return Err(io::Error::other(format!("More than {MAX_ENTRIES} entries are below the folder")));
        }
    }
    entries.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(entries)
}
