//! Why a tenant's policies cannot be used or changed, and the HTTP status for each cause.

use sandgate_model::PolicyName;
use sandgate_policy::{MAX_SETTINGS, PolicyError};

use super::store::StoreError;
use crate::refusal::Refusal;

#[derive(Clone, Debug, thiserror::Error)]
pub enum PoliciesError {
    #[error("The tenant is being added or removed")]
    UnknownTenant,
    #[error("The tenant's policies are still loading")]
    Loading,
    #[error("The tenant's policy {name} has no working version: {cause}")]
    NoWorkingVersion { name: PolicyName, cause: PolicyError },
    #[error("The audit log is stalled, so policies cannot change")]
    AuditStalled,
    #[error("The tenant has no policy named {0}")]
    UnknownPolicy(PolicyName),
    #[error("Policy {name} has no {wanted}; the kept ones are {kept:?}")]
    UnknownRevision { name: PolicyName, wanted: String, kept: Vec<i64> },
    #[error("A tenant may have {0} policies; delete one first")]
    TooManyPolicies(usize),
    #[error(
        "The tenant's modules would take {needed} bytes, and may take {quota}; delete a policy, or wait: \
         a module that no revision uses is removed an hour after its upload"
    )]
    StorageFull { needed: usize, quota: usize },
    #[error("The settings are larger than {MAX_SETTINGS} bytes")]
    SettingsTooLarge,
    /// The form or the query is malformed.
    #[error("{0}")]
    BadInput(String),
    /// The request's body passed a limit, or broke off.
    #[error(transparent)]
    Body(Refusal),
    #[error("The policy was not changed, because {0}")]
    Load(#[from] PolicyError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl From<PoliciesError> for Refusal {
    fn from(error: PoliciesError) -> Self {
        use PoliciesError as E;
        let refusal = match error {
            E::Body(refusal) => return refusal,
            E::BadInput(_) | E::Load(PolicyError::Invalid(_) | PolicyError::Missing(_)) => Self::BadRequest,
            E::UnknownPolicy(_) => Self::NotFound,
            E::UnknownRevision { .. } | E::Store(StoreError::Conflict) => Self::Conflict,
            E::SettingsTooLarge => Self::TooLarge,
            E::TooManyPolicies(_) | E::StorageFull { .. } | E::Load(PolicyError::OverQuota(_)) => Self::OverQuota,
            E::UnknownTenant
            | E::Loading
            | E::NoWorkingVersion { .. }
            | E::AuditStalled
            | E::Load(PolicyError::Unavailable(_))
            | E::Store(StoreError::Forbidden(_) | StoreError::Unavailable(_)) => Self::Unavailable,
        };
        refusal(error.to_string())
    }
}
