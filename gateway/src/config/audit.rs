//! Where the audit log goes.

use std::num::NonZeroU64;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::FilePath;

/// The audit log. A change here takes effect at the next start.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Audit {
    /// The file that records are appended to. Each replica needs its own.
    pub file: Option<FilePath>,
    /// Writes the records to stdout as well. Without `file`, they always go there.
    pub stdout: bool,
    /// The Ed25519 private key (PKCS#8 PEM) that signs checkpoints. By default, one is made beside `file`.
    pub signing_key_file: Option<FilePath>,
    /// Seconds between signed checkpoints, while there are new records.
    pub checkpoint_seconds: NonZeroU64,
    /// The size at which `file` is closed under a numbered name and begun anew. At most an eighth of `retention.bytes`.
    pub rotate_bytes: NonZeroU64,
    /// When closed files are deleted. By default, never.
    pub retention: Retention,
}

impl Default for Audit {
    fn default() -> Self {
        Self {
            file: None,
            stdout: false,
            signing_key_file: None,
            checkpoint_seconds: const { NonZeroU64::new(5).unwrap() },
            rotate_bytes: const { NonZeroU64::new(256 << 20).unwrap() },
            retention: Retention::default(),
        }
    }
}

impl Audit {
    /// The size at which a file is closed. Retention deletes whole files, so it needs several within its own size, and
    /// a file must hold more than the checkpoint that starts it.
    pub fn file_bytes(&self) -> u64 {
        self.rotate_bytes.get().min(self.retention.bytes.map_or(u64::MAX, |bytes| bytes.get() / 8)).max(4096)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Retention {
    /// Deletes a closed file once its last record is this many days old. With it, `file` is also closed daily.
    pub days: Option<NonZeroU64>,
    /// Deletes the oldest closed files while the log as a whole is larger than this.
    pub bytes: Option<NonZeroU64>,
}
