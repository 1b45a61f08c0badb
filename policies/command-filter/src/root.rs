//! Recursive deletion of `/` or home.

use sandgate_policy::{Access, Context, File, PathGlob, Reach};

/// Whether `file` is the deletion of the home folder, of a folder above it, or of everything in one of those.
pub fn is_wiped(file: &File, context: &Context) -> bool {
    let unlimited = file.includes.is_empty() || file.includes.iter().any(|pattern| pattern == "*");
    if file.access != Access::Delete || !file.recursive || !unlimited {
        return false;
    }
    // Where home is the workspace, `rm -rf *` is ordinary work.
    let emptied = file.path.strip_suffix("/*").filter(|folder| file.pattern && *folder != context.workspace);
    let path = emptied.unwrap_or(&file.path);
    let depth = |path: &str| path.split('/').filter(|name| !name.is_empty()).count();
    depth(path) <= depth(&context.home)
        && !matches!(PathGlob::new(&context.home, "").reach(&File { path: path.into(), ..file.clone() }), Reach::Apart)
}
