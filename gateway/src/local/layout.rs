//! What a sandbox sees: a plan of its mounts, worked out before any is made.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::Context;
use crate::mounts::{ProtectedPath, normalise, scratch_folders};

const SYSTEM: [&str; 8] = ["/usr", "/etc", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Mount {
    /// This machine's folder of the same path, read-only.
    Host,
    /// An empty folder that covers a part of a `Host` one.
    Hidden,
    /// A folder of the sandbox's own.
    Writable,
    /// A folder of the sandbox's own that stays empty.
    Protected,
    /// A file of the sandbox's own that stays empty.
    ProtectedFile,
    Link(PathBuf),
}

/// By path, so each mount comes after the one that it lies in.
pub type Mounts = BTreeMap<PathBuf, Mount>;

/// The part of the plan that all sandboxes share.
pub fn of_host(folders: &[&Path], private: &[PathBuf]) -> io::Result<Mounts> {
    let mut mounts = Mounts::new();
    let system = SYSTEM.iter().map(Path::new).filter(|folder| folder.exists());
    for folder in system.chain(folders.iter().copied()) {
        let real = fs::read_dir(folder).and_then(|_| folder.canonicalize());
        let real = real.context(|| format!("cannot show the folder {}", folder.display()))?;
        mounts.insert(normalise(&std::path::absolute(folder)?), Mount::Link(real.clone()));
        mounts.insert(real, Mount::Host);
    }
    for folder in private.iter().filter_map(|folder| folder.canonicalize().ok()) {
        if enclosing(&mounts, &folder).is_some_and(|(_, mount)| mount == Mount::Host) {
            mounts.insert(folder, Mount::Hidden);
        }
    }
    Ok(mounts)
}

/// Adds a sandbox's own folders, and read-only mounts for the protected paths that need one.
pub fn add_own(mounts: &mut Mounts, workspace: &Path, home: &Path, protected: &[ProtectedPath]) -> io::Result<()> {
    for folder in [workspace, home, Path::new("/var/tmp")].into_iter().chain(scratch_folders()).map(normalise) {
        let shown = mounts.iter().find(|(path, mount)| **mount != Mount::Writable && folder.starts_with(path));
        if let Some(outer) = shown.map(|(path, _)| path).or(folder.parent().is_none().then_some(&folder)) {
            let (folder, outer) = (folder.display(), outer.display());
            return Err(io::Error::other(format!(
                "a sandbox cannot have its own {folder}, since {outer} is read-only"
            )));
        }
        mounts.insert(folder, Mount::Writable);
    }
    protected.iter().filter(|each| each.needs_mount).for_each(|each| protect(mounts, each));
    Ok(())
}

fn protect(mounts: &mut Mounts, ProtectedPath { path, is_file, .. }: &ProtectedPath) {
    if let Some((outer, Mount::Writable)) = enclosing(mounts, path) {
        // A mount point cannot be renamed, so with each parent made one, nothing can move the path aside.
        let parents = path.ancestors().take_while(|parent| *parent != outer);
        mounts.extend(parents.map(|parent| (parent.into(), Mount::Writable)));
        if *is_file && path != outer {
            mounts.insert(path.clone(), Mount::ProtectedFile);
        }
    }
    for (_, mount) in mounts.iter_mut().filter(|(own, mount)| own.starts_with(path) && **mount == Mount::Writable) {
        *mount = Mount::Protected;
    }
}

/// The mount that `path` is on.
fn enclosing<'a>(mounts: &Mounts, path: &'a Path) -> Option<(&'a Path, Mount)> {
    path.ancestors().find_map(|outer| Some((outer, mounts.get(outer)?.clone())))
}

/// Where the absolute `path` is in a tree that starts at `root`.
pub fn under(root: &Path, path: &Path) -> PathBuf {
    root.components().chain(normalise(path).components().skip(1)).collect()
}
