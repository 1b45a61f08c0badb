//! Whom a request is for, and how the gateway knows.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A scope without its sources, as a claim stores it.
pub type ScopeValues = BTreeMap<String, String>;

/// Where one value of a scope came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum ScopeSource {
    /// The caller's credential proves it.
    Credential,
    /// The caller asserted it in a header that the tenant allows.
    Header,
    /// It was read from the sandbox's claim, and the caller may assert this key.
    TrustedSandbox,
    /// It was read from the sandbox's claim, which a client may have written.
    Sandbox,
}

impl ScopeSource {
    /// Whether the value may exempt a request from a rule.
    pub fn is_trusted(self) -> bool {
        self != Self::Sandbox
    }
}

/// Whom a request is for: `user`, `org`, `project` or any other key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scope(BTreeMap<String, (String, ScopeSource)>);

impl Scope {
    pub fn from_values(values: impl IntoIterator<Item = (String, String)>, source: ScopeSource) -> Self {
        Self(values.into_iter().map(|(key, value)| (key, (value, source))).collect())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(|(value, _)| value.as_str())
    }

    pub fn insert(&mut self, key: String, value: String, source: ScopeSource) {
        self.0.insert(key, (value, source));
    }

    /// Each key, value and source, sorted by key.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &str, ScopeSource)> {
        self.0.iter().map(|(key, (value, source))| (key.as_str(), value.as_str(), *source))
    }

    pub fn values(&self) -> ScopeValues {
        self.iter().map(|(key, value, _)| (key.into(), value.into())).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
