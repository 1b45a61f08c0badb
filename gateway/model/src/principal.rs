//! Who makes a request.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Marks, Scope, TenantName};

/// An authenticated caller.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Principal {
    /// The token's `iss`, or `key` or `certificate`.
    pub issuer: Arc<str>,
    pub subject: Arc<str>,
    /// Names the credential without revealing it: the start of a key's hash, or a token's `jti`.
    pub credential: Option<Arc<str>>,
}

impl Principal {
    /// Whether both are the same person or program, whichever credential each used.
    pub fn is(&self, other: &Self) -> bool {
        self.issuer == other.issuer && self.subject == other.subject
    }
}

/// What policies know about a request besides its operation.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    pub tenant: &'a TenantName,
    pub subject: &'a str,
    pub session: Option<&'a str>,
    pub scope: &'a Scope,
    pub workspace: &'a str,
    pub home: &'a str,
    /// When the request arrived.
    pub time: Timestamp,
    /// The session's marks before this request.
    pub marks: &'a Marks,
}
