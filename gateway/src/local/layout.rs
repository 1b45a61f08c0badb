//! What a sandbox sees: a plan of its mounts, worked out before any is made.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Component, Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::Context;

const SYSTEM: [&str; 8] = ["/usr", "/etc", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"];
/// Writable beside the workspace and home. deepagents offloads long results to the last two.
const SCRATCH: [&str; 4] = ["/tmp", "/var/tmp", "/large_tool_results", "/conversation_history"];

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

/// Adds a sandbox's own folders, and makes the `read_only` ones among them so.
pub fn add_own(mounts: &mut Mounts, workspace: &Path, home: &Path, read_only: &[String]) -> io::Result<()> {
    for folder in [workspace, home].into_iter().chain(SCRATCH.iter().map(Path::new)).map(normalise) {
        let shown = mounts.iter().find(|(path, mount)| **mount != Mount::Writable && folder.starts_with(path));
        if let Some(outer) = shown.map(|(path, _)| path).or(folder.parent().is_none().then_some(&folder)) {
            let (folder, outer) = (folder.display(), outer.display());
            return Err(io::Error::other(format!(
                "a sandbox cannot have its own {folder}, since {outer} is read-only"
            )));
        }
        mounts.insert(folder, Mount::Writable);
    }
    for entry in read_only.iter().filter(|entry| is_literal(entry)) {
        protect(mounts, &mount_point(entry, workspace, home));
    }
    Ok(())
}

/// Where a literal protected path is in a sandbox.
pub fn mount_point(entry: &str, workspace: &Path, home: &Path) -> PathBuf {
    normalise(&Path::new(entry).strip_prefix("~").map_or_else(|_| workspace.join(entry), |rest| home.join(rest)))
}

/// Whether a mount can stand for this protected path.
pub fn is_literal(path: &str) -> bool {
    !path.contains(['*', '?', '[', '{'])
}

fn protect(mounts: &mut Mounts, path: &Path) {
    if let Some((outer, Mount::Writable)) = enclosing(mounts, path) {
        // A mount point cannot be renamed, so with each parent made one, nothing can move the path aside.
        let parents = path.ancestors().take_while(|parent| *parent != outer);
        mounts.extend(parents.map(|parent| (parent.into(), Mount::Writable)));
    }
    for (_, mount) in mounts.iter_mut().filter(|(own, mount)| own.starts_with(path) && **mount == Mount::Writable) {
        *mount = Mount::Protected;
    }
}

/// The mount that `path` is on.
fn enclosing<'a>(mounts: &Mounts, path: &'a Path) -> Option<(&'a Path, Mount)> {
    path.ancestors().find_map(|outer| Some((outer, mounts.get(outer)?.clone())))
}

fn normalise(path: &Path) -> PathBuf {
    let mut normal = PathBuf::from("/");
    for component in path.components() {
        match component {
            Component::Normal(name) => normal.push(name),
            Component::ParentDir => drop(normal.pop()),
            _ => {}
        }
    }
    normal
}

/// Where the absolute `path` is in a tree that starts at `root`.
pub fn under(root: &Path, path: &Path) -> PathBuf {
    root.components().chain(normalise(path).components().skip(1)).collect()
}
