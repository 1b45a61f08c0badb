//! The platform's policies, and the limits on all policies.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::names::PolicyName;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct PolicyEntry {
    pub name: PolicyName,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct PolicyLimits {}
