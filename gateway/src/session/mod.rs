//! Sessions and their sandboxes: who may use which, and when one is made, renewed and ended.

pub mod api;
mod backend;
mod cache;
mod claim;
mod claiming;
mod ending;
mod entry;
mod finding;
mod keeper;
mod lease;
mod ledger;
mod place;
mod recorder;
#[cfg(test)]
mod tests;

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use arc_swap::ArcSwap;
pub use backend::{Backend, BackendError, Change, Key, Reporter};
pub use claim::{Claim, Labels, NewClaim, Origin, Owner, State};
pub use claiming::Opening;
use foldhash::HashMap;
pub use lease::{Lease, Route};
use parking_lot::Mutex;
pub use place::{Place, Target};
use sandgate_model::TenantName;

use self::{
    cache::Health,
    ledger::Ledger,
    recorder::{Milestone, Observer},
};
use crate::{audit, auth::Caller, config::Tenant, refusal::Refusal};

pub struct Sessions {
    backend: Arc<dyn Backend>,
    /// This replica's name, as in the audit log.
    replica: Arc<str>,
    observer: Observer,
    ledgers: ArcSwap<HashMap<TenantName, Arc<Ledger>>>,
    tasks: Mutex<HashMap<TenantName, ledger::Tasks>>,
    ready: AtomicBool,
}

impl Sessions {
    pub fn new(backend: Arc<dyn Backend>, log: Arc<audit::Log>) -> Arc<Self> {
        Self::observed(backend, log.replica().into(), recorder::start(log))
    }

    fn observed(backend: Arc<dyn Backend>, replica: Arc<str>, observer: Observer) -> Arc<Self> {
        Arc::new(Self {
            backend,
            replica,
            observer,
            ledgers: ArcSwap::default(),
            tasks: Mutex::default(),
            ready: false.into(),
        })
    }

    /// Starts to follow these tenants' claims, all at once and in the background, and stops following any other's.
    pub fn set_tenants(&self, tenants: &[Arc<Tenant>]) {
        let mut tasks = self.tasks.lock();
        let known = self.ledgers.load();
        let mut ledgers = HashMap::default();
        for tenant in tenants {
            let kept = known.get(&tenant.name).filter(|ledger| ledger.namespace == tenant.namespace);
            let ledger = kept.cloned().unwrap_or_else(|| Ledger::new(tenant, self));
            let before = ledger.tenant.swap(tenant.clone());
            if kept.is_none() || before.scope.label_prefix != tenant.scope.label_prefix {
                tasks.insert(tenant.name.clone(), ledger.start());
            }
            ledgers.insert(tenant.name.clone(), ledger);
        }
        tasks.retain(|name, _| ledgers.contains_key(name));
        self.ledgers.store(Arc::new(ledgers));
    }

    /// Whether the first listings are in. One tenant's broken namespace or a later outage must not take every
    /// replica out of service, so one success among them is enough, and the answer then stays true.
    pub fn is_ready(&self) -> bool {
        let ledgers = self.ledgers.load();
        let answered = ledgers.values().all(|ledger| ledger.cache.read().health != Health::Starting);
        if answered && ledgers.values().any(|ledger| ledger.cache.read().is_listed()) {
            self.ready.store(true, Ordering::Relaxed);
        }
        ledgers.is_empty() || self.ready.load(Ordering::Relaxed)
    }

    /// The number of live sessions, over all tenants.
    pub fn live(&self) -> usize {
        let now = jiff::Timestamp::now();
        self.ledgers.load().values().map(|ledger| ledger.cache.read().live_sessions(now).count()).sum()
    }

    /// Waits until each claim's expiry covers its last use, which only this replica knows of.
    pub async fn settle(&self) {
        for ledger in self.ledgers.load_full().values() {
            ledger.settle().await;
        }
    }

    /// Finds where a request would run and checks that the caller may go there. It makes nothing.
    pub async fn look_up(&self, caller: &Caller, target: &Target) -> Result<Place, Refusal> {
        Place::find(self.ledger(caller)?, caller, target).await
    }

    /// Makes the session's claim if it needs one, and waits until the sandbox is ready.
    pub async fn open(&self, caller: &Caller, place: Place, opening: Opening) -> Result<Lease, Refusal> {
        Lease::take(caller, place, opening).await
    }

    fn ledger(&self, caller: &Caller) -> Result<Arc<Ledger>, Refusal> {
        let name = &caller.tenant.name;
        let ledger = self.ledgers.load().get(name).cloned();
        ledger.ok_or_else(|| Refusal::Unavailable(format!("tenant {name} is being reconfigured; try again")))
    }
}
