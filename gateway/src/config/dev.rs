//! Sandboxes under `sandgate dev`.

use std::{collections::BTreeMap, num::NonZeroU64};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{FilePath, or_default};

/// What the sandboxes of `sandgate dev` get beyond the system's folders. `serve` ignores it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Dev {
    /// Folders of this machine that sandboxes see at the same path, read-only, such as a toolchain.
    pub folders: Vec<FilePath>,
    /// Variables for every command. They replace the defaults of the same name, such as `PATH`.
    pub env: BTreeMap<String, String>,
    #[serde(deserialize_with = "or_default")]
    pub limits: DevLimits,
}

/// The limits of each sandbox under `sandgate dev`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct DevLimits {
    /// Bytes that its files may take on disk.
    pub disk_bytes: NonZeroU64,
    /// Bytes of memory that its processes may use together.
    pub memory_bytes: NonZeroU64,
    /// Processes and threads.
    pub processes: NonZeroU64,
}

impl Default for DevLimits {
    fn default() -> Self {
        Self {
            disk_bytes: const { NonZeroU64::new(10 << 30).unwrap() },
            memory_bytes: const { NonZeroU64::new(4 << 30).unwrap() },
            processes: const { NonZeroU64::new(1024).unwrap() },
        }
    }
}
