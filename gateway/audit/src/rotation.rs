//! A log's files: `audit.jsonl`, and before it the closed `audit.<number of its last record>.jsonl`.

use std::{
    fs,
    fs::File,
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

const DIGITS: usize = 12;

pub(super) struct Closed {
    pub last_seq: u64,
    pub path: PathBuf,
}

fn affixes(live: &Path) -> (String, String) {
    let extension = live.extension().map(|extension| format!(".{}", extension.display()));
    (format!("{}.", live.file_stem().unwrap_or_default().display()), extension.unwrap_or_default())
}

pub(super) fn closed_name(live: &Path, last_seq: u64) -> PathBuf {
    let (stem, extension) = affixes(live);
    live.with_file_name(format!("{stem}{last_seq:0DIGITS$}{extension}"))
}

/// The closed files beside the absolute path `live`, oldest first, those that someone has gzipped included.
pub(super) fn closed(live: &Path) -> io::Result<Vec<Closed>> {
    let (stem, extension) = affixes(live);
    let last_seq = |name: &str| {
        let digits = name.strip_prefix(&stem)?.trim_end_matches(".gz").strip_suffix(&extension)?;
        digits.parse().ok().filter(|_| digits.len() == DIGITS)
    };
    let mut found = Vec::new();
    for entry in fs::read_dir(live.parent().unwrap_or(live))? {
        let entry = entry?;
        found.extend(
            entry.file_name().to_str().and_then(last_seq).map(|last_seq| Closed { last_seq, path: entry.path() }),
        );
    }
    found.sort_by(|a, b| (a.last_seq, &a.path).cmp(&(b.last_seq, &b.path)));
    Ok(found)
}

/// Whether `path` still names the open `file`.
pub(super) fn names(path: &Path, file: &File) -> bool {
    let identity = |metadata: io::Result<fs::Metadata>| metadata.ok().map(|metadata| (metadata.dev(), metadata.ino()));
    identity(fs::metadata(path)) == identity(file.metadata())
}
