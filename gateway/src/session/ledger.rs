//! One tenant's share of the sessions: its cache, and the tasks that keep it.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use foldhash::HashMap;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use sandgate_model::Namespace;
use tokio::{sync::Notify, task::JoinSet};

use super::{
    Backend, Claim, Milestone, Observer, Owner, Sessions,
    cache::{Arrival, Cache, Departure},
    claiming::Flight,
    ending::Reason,
    entry::{Entry, Standing},
};
use crate::config::Tenant;

/// Reads past the cache, for each tenant and replica. They serve only while the watch lags, and a flood of
/// unknown names should cost the API server no more than an ordinary controller does (20 calls a second).
pub(super) const READS_PER_SECOND: NonZeroU32 = NonZeroU32::new(10).unwrap();

/// Dropping it stops them.
pub(super) type Tasks = JoinSet<()>;

pub(super) struct Ledger {
    pub tenant: ArcSwap<Tenant>,
    pub namespace: Namespace,
    pub backend: Arc<dyn Backend>,
    pub replica: Arc<str>,
    observer: Observer,
    pub cache: RwLock<Cache>,
    /// Signalled whenever the cache changes.
    pub changed: Notify,
    pub reads: DefaultDirectRateLimiter,
    /// The sessions whose claims are being made.
    pub flights: Mutex<HashMap<Owner, Flight>>,
    /// Wakes the keeper ahead of its next round.
    pub urgent: Notify,
}

impl Ledger {
    pub fn new(tenant: &Arc<Tenant>, sessions: &Sessions) -> Arc<Self> {
        Arc::new(Self {
            tenant: ArcSwap::new(tenant.clone()),
            namespace: tenant.namespace.clone(),
            backend: sessions.backend.clone(),
            replica: sessions.replica.clone(),
            observer: sessions.observer.clone(),
            cache: RwLock::new(Cache::new(tenant.name.clone())),
            changed: Notify::new(),
            reads: RateLimiter::direct(Quota::per_second(READS_PER_SECOND)),
            flights: Mutex::default(),
            urgent: Notify::new(),
        })
    }

    pub fn start(self: &Arc<Self>) -> Tasks {
        let (backend, tenant, ledger) = (self.backend.clone(), self.tenant(), Arc::downgrade(self));
        let report = move |change| {
            if let Some(ledger) = ledger.upgrade() {
                ledger.update(|cache| cache.apply(change));
            }
        };
        let mut tasks = Tasks::new();
        tasks.spawn(async move { backend.watch(&tenant, Arc::new(report)).await });
        tasks.spawn(self.clone().keep());
        tasks
    }

    pub fn tenant(&self) -> Arc<Tenant> {
        self.tenant.load_full()
    }

    pub fn session(&self, owner: &Owner) -> Option<Arc<Entry>> {
        self.cache.read().by_owner.get(owner).cloned()
    }

    pub fn learn(&self, claim: Claim) -> Option<Arc<Entry>> {
        self.update(|cache| cache.learn(claim))
    }

    fn update<T>(&self, change: impl FnOnce(&mut Cache) -> T) -> T {
        let mut cache = self.cache.write();
        let result = change(&mut cache);
        let (arrivals, departures) = (std::mem::take(&mut cache.arrivals), std::mem::take(&mut cache.departures));
        drop(cache);
        // However the news came, for the answer to a create can be lost.
        for Arrival { claim, is_new } in arrivals.iter().filter(|arrival| arrival.claim.is_made_by(&self.replica)) {
            self.announce(claim, if *is_new { Milestone::Opened } else { Milestone::Found });
        }
        for Departure { entry, gone } in departures {
            let reason = Reason::of_departure(&entry, Timestamp::now());
            self.close(&entry, if gone { Standing::Gone(reason) } else { Standing::Ending(reason) });
        }
        self.changed.notify_waiters();
        result
    }

    pub fn announce(&self, claim: &Arc<Claim>, milestone: Milestone) {
        (self.observer)(&self.tenant.load().name, claim, milestone);
    }

    /// Waits at most `patience` for the cache to give an answer.
    pub async fn await_cache<T>(&self, patience: Duration, answer: impl Fn(&Cache) -> Option<T>) -> Option<T> {
        let answered = async {
            loop {
                let changed = self.changed.notified();
                if let Some(found) = answer(&self.cache.read()) {
                    return found;
                }
                changed.await;
            }
        };
        tokio::time::timeout(patience, answered).await.ok()
    }
}
