//! Recursive deletion of `/` or home.

use sandgate_policy::{Access, Context, Denial, File, PathGlob, Reach};

/// The usual patterns for all that a folder holds, or for all of its dot files.
const EVERYTHING: [&str; 7] = ["*", "**", "?*", ".*", ".??*", ".[!.]*", ".[^.]*"];

pub const RULE: &str = "root-delete";

pub fn denial() -> Denial {
    Denial::new(RULE, "This would delete all of / or the home folder. Name just the folders that you mean.")
}

/// Whether the home folder, a folder above it, or everything in one of those would be deleted.
pub fn is_wiped(file: &File, context: &Context) -> bool {
    let unlimited = file.includes.is_empty() || file.includes.iter().any(|pattern| pattern == "*");
    if file.access != Access::Delete || !file.recursive || !unlimited {
        return false;
    }
    // Where home is the workspace, `rm -rf *` is ordinary work.
    let path = match file.path.rsplit_once('/') {
        Some((folder, name)) if file.pattern && EVERYTHING.contains(&name) && folder != context.workspace => folder,
        _ => &file.path,
    };
    let depth = |path: &str| path.trim_end_matches('/').bytes().filter(|&byte| byte == b'/').count();
    depth(path) <= depth(&context.home)
        && !matches!(PathGlob::new(&context.home, "").reach(&File { path: path.into(), ..file.clone() }), Reach::Apart)
}
