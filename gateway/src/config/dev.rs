//! Sandboxes under `sandgate dev`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::FilePath;

/// What the sandboxes of `sandgate dev` get beyond the system's folders. `serve` ignores it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Dev {
    /// Folders of this machine that sandboxes see at the same path, read-only, such as a toolchain.
    pub folders: Vec<FilePath>,
    /// Variables for every command. They replace the defaults of the same name, such as `PATH`.
    pub env: BTreeMap<String, String>,
}
