//! Paths, worked out from their text alone.

use super::{Access, File};

/// Stands for a part of a path that is not known. No path that can be opened holds it.
pub const UNKNOWN: &str = "\0";

/// How policies see an unknown part.
pub const SHOWN_UNKNOWN: &str = "…";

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

/// Whether `path` names an open descriptor or the bit bucket, and so no file.
pub fn is_stream(path: &str) -> bool {
    path == "/dev/null" || is_descriptor(path)
}

/// Whether `path` opens one of the process's descriptors again.
pub fn is_descriptor(path: &str) -> bool {
    let (folder, name) = path.rsplit_once('/').unwrap_or_default();
    folder.ends_with("/dev") && name.starts_with("std") || folder.ends_with("/fd") && name.parse::<u32>().is_ok()
}

/// Follows the links that `/proc` has to a process's root and working directory.
pub fn without_process_links(path: String, directory: &str) -> String {
    let Some((_, link)) = path.strip_prefix("/proc/").and_then(|rest| rest.split_once('/')) else { return path };
    match link.split_once('/').unwrap_or((link, "")) {
        ("root", rest) => resolve("/", rest),
        ("cwd", rest) => resolve(directory, rest),
        _ => path,
    }
}
