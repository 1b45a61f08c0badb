//! Policies as the API shows them.

use sandgate_model::{Digest, Mode, PolicyName};
use serde::{Deserialize, Serialize};

use crate::policy::{
    store::{Revision, Spec, State, Stored},
    tenancy::Standing,
};

#[derive(Debug, Serialize, Deserialize)]
pub struct View {
    pub name: PolicyName,
    #[serde(flatten)]
    pub spec: Spec,
    /// The number of that spec.
    pub revision: i64,
    pub state: State,
    /// Why it failed.
    pub message: Option<String>,
    /// The revision in force on the replica that answers.
    pub serving: Option<i64>,
    /// Those that can be rolled back to, the newest first.
    pub revisions: Vec<Revision>,
}

impl View {
    pub(super) fn of(stored: &Stored, standing: &Standing) -> Self {
        let slot = standing.slots.get(&stored.name).filter(|slot| slot.stored.uid == stored.uid);
        let (state, message) =
            match slot.filter(|slot| slot.stored.generation == stored.generation).map(|slot| &slot.error) {
                None => (State::Pending, None),
                Some(None) => (State::Active, None),
                Some(Some(error)) => (State::Failed, Some(error.to_string())),
            };
        Self {
            name: stored.name.clone(),
            spec: stored.spec.clone(),
            revision: stored.generation,
            state,
            message,
            serving: slot.and_then(|slot| Some(slot.serving.as_ref()?.number)),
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
pub struct Overview {
    pub platform: Vec<PlatformView>,
    pub policies: Vec<View>,
}

impl Overview {
    pub(super) fn of(standing: &Standing) -> Self {
        let platform = standing.platform.iter().map(|policy| &policy.identity);
        let platform =
            platform.map(|it| PlatformView { name: it.name.clone(), mode: it.mode, module: it.module.clone() });
        let mut policies: Vec<_> = standing.slots.values().map(|slot| View::of(&slot.stored, standing)).collect();
        policies.sort_by_key(|view| view.spec.order);
        Self { platform: platform.collect(), policies }
    }
}
