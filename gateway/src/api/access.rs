//! Who may use a route.

use crate::{auth::Identity, config::Role};

/// A role in a tenant or on the platform.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Agent,
    Admin,
    Auditor,
    Approver,
    PlatformAuditor,
    PlatformApprover,
}

impl Access {
    pub fn of(identity: &Identity) -> Self {
        match identity {
            Identity::PlatformAuditor(_) => Self::PlatformAuditor,
            Identity::PlatformApprover(_) => Self::PlatformApprover,
            Identity::Member(caller) => match caller.role {
                Role::Agent => Self::Agent,
                Role::Admin => Self::Admin,
                Role::Auditor => Self::Auditor,
                Role::Approver => Self::Approver,
            },
        }
    }
}
