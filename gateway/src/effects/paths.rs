//! Paths, worked out from their text alone.

use super::{Access, File};

/// Stands for a part of a path that is not known.
pub const UNKNOWN: &str = "…";

/// The absolute, normalised form of `path` as seen from `directory`.
pub fn resolve(directory: &str, path: &str) -> String {
    let base = if path.starts_with('/') { "" } else { directory };
    let mut resolved = String::with_capacity(base.len() + path.len() + 1);
    for name in base.split('/').chain(path.split('/')) {
        match name {
            "" | "." => {}
            ".." => {
                let parent = resolved.rfind('/').unwrap_or(0);
                // An unknown part may be any number of folders deep, so its parent is unknown too.
                if !resolved[parent..].contains(UNKNOWN) {
                    resolved.truncate(parent);
                }
            }
            _ => resolved.extend(["/", name]),
        }
    }
    if resolved.is_empty() {
        resolved.push('/');
    }
    resolved
}

/// An access to exactly one path.
pub fn file(path: String, access: Access) -> File {
    File {
        path,
        access,
        recursive: false,
        pattern: false,
        includes: Vec::new(),
        excludes: Vec::new(),
        excluded_folders: Vec::new(),
    }
}
