//! Compiled modules on disk. They are machine code, so only files that nobody else could have written are used.

use std::{
    cmp::Reverse,
    fs::{self, DirBuilder},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use sandgate_model::Digest;
use wasmtime::component::Component;

use super::{ENGINE, Module};

/// A dozen modules that carry an interpreter, or hundreds of others. Beyond it, the oldest files go.
const MAX_BYTES: u64 = 512 << 20;

#[derive(Clone)]
pub struct ModuleCache {
    folder: Option<PathBuf>,
}

impl ModuleCache {
    /// A cache under `folder`, or else in the user's cache folder.
    pub fn new(folder: Option<&Path>) -> Self {
        let users = || {
            let set = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
            Some(set.or_else(|| Some(std::env::home_dir()?.join(".cache")))?.join("sandgate"))
        };
        // A folder of its own can be private even on a volume that is open to all.
        Self { folder: folder.map(PathBuf::from).or_else(users).map(|folder| folder.join("compiled")) }
    }

    /// The module, if its code is here. The error says why it does not link.
    pub fn get(&self, digest: &Digest) -> Option<Result<Module, String>> {
        let folder = self.folder.as_ref().filter(|folder| is_private(folder))?;
        let file = Some(folder.join(file_name(digest))).filter(|file| is_private(file))?;
        // SAFETY: only `put` writes such files, whole and under another name first, and only this user can.
        let component = unsafe { Component::deserialize_file(&ENGINE, file) }.ok()?;
        Some(Module::link(digest, &component))
    }

    /// Keeps `code`, which [`super::precompile`] made of the module `digest`, if the folder allows it.
    pub fn put(&self, digest: &Digest, code: &[u8]) -> Result<Module, String> {
        if let Some(folder) = &self.folder
            && let Err(error) = write(folder, digest, code)
        {
            tracing::warn!("cannot cache compiled policies in {}: {error}; set cacheDir", folder.display());
        }
        // Code that is mapped from a file takes memory only where it is used.
        self.get(digest).unwrap_or_else(|| {
            // SAFETY: the code is this program's own output.
            let component = unsafe { Component::deserialize(&ENGINE, code) };
            Module::link(digest, &component.map_err(|error| format!("the module does not load: {error:#}"))?)
        })
    }
}

fn file_name(digest: &Digest) -> String {
    let engine = BuildHasherDefault::<DefaultHasher>::new().hash_one(ENGINE.precompile_compatibility_hash());
    format!("{}-{engine:016x}.cwasm", digest.hex())
}

fn is_private(path: &Path) -> bool {
    let user = nix::unistd::geteuid().as_raw();
    fs::symlink_metadata(path).is_ok_and(|entry| [0, user].contains(&entry.uid()) && entry.mode() & 0o022 == 0)
}

fn write(folder: &Path, digest: &Digest, code: &[u8]) -> io::Result<()> {
    let room = MAX_BYTES.checked_sub(code.len() as u64).ok_or(io::ErrorKind::FileTooLarge)?;
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    // Kubernetes opens a volume's files to the pod's group each time it mounts it.
    if !folder.is_symlink() {
        fs::set_permissions(folder, fs::Permissions::from_mode(0o700))?;
    }
    if !is_private(folder) {
        return Err(io::Error::other("it is not this user's own folder"));
    }
    shrink(folder, room)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(code)?;
    file.as_file().sync_data()?;
    file.persist(folder.join(file_name(digest)))?;
    Ok(())
}

fn shrink(folder: &Path, mut room: u64) -> io::Result<()> {
    let entries = fs::read_dir(folder)?.flatten();
    let mut files: Vec<_> = entries.filter_map(|entry| Some((entry.metadata().ok()?, entry.path()))).collect();
    files.sort_by_key(|(file, _)| Reverse(file.mtime()));
    for (file, path) in files {
        match room.checked_sub(file.len()) {
            Some(left) => room = left,
            // Another process may have been quicker.
            None => _ = fs::remove_file(path),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;

    #[test]
    fn the_oldest_files_go_when_there_is_no_room_for_them() {
        let folder = tempfile::tempdir().unwrap();
        for (name, second) in [("old", 1), ("new", 2)] {
            let file = fs::File::create(folder.path().join(name)).unwrap();
            file.set_len(10).unwrap();
            file.set_modified(UNIX_EPOCH + Duration::from_secs(second)).unwrap();
        }
        for (room, kept) in [(20, [true, true]), (19, [false, true])] {
            shrink(folder.path(), room).unwrap();
            assert_eq!(["old", "new"].map(|name| folder.path().join(name).exists()), kept);
        }
    }
}
