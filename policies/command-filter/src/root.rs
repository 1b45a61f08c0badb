//! Recursive deletion of `/` or home.

use std::cell::LazyCell;

use sandgate_policy::{Access, Context, File, PathGlob, Reach};

/// The usual patterns for all that a folder holds, or for all of its dot files.
const EVERYTHING: [&str; 7] = ["*", "**", "?*", ".*", ".??*", ".[!.]*", ".[^.]*"];

/// Whether the home folder, a folder above it, or everything in one of those would be deleted.
pub fn is_wiped(files: &[File], context: &Context) -> bool {
    let home = LazyCell::new(|| PathGlob::new(&context.home, ""));
    files.iter().any(|file| file.access == Access::Delete && file.recursive && wipes(file, &home, context))
}

fn wipes(file: &File, home: &PathGlob, context: &Context) -> bool {
    let unlimited = file.includes.is_empty() || file.includes.iter().any(|pattern| pattern == "*");
    if !unlimited {
        return false;
    }
    // Where home is the workspace, `rm -rf *` is ordinary work.
    let path = match file.path.rsplit_once('/') {
        Some((folder, name)) if file.pattern && EVERYTHING.contains(&name) && folder != context.workspace => folder,
        _ => &file.path,
    };
    let depth = |path: &str| path.trim_end_matches('/').bytes().filter(|&byte| byte == b'/').count();
    depth(path) <= depth(&context.home)
        && !matches!(home.reach(&File { path: path.into(), ..file.clone() }), Reach::Apart)
}
