//! Credentials and who holds them.

use std::collections::BTreeMap;

use sandgate_model::ScopeValues;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{FilePath, or_default};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Auth {
    /// Who may sign JWTs.
    #[serde(deserialize_with = "or_default")]
    pub issuers: Vec<Issuer>,
    /// Those who may read every tenant's audit records. Their role must be `auditor`.
    #[serde(deserialize_with = "or_default")]
    pub auditors: Vec<Member>,
    /// Those who may answer the approvals that the platform's policies ask for. Their role must be `approver`.
    #[serde(deserialize_with = "or_default")]
    pub approvers: Vec<Member>,
}

impl Auth {
    /// The members that belong to no tenant.
    pub fn platform_members(&self) -> impl Iterator<Item = &Member> {
        self.auditors.iter().chain(&self.approvers)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Issuer {
    /// The name that members use for it.
    pub name: String,
    /// The `iss` claim. Without `jwksFile` or `jwksUrl`, the keys are found by OIDC discovery under it.
    pub issuer: String,
    /// What the `aud` claim must contain.
    pub audience: String,
    /// A file that holds the keys.
    pub jwks_file: Option<FilePath>,
    /// A URL that serves the keys.
    pub jwks_url: Option<String>,
    /// The authorities to trust when fetching keys. By default, the system's.
    pub ca_file: Option<FilePath>,
    /// A bearer token to send when fetching keys, as a Kubernetes API server needs.
    pub token_file: Option<FilePath>,
}

/// Exactly one of `issuer`, `keys` and `certificate` says how a member proves itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Member {
    /// The name of the issuer of its JWTs. Needs `subject` or `claims` too.
    pub issuer: Option<String>,
    /// Its `sub` claim or, with `keys`, its name in sessions and the audit log.
    pub subject: Option<String>,
    /// Claims that its JWTs must hold. A claim that is a list must contain the value.
    pub claims: BTreeMap<String, String>,
    /// Hashes of its API keys, from `sandgate key`.
    pub keys: Vec<String>,
    /// The common name, DNS name or URI in its client certificate.
    pub certificate: Option<String>,
    /// What it may do.
    pub role: Role,
    /// Scope that it always has.
    pub scope: ScopeValues,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Uses sandboxes.
    #[default]
    Agent,
    /// Uses sandboxes, changes the tenant's policies, reads its audit records and answers its approvals.
    Admin,
    /// Reads the tenant's audit records.
    Auditor,
    /// Answers the tenant's approvals.
    Approver,
}
