//! Where the audit log goes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::FilePath;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Audit {
    /// The file that records are appended to.
    pub file: Option<FilePath>,
}
