//! Which files a name stands for, and their order while a gateway rotates them.

use std::{
    collections::BTreeSet,
    fs,
    fs::File,
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use super::{Input, ReadObserver};
use crate::{line::ChainLink, rotation};

/// The inputs for these files and folders, where `-` is stdin, and their size in bytes as far as it is known.
/// A log's closed files come with it, and none is read twice.
pub fn name_inputs(names: &[PathBuf], observer: &Arc<dyn ReadObserver>) -> io::Result<(Vec<Input>, u64)> {
    let mut inputs = Vec::new();
    let mut files = BTreeSet::new();
    for name in names {
        if name.as_os_str() == "-" {
            inputs.push(Input::of_stream("stdin", io::stdin(), observer.clone())?);
            continue;
        }
        let mut add = || {
            match fs::metadata(name)? {
                kind if kind.is_dir() => files.extend(logs_in(&name.canonicalize()?)?),
                kind if kind.is_file() => _ = files.insert(name.canonicalize()?),
                _ => inputs.push(Input::of_stream(&name.to_string_lossy(), File::open(name)?, observer.clone())?),
            }
            Ok(())
        };
        add().map_err(|error| unreadable(name, error))?;
    }
    let mut closed = BTreeSet::new();
    for file in files.iter().filter(|file| files.iter().all(|live| rotation::last_seq(live, file).is_none())) {
        closed.extend(rotation::closed(file).unwrap_or_default().into_iter().map(|closed| closed.path));
        inputs.push(Input::of_log(file, None, observer.clone())?);
    }
    Ok((inputs, files.union(&closed).filter_map(|file| Some(fs::metadata(file).ok()?.len())).sum()))
}

fn logs_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| {
        path.is_file()
            && path.extension().is_some_and(|end| ["jsonl", "log", "gz", "zst"].iter().any(|known| end == *known))
    });
    if paths.is_empty() { Err(io::Error::other("it holds no .jsonl, .log, .gz or .zst file")) } else { Ok(paths) }
}

pub(super) fn unreadable(name: &Path, error: io::Error) -> io::Error {
    io::Error::other(format!("cannot read {}: {error}", name.display()))
}

/// A place in a log's closed files and its live one.
pub(super) struct FileCursor {
    live: PathBuf,
    /// Closed files that were last written before this are left out.
    since: Option<SystemTime>,
    /// The number in the name of the latest closed file that was opened.
    reached: Option<u64>,
    /// The open file, if it was the live one when it was opened.
    reading_live: Option<File>,
}

impl FileCursor {
    pub fn new(live: &Path, since: Option<SystemTime>) -> Self {
        Self { live: live.into(), since, reached: None, reading_live: None }
    }

    /// Whether the open file will not grow any more, and has a successor.
    pub fn has_next(&self) -> bool {
        self.reading_live.as_ref().is_none_or(|file| self.live.exists() && !rotation::names(&self.live, file))
    }

    pub fn open_next(&mut self) -> io::Result<(PathBuf, File)> {
        loop {
            // Opened before the listing, so that a rotation in between shows there and nothing is skipped.
            let live = File::open(&self.live);
            let closed = rotation::closed(&self.live).unwrap_or_default();
            if let Some(file) = self.reading_live.take() {
                // The file may have been compressed by now, so only its last record says which rotated file it is.
                self.reached = last_seq_in(&file).max(self.reached);
            }
            let Some(next) =
                closed.into_iter().find(|closed| Some(closed.last_seq) > self.reached && self.wants(&closed.path))
            else {
                let live =
                    live.or_else(|_| self.open_after_rotation()).map_err(|error| unreadable(&self.live, error))?;
                self.reading_live = Some(live.try_clone()?);
                return Ok((self.live.clone(), live));
            };
            match File::open(&next.path) {
                // The file was compressed or deleted after it was listed.
                Err(error) if error.kind() == io::ErrorKind::NotFound && !next.path.is_symlink() => {}
                opened => {
                    self.reached = Some(next.last_seq);
                    return Ok((next.path.clone(), opened.map_err(|error| unreadable(&next.path, error))?));
                }
            }
        }
    }

    /// During a rotation, the live file is missing for a moment.
    fn open_after_rotation(&self) -> io::Result<File> {
        std::thread::sleep(std::time::Duration::from_millis(100));
        File::open(&self.live)
    }

    fn wants(&self, closed: &Path) -> bool {
        self.since
            .is_none_or(|since| !fs::metadata(closed).and_then(|file| file.modified()).is_ok_and(|time| time < since))
    }
}

/// The `seq` of a plain file's last record.
fn last_seq_in(file: &File) -> Option<u64> {
    /// Enough for the fields that link a record, with the longest name of a replica.
    const TAIL: u64 = 1024;
    let size = file.metadata().ok()?.len();
    let mut tail = vec![0; size.min(TAIL) as usize];
    file.read_exact_at(&mut tail, size.saturating_sub(TAIL)).ok()?;
    Some(ChainLink::of(tail.trim_ascii_end())?.seq)
}
