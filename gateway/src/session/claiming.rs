//! Getting a session its claim.

use std::{sync::Arc, time::Duration};

use futures_util::future::{BoxFuture, FutureExt, Shared};
use jiff::Timestamp;
use sandgate_model::ScopeValues;

use super::{
    BackendError, Key, Labels, Milestone, NewClaim, Owner,
    ending::Reason,
    entry::{Entry, Standing},
    keeper::{expiry, with_margin},
    ledger::Ledger,
};
use crate::refusal::Refusal;

/// The pause after losing a race, so that a run of lost races cannot spin.
const RACE_PAUSE: Duration = Duration::from_millis(50);

/// What a claim is given if one has to be made. A live session keeps what it has.
#[derive(Clone, Debug, Default)]
pub struct Opening {
    pub labels: Labels,
    /// By default, the tenant's.
    pub ttl_seconds: Option<u32>,
}

/// The one attempt that all of a session's waiting requests share.
pub(super) type Flight = Shared<BoxFuture<'static, Result<Arc<Entry>, Refusal>>>;

impl Ledger {
    /// The session's live claim, made if need be. The work is a task of its own, so it outlasts any caller.
    pub fn claim(self: &Arc<Self>, owner: Owner, scope: Arc<ScopeValues>, opening: Opening) -> Result<Flight, Refusal> {
        if opening.ttl_seconds == Some(0) {
            return Err(Refusal::BadRequest("a session's TTL must be at least 1 second".into()));
        }
        let mut flights = self.flights.lock();
        if let Some(flight) = flights.get(&owner) {
            return Ok(flight.clone());
        }
        self.check_room(&owner, flights.keys())?;
        let (ledger, key) = (self.clone(), owner.clone());
        let task = tokio::spawn(async move {
            let result = ledger.acquire(&owner, scope, opening).await;
            ledger.flights.lock().remove(&owner);
            result
        });
        let stopped = |_| Err(Refusal::Unavailable("the gateway is stopping".into()));
        let flight = task.map(move |joined| joined.unwrap_or_else(stopped)).boxed().shared();
        flights.insert(key, flight.clone());
        Ok(flight)
    }

    fn check_room<'a>(
        &self,
        owner: &Owner,
        in_flight: impl ExactSizeIterator<Item = &'a Owner>,
    ) -> Result<(), Refusal> {
        let limit = self.tenant.load().limits.sessions as usize;
        let (cache, now) = (self.cache.read(), Timestamp::now());
        let is_live = |owner: &Owner| cache.by_owner.get(owner).is_some_and(|entry| entry.live(now).is_some());
        let room = cache.by_owner.len() + in_flight.len() < limit
            || is_live(owner)
            || cache.live_sessions(now).count() + in_flight.filter(|owner| !is_live(owner)).count() < limit;
        if room {
            return Ok(());
        }
        let advice = "end one with DELETE /v1/sessions/{id}, or wait for one to expire";
        Err(Refusal::OverQuota(format!("the tenant has reached limits.sessions ({limit} live sessions); {advice}")))
    }

    async fn acquire(&self, owner: &Owner, scope: Arc<ScopeValues>, opening: Opening) -> Result<Arc<Entry>, Refusal> {
        let tenant = self.tenant();
        let ttl_seconds = opening.ttl_seconds.unwrap_or(tenant.ttl_seconds).min(tenant.max_lifetime_seconds);
        let name = owner.claim_name(&tenant.name);
        let (labels, replica, expires) = (opening.labels, self.replica.clone(), Timestamp::now());
        let mut new = NewClaim { name, owner: owner.clone(), ttl_seconds, replica, scope, labels, expires };
        let attempts = async {
            loop {
                if let Some(entry) = self.make_way(owner).await? {
                    return Ok(entry);
                }
                new.expires = expiry(Timestamp::now(), with_margin(ttl_seconds).min(tenant.max_lifetime_seconds));
                if let Some(entry) = self.create(&new).await? {
                    return Ok(entry);
                }
                tokio::time::sleep(RACE_PAUSE).await;
            }
        };
        let seconds = tenant.ready_seconds;
        tokio::time::timeout(Duration::from_secs(seconds.into()), attempts).await.unwrap_or_else(|_| {
            Err(Refusal::Unavailable(if self.session(owner).is_some() {
                format!("the session's last sandbox is still shutting down after {seconds} seconds")
            } else {
                format!("the session's claim could not be made in {seconds} seconds")
            }))
        })
    }

    /// Returns the session's claim if it is live, and otherwise waits until its name is free.
    async fn make_way(&self, owner: &Owner) -> Result<Option<Arc<Entry>>, Refusal> {
        while let Some(entry) = self.session(owner) {
            match entry.standing() {
                Standing::Gone(_) => break,
                Standing::Ending(_) => {
                    self.await_entry(&entry, || matches!(entry.standing(), Standing::Gone(_)).then_some(())).await?;
                }
                Standing::Open => {
                    let claim = entry.claim();
                    if !claim.has_expired(Timestamp::now()) {
                        return Ok(Some(entry));
                    }
                    if !self.retire(&entry, &claim, Reason::Expired).await? {
                        tokio::time::sleep(RACE_PAUSE).await;
                    }
                }
            }
        }
        Ok(None)
    }

    /// `None` if a claim that is no longer live was in the way.
    async fn create(&self, new: &NewClaim) -> Result<Option<Arc<Entry>>, Refusal> {
        let error = match self.backend.create(&self.tenant(), new).await {
            Ok(claim) => {
                return self.learn(claim.clone()).map(Some).ok_or_else(|| {
                    // It has gone already, perhaps between two listings.
                    self.announce(&claim.into(), Milestone::Found);
                    Reason::Removed.refusal()
                });
            }
            Err(error) => error,
        };
        // Whatever the error, the claim may exist: a full quota hides a conflict, and a timeout hides a success.
        let found = self.read(Key::Name(&new.name)).await;
        let entry = match (found, &error) {
            (Ok(Some(entry)), _) => entry,
            (found, BackendError::Conflict) => return found,
            _ => return Err(error.into()),
        };
        if entry.claim().owner() != Some(&new.owner) {
            let name = &new.name;
            return Err(Refusal::Conflict(format!("the claim {name} is not this session's; use another session id")));
        }
        Ok(entry.live(Timestamp::now()).is_some().then_some(entry))
    }
}
