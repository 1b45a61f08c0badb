//! Measures the disk space and the memory that a sandbox uses.

use std::{
    collections::HashSet,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use nix::{sys::statvfs::statvfs, unistd::Pid};

/// The bytes that the files below `folders` take on disk. It does not follow links, and counts a hard link once.
pub fn disk_bytes(folders: &[PathBuf]) -> u64 {
    let mut pending = folders.to_vec();
    let mut linked = HashSet::new();
    let mut bytes = 0;
    while let Some(folder) = pending.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let Ok(metadata) = entry.metadata() else { continue };
            if metadata.is_dir() {
                pending.push(entry.path());
            }
            if metadata.is_dir() || metadata.nlink() == 1 || linked.insert(metadata.ino()) {
                bytes += metadata.blocks() * 512;
            }
        }
    }
    bytes
}

/// The free bytes of the file system that holds `path`.
#[allow(clippy::useless_conversion, reason = "the fields have 32 bits on macOS")]
pub fn free_bytes(path: &Path) -> u64 {
    statvfs(path).map_or(0, |stat| u64::from(stat.blocks_free()) * u64::from(stat.fragment_size()))
}

/// The process that uses the most memory, if all processes but the first use more than `limit` bytes together.
pub fn largest_process_over(limit: u64) -> Option<Pid> {
    let names = fs::read_dir("/proc").ok()?.flatten().map(|entry| entry.file_name());
    let pids: Vec<i32> = names.filter_map(|name| name.to_str()?.parse().ok()).filter(|pid| *pid != 1).collect();
    let resident = |pid: i32| sum_fields(pid, "status", &["RssAnon:", "RssShmem:"]).unwrap_or(0);
    if pids.iter().copied().map(resident).sum::<u64>() <= limit {
        return None;
    }
    // Forked processes share pages. The proportional size counts those once, but takes much longer to read.
    let proportional =
        |pid| sum_fields(pid, "smaps_rollup", &["Pss_Anon:", "Pss_Shmem:"]).unwrap_or_else(|| resident(pid));
    let sizes: Vec<_> = pids.into_iter().map(|pid| (proportional(pid), pid)).collect();
    let total: u64 = sizes.iter().map(|(bytes, _)| bytes).sum();
    sizes.into_iter().max().filter(|_| total > limit).map(|(_, pid)| Pid::from_raw(pid))
}

/// Adds up lines such as `RssAnon: 12 kB` in one of a process's files, in bytes.
fn sum_fields(pid: i32, file: &str, fields: &[&str]) -> Option<u64> {
    // A process's name need not be UTF-8.
    let text = sandgate_model::text::read(format!("/proc/{pid}/{file}").as_ref()).ok()?;
    let values = text.lines().filter_map(|line| fields.iter().find_map(|field| line.strip_prefix(field)));
    Some(values.filter_map(|value| value.split_whitespace().next()?.parse::<u64>().ok()).sum::<u64>() * 1024)
}
