//! Who a sandbox's commands run as.

use std::{fs, io, os::unix::fs::chown, path::Path};

use nix::unistd::{getegid, geteuid};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum User {
    /// The gateway's own user, under another number.
    Same,
    /// For a gateway that runs as root, which owns `/etc/shadow` even with no capabilities.
    Nobody,
}

impl User {
    /// The least privileged user that can be given files in `folder`.
    pub fn for_files_in(folder: &Path) -> io::Result<Self> {
        let nobody = Some(Self::Nobody.id());
        let trial = tempfile::NamedTempFile::new_in(folder)?;
        if !geteuid().is_root() {
            return Ok(Self::Same);
        }
        match chown(&trial, nobody, nobody) {
            Ok(()) => Ok(Self::Nobody),
            // The root of a user namespace with a single id, as under `unshare -r`.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(Self::Same),
            Err(error) => Err(error),
        }
    }

    /// The user and group id inside the sandbox.
    pub fn id(self) -> u32 {
        match self {
            Self::Same => 1000,
            Self::Nobody => 65534,
        }
    }

    /// Maps ids for the user namespace of process `pid`. Only a process outside it may map more than one.
    pub fn map(self, pid: u32) -> io::Result<()> {
        if self == Self::Same {
            fs::write(format!("/proc/{pid}/setgroups"), "deny")?;
        }
        for (file, own) in [("uid_map", geteuid().as_raw()), ("gid_map", getegid().as_raw())] {
            let map = match self {
                Self::Same => format!("{} {own} 1", self.id()),
                Self::Nobody => unchanged(&fs::read_to_string(format!("/proc/self/{file}"))?),
            };
            fs::write(format!("/proc/{pid}/{file}"), map)?;
        }
        Ok(())
    }
}

/// Maps each id that exists here to itself.
fn unchanged(own_map: &str) -> String {
    let numbers: Vec<_> = own_map.split_whitespace().collect();
    numbers.as_chunks().0.iter().map(|[first, _, count]| format!("{first} {first} {count}\n")).collect()
}
