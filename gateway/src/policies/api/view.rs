//! Policies as the API shows them.

use sandgate_model::{Digest, Mode, PolicyName};
use serde::{Deserialize, Serialize};

use crate::policies::{
    store::{LoadState, PolicySpec, Revision, StoredPolicy},
    tenant::TenantState,
};

#[derive(Debug, Serialize, Deserialize)]
pub struct PolicyView {
    pub name: PolicyName,
    #[serde(flatten)]
    pub spec: PolicySpec,
    /// The number of that spec.
    pub revision: i64,
    pub state: LoadState,
    /// Why it failed.
    pub message: Option<String>,
    /// The revision in force on the replica that answers.
    pub serving: Option<i64>,
    /// Those that can be rolled back to, the newest first.
    pub revisions: Vec<Revision>,
}

impl PolicyView {
    pub(super) fn of(stored: &StoredPolicy, state: &TenantState) -> Self {
        let tracked = state.tracked.get(&stored.name).filter(|tracked| tracked.stored.uid == stored.uid);
        let (load_state, message) = match tracked
            .filter(|tracked| tracked.stored.generation == stored.generation)
            .map(|tracked| &tracked.error)
        {
            None => (LoadState::Pending, None),
            Some(None) => (LoadState::Active, None),
            Some(Some(error)) => (LoadState::Failed, Some(error.to_string())),
        };
        Self {
            name: stored.name.clone(),
            spec: stored.spec.clone(),
            revision: stored.generation,
            state: load_state,
            message,
            serving: tracked.and_then(|tracked| Some(tracked.serving.as_ref()?.number)),
            revisions: stored.status.revisions.clone(),
        }
    }
}

/// One of the platform's policies. Its settings are not the tenant's to see.
#[derive(Debug, Serialize, Deserialize)]
pub struct PlatformView {
    pub name: PolicyName,
    pub mode: Mode,
    pub module: Digest,
}

/// Each list is in the order in which its policies run.
#[derive(Debug, Serialize, Deserialize)]
pub struct PolicyList {
    pub platform: Vec<PlatformView>,
    pub policies: Vec<PolicyView>,
}

impl PolicyList {
    pub(super) fn of(state: &TenantState) -> Self {
        let platform = state.platform.iter().map(|policy| policy.id());
        let platform =
            platform.map(|it| PlatformView { name: it.name.clone(), mode: it.mode, module: it.module.clone() });
        let mut policies: Vec<_> =
            state.tracked.values().map(|tracked| PolicyView::of(&tracked.stored, state)).collect();
        policies.sort_by_key(|view| view.spec.order);
        Self { platform: platform.collect(), policies }
    }
}
