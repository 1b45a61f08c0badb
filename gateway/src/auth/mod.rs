//! Who is calling.

use std::sync::Arc;

use crate::{
    config::{Role, Tenant},
    names::Scope,
};

/// An authenticated member of a tenant.
#[derive(Clone, Debug)]
pub struct Caller {
    pub tenant: Arc<Tenant>,
    /// The issuer's `iss`, or `key` or `certificate`.
    pub issuer: Arc<str>,
    pub subject: Arc<str>,
    pub role: Role,
    pub scope: Arc<Scope>,
}
