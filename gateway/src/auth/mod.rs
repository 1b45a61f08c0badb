//! Who is calling.

mod directory;
mod issuer;
mod jwt;
mod scope;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use directory::Directory;
pub use issuer::KeysError;
use sandgate_model::{Principal, Scope};

use crate::{
    config::{Role, Tenant},
    refusal::Refusal,
};

/// An authenticated member of a tenant.
#[derive(Clone, Debug)]
pub struct Caller {
    pub tenant: Arc<Tenant>,
    pub principal: Principal,
    pub role: Role,
    pub scope: Arc<Scope>,
}

/// Whoever a credential proves its holder to be.
#[derive(Clone, Debug)]
pub enum Identity {
    Member(Caller),
    PlatformAuditor,
}

impl Identity {
    /// The caller, if it belongs to a tenant.
    pub fn member(self) -> Result<Caller, Refusal> {
        match self {
            Self::Member(caller) => Ok(caller),
            Self::PlatformAuditor => Err(only_audits()),
        }
    }

    /// The caller, if its role may use sandboxes.
    pub fn agent(self) -> Result<Caller, Refusal> {
        Some(self.member()?).filter(|caller| caller.role != Role::Auditor).ok_or_else(only_audits)
    }

    /// The tenant whose audit records the caller may read, or `None` for all of them.
    pub fn audits(self) -> Result<Option<Arc<Tenant>>, Refusal> {
        match self {
            Self::PlatformAuditor => Ok(None),
            Self::Member(caller) if caller.role != Role::Agent => Ok(Some(caller.tenant)),
            Self::Member(_) => Err(Refusal::Forbidden("Reading the audit log needs the role admin or auditor".into())),
        }
    }
}

fn only_audits() -> Refusal {
    Refusal::Forbidden("An auditor may only read the audit log".into())
}

fn rejected(why: impl Into<String>) -> Refusal {
    Refusal::Unauthenticated(why.into())
}
