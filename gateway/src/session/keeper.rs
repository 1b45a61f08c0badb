//! The background work for a tenant's sessions: sliding the TTL of those in use, and deleting those that expired.

use std::{sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
use tokio::task::JoinSet;

use super::{
    BackendError, Claim, Origin,
    ending::Reason,
    entry::{Entry, Standing},
    ledger::Ledger,
};
use crate::refusal::Refusal;

/// Expiry is kept in whole seconds, so two rounds a second renew even a TTL of one second in time.
const ROUND: Duration = Duration::from_millis(500);
/// The least time between rounds, however many requests ask for one.
const REST: Duration = Duration::from_millis(50);
/// A cluster's controller deletes an expired claim. It is given this long before the gateway does.
const CONTROLLERS_TURN: SignedDuration = SignedDuration::from_secs(2);
/// Writes in flight for a tenant. At 10 ms each, they renew 10,000 sessions that fall due together in 13 seconds.
pub(super) const WRITES: usize = 8;
/// A failed write keeps its slot this long, which bounds the retries while the API server is in trouble.
const RETRY: Duration = Duration::from_secs(1);

enum Chore {
    Extend(Timestamp),
    Delete,
}

/// `seconds` after `from`, rounded up to the whole second that Kubernetes stores.
pub(super) fn expiry(from: Timestamp, seconds: u32) -> Timestamp {
    let second = from.as_second() + i64::from(from.subsec_nanosecond() > 0) + i64::from(seconds);
    Timestamp::from_second(second).unwrap_or(Timestamp::MAX)
}

/// A claim is written with a tenth more than its TTL, and again when use has outrun that. Its expiry is thus a whole TTL
/// after its last use whatever becomes of this replica, at ten writes a TTL for a session in constant use.
pub(super) fn with_margin(ttl_seconds: u32) -> u32 {
    ttl_seconds.saturating_add(ttl_seconds.div_ceil(10))
}

impl Ledger {
    pub async fn keep(self: Arc<Self>) {
        let mut writes = JoinSet::new();
        loop {
            let mut due = self.due().into_iter().filter(|entry| !entry.upkeep.lock().writing);
            let mut round = std::pin::pin!(async {
                tokio::time::sleep(REST).await;
                let _ = tokio::time::timeout(ROUND - REST, self.urgent.notified()).await;
            });
            loop {
                for entry in due.by_ref().take(WRITES - writes.len()) {
                    writes.spawn(self.clone().tend(Writing::start(entry)));
                }
                tokio::select! {
                    () = &mut round => break,
                    Some(_) = writes.join_next() => {}
                }
            }
        }
    }

    /// Waits until the keeper has nothing to write.
    pub async fn settle(&self) {
        while !self.due().is_empty() {
            self.urgent.notify_one();
            tokio::time::sleep(REST).await;
        }
    }

    /// Called for each request, since the next round may come too late for a session that has idled until now.
    pub fn hurry_if_about_to_expire(&self, claim: &Claim, now: Timestamp) {
        if claim.owner().is_some() && claim.expires.is_some_and(|expires| expires.as_second() - now.as_second() <= 2) {
            self.urgent.notify_one();
        }
    }

    /// Notes which sessions are in use, and returns those that need a write, the most pressing first.
    fn due(&self) -> Vec<Arc<Entry>> {
        let now = Timestamp::now();
        let entries: Vec<_> = self.cache.read().by_owner.values().cloned().collect();
        let mut due = Vec::new();
        for entry in entries {
            if entry.take_used() {
                entry.upkeep.lock().last_used = Some(now);
            }
            let claim = entry.claim();
            if let Some(chore) = self.chore(&entry, &claim, now) {
                due.push(((matches!(chore, Chore::Delete), claim.expires), entry));
            }
        }
        due.sort_unstable_by_key(|(rank, _)| *rank);
        due.into_iter().map(|(_, entry)| entry).collect()
    }

    fn chore(&self, entry: &Entry, claim: &Claim, now: Timestamp) -> Option<Chore> {
        let Origin::Gateway { ttl_seconds, .. } = claim.origin else { return None };
        let expires = claim.expires.filter(|_| entry.standing() == Standing::Open)?;
        if now.duration_since(expires) > CONTROLLERS_TURN {
            return Some(Chore::Delete);
        }
        let last_used = entry.upkeep.lock().last_used.filter(|_| !claim.has_expired(now) && !claim.is_broken())?;
        let after = |seconds| expiry(last_used, seconds).min(self.end_of_life(claim));
        (after(ttl_seconds) > expires).then(|| Chore::Extend(after(with_margin(ttl_seconds))))
    }

    pub fn end_of_life(&self, claim: &Claim) -> Timestamp {
        expiry(claim.created, self.tenant.load().max_lifetime_seconds)
    }

    async fn tend(self: Arc<Self>, writing: Writing) {
        let (entry, claim) = (&writing.0, writing.0.claim());
        let written = match self.chore(entry, &claim, Timestamp::now()) {
            Some(Chore::Extend(until)) => self.extend(entry, &claim, until).await,
            Some(Chore::Delete) => self.retire(entry, &claim, Reason::Expired).await.map(drop),
            None => Ok(()),
        };
        if let Err(error) = written {
            // In an outage the watch has said so already.
            if self.require_current().is_ok() {
                tracing::warn!("cannot renew or expire claim {}/{}: {error}", self.namespace, claim.name);
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    async fn extend(&self, entry: &Arc<Entry>, claim: &Claim, until: Timestamp) -> Result<(), Refusal> {
        match self.backend.extend(&self.tenant(), claim, until).await {
            Ok(version) => {
                self.learn(Claim { version, expires: Some(until), ..claim.clone() });
                Ok(())
            }
            // Most often another replica has renewed it, and then the next round finds nothing to do.
            Err(BackendError::Conflict) => self.refresh(entry).await,
            Err(error) => Err(error.into()),
        }
    }
}

/// Keeps an entry out of the keeper's rounds for as long as it lives.
struct Writing(Arc<Entry>);

impl Writing {
    fn start(entry: Arc<Entry>) -> Self {
        entry.upkeep.lock().writing = true;
        Self(entry)
    }
}

impl Drop for Writing {
    fn drop(&mut self) {
        self.0.upkeep.lock().writing = false;
    }
}
