//! One tenant's policies on this replica.

use std::{collections::BTreeMap, sync::Arc};

use arc_swap::ArcSwap;
use sandgate_model::{Digest, Layer, Mode, PolicyName};
use tokio::sync::{Mutex, watch};

use super::{
    Chain, LoadError, Shared, Source,
    load::{Binding, Policy},
    pool::Lane,
    store::{Spec, Stored},
    uploads::Uploads,
    wasm::Allowance,
};
use crate::{config::Tenant, refusal::Refusal};

/// How far the replica has come with a tenant's stored policies.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Progress {
    #[default]
    Listing,
    /// The store refuses to list them, for this reason.
    Barred(String),
    Loading,
    /// Each has been tried. Later changes take effect as they load.
    Loaded,
}

impl Progress {
    pub(super) fn is_settled(&self) -> bool {
        matches!(self, Self::Barred(_) | Self::Loaded)
    }

    pub(super) fn require_loaded(&self) -> Result<(), Refusal> {
        match self {
            Self::Listing | Self::Loading => {
                Err(Refusal::Unavailable("The tenant's policies are still loading".into()))
            }
            Self::Barred(reason) => Err(Refusal::Unavailable(reason.clone())),
            Self::Loaded => Ok(()),
        }
    }
}

/// A stored policy, and what has come of it.
#[derive(Clone)]
pub(super) struct Slot {
    pub(super) stored: Stored,
    /// Why `stored.spec` does not load.
    pub(super) error: Option<LoadError>,
    pub(super) serving: Option<Serving>,
}

impl Slot {
    pub(super) fn wants_retry(&self) -> bool {
        self.error.as_ref().is_some_and(LoadError::may_pass)
    }
}

/// A revision in force.
#[derive(Clone)]
pub(super) struct Serving {
    pub(super) number: i64,
    pub(super) order: i32,
    /// None for a policy that is off.
    pub(super) policy: Option<Arc<Policy>>,
}

#[derive(Default)]
pub(super) struct Standing {
    pub(super) platform: Vec<Arc<Policy>>,
    pub(super) progress: Progress,
    pub(super) slots: BTreeMap<PolicyName, Slot>,
}

impl Standing {
    fn snapshot(&self, lane: &Lane) -> Result<Chain, Refusal> {
        self.progress.require_loaded()?;
        for (name, slot) in &self.slots {
            if let (None, Some(error), Mode::Enforce) = (&slot.serving, &slot.error, slot.stored.spec.mode) {
                return Err(Refusal::Unavailable(format!(
                    "The tenant's policy {name} has no working version: {error}"
                )));
            }
        }
        let mut own: Vec<_> = self.slots.values().filter_map(|slot| slot.serving.as_ref()).collect();
        own.sort_by_key(|serving| serving.order);
        let own = own.into_iter().filter_map(|serving| serving.policy.as_ref());
        Ok(Chain::new(self.platform.iter().chain(own).cloned(), lane.clone()))
    }
}

pub(super) struct Tenancy {
    /// Only its name and namespace are kept current.
    pub(super) tenant: Arc<Tenant>,
    pub(super) shared: Arc<Shared>,
    /// Held through each change by the API, so that a tenant has one upload in memory and one in line to compile.
    pub(super) changing: Mutex<()>,
    standing: watch::Sender<Standing>,
    /// What `standing` means for requests, where they can read it without a lock.
    current: ArcSwap<Result<Chain, Refusal>>,
    lane: Lane,
    memory: Arc<Allowance>,
}

impl Tenancy {
    pub(super) fn new(tenant: Arc<Tenant>, shared: Arc<Shared>) -> Self {
        let (standing, lane) = (Standing::default(), Lane::default());
        Self {
            tenant,
            changing: Mutex::default(),
            current: ArcSwap::from_pointee(standing.snapshot(&lane)),
            standing: watch::Sender::new(standing),
            lane,
            memory: Allowance::new(shared.loader.limits.tenant_bytes),
            shared,
        }
    }

    pub(super) fn snapshot(&self) -> Result<Chain, Refusal> {
        Result::clone(&self.current.load())
    }

    pub(super) fn standing(&self) -> watch::Ref<'_, Standing> {
        self.standing.borrow()
    }

    pub(super) fn update(&self, change: impl FnOnce(&mut Standing)) {
        self.standing.send_modify(|standing| {
            change(standing);
            self.current.store(Arc::new(standing.snapshot(&self.lane)));
        });
    }

    pub(super) async fn until(&self, holds: impl FnMut(&Standing) -> bool) {
        _ = self.standing.subscribe().wait_for(holds).await;
    }

    pub(super) fn uploads(&self) -> Uploads<'_> {
        Uploads { store: &*self.shared.store, tenant: &self.tenant, limits: &self.shared.loader.limits }
    }

    /// A built-in, or a module that this very tenant has uploaded: knowing another's digest gives no use of it.
    pub(super) async fn source(&self, module: &str) -> Result<Source, LoadError> {
        let Some(digest) = Digest::parse(module) else { return Source::builtin(module) };
        let running = {
            let standing = self.standing();
            let policies = standing.slots.values().filter_map(|slot| slot.serving.as_ref()?.policy.as_ref());
            policies.map(|policy| &policy.pool.recipe.module).find(|module| *module.digest() == digest).cloned()
        };
        match running {
            Some(module) => Ok(Source::compiled(module)),
            None => self.uploads().fetch(&digest).await,
        }
    }

    pub(super) async fn load(&self, name: &PolicyName, spec: &Spec, source: &Source) -> Result<Policy, LoadError> {
        let binding =
            Binding { name, layer: Layer::Tenant, mode: spec.mode, settings: &spec.settings, memory: &self.memory };
        Ok(self.shared.loader.load(source, binding).await?.0)
    }
}
