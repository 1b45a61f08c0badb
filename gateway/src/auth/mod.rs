//! Who is calling.

mod directory;
mod error;
mod issuer;
mod jwt;
mod scope;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use directory::Directory;
pub use error::{AuthError, ScopeHeaderError};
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
    /// May read every tenant's audit records.
    PlatformAuditor(Principal),
    /// May answer the approvals that the platform's policies ask for.
    PlatformApprover(Principal),
}

impl Identity {
    pub fn principal(&self) -> &Principal {
        match self {
            Self::Member(caller) => &caller.principal,
            Self::PlatformAuditor(principal) | Self::PlatformApprover(principal) => principal,
        }
    }

    /// The caller, if it belongs to a tenant.
    pub fn member(self) -> Result<Caller, Refusal> {
        match self {
            Self::Member(caller) => Ok(caller),
            Self::PlatformAuditor(_) => Err(only_audits()),
            Self::PlatformApprover(_) => Err(only_approves()),
        }
    }

    /// The caller, if its role may use sandboxes.
    pub fn agent(self) -> Result<Caller, Refusal> {
        let caller = self.member()?;
        match caller.role {
            Role::Agent | Role::Admin => Ok(caller),
            Role::Auditor => Err(only_audits()),
            Role::Approver => Err(only_approves()),
        }
    }

    /// The tenant whose audit records the caller may read, or `None` for all of them.
    pub fn audits(self) -> Result<Option<Arc<Tenant>>, Refusal> {
        match self {
            Self::PlatformAuditor(_) => Ok(None),
            Self::Member(caller) if matches!(caller.role, Role::Admin | Role::Auditor) => Ok(Some(caller.tenant)),
            _ => Err(Refusal::Forbidden("Reading the audit log needs the role admin or auditor".into())),
        }
    }
}

fn only_audits() -> Refusal {
    Refusal::Forbidden("An auditor may only read the audit log".into())
}

fn only_approves() -> Refusal {
    Refusal::Forbidden("An approver may only answer approvals".into())
}
