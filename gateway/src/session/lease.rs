//! The right to send requests to a ready sandbox.

use std::{net::IpAddr, sync::Arc, time::Duration};

use jiff::Timestamp;
use sandgate_model::{Namespace, SandboxName, Scope};
use tokio::time::{Instant, timeout};

use super::{
    Claim, Opening, Place, State,
    cache::Health,
    ending::Reason,
    entry::{Entry, Hold, Standing},
    finding::LONG_LAG,
    ledger::Ledger,
    place::{Found, effective_scope, no_such_sandbox},
};
use crate::{auth::Caller, refusal::Refusal};

/// How long a claim may be `Failing` before it counts as failed. A controller's cache lags by milliseconds.
const DOUBT: Duration = Duration::from_secs(3);

/// What the router needs to find a sandbox.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    pub sandbox: SandboxName,
    pub namespace: Namespace,
    pub claim_uid: Arc<str>,
    /// Only for a sandbox with no Service.
    pub pod_ip: Option<IpAddr>,
}

/// A session's TTL slides for as long as one of these is held.
pub struct Lease {
    route: Route,
    _hold: Hold,
}

impl Lease {
    pub fn route(&self) -> &Route {
        &self.route
    }

    pub(super) async fn take(caller: &Caller, place: Place, opening: Opening) -> Result<Self, Refusal> {
        let Place { ledger, scope, found, time } = place;
        let (entry, named, waited) = match found {
            Found::Claim { entry, claim, by_name } => (entry, by_name.then_some(claim), Duration::ZERO),
            Found::Nothing(owner) => {
                let started = Instant::now();
                let entry = ledger.claim(owner, scope.values().into(), opening)?.await?;
                check_decided_scope(&entry.claim(), caller, &scope)?;
                (entry, None, started.elapsed())
            }
        };
        let hold = entry.hold();
        let route = match ledger.route(&hold.0, time) {
            Some(route) => route,
            None => Box::pin(ledger.await_route(&hold.0, named.is_some(), waited)).await?,
        };
        if named.is_some_and(|claim| claim.sandbox.as_ref() != Some(&route.sandbox)) {
            return Err(no_such_sandbox());
        }
        Ok(Self { route, _hold: hold })
    }
}

/// A racing request may have made the claim, with another scope than the one that policies were shown.
fn check_decided_scope(claim: &Claim, caller: &Caller, decided: &Scope) -> Result<(), Refusal> {
    if *effective_scope(claim, caller)? == *decided {
        return Ok(());
    }
    Err(Refusal::Unavailable("another request has just opened this session with more scope; try again".into()))
}

impl Ledger {
    /// The route, if a request may take it now.
    fn route(&self, entry: &Entry, now: Timestamp) -> Option<Route> {
        let claim = entry.live(now)?;
        let State::Ready { pod_ip } = claim.state else { return None };
        // A pod IP can pass to another tenant, and no router checks whose it is.
        if pod_ip.is_some() && self.cache.read().health != Health::Current {
            return None;
        }
        self.hurry_if_about_to_expire(&claim, now);
        let (namespace, claim_uid) = (self.namespace.clone(), claim.uid.clone());
        Some(Route { sandbox: claim.sandbox.clone()?, namespace, claim_uid, pod_ip })
    }

    async fn await_route(
        self: &Arc<Self>,
        entry: &Arc<Entry>,
        by_name: bool,
        waited: Duration,
    ) -> Result<Route, Refusal> {
        // It ended while policies decided, so nothing is lost yet, and a second try gets a new sandbox.
        if !by_name && entry.live(Timestamp::now()).is_none() && !entry.claim().is_broken() {
            return Err(Refusal::Unavailable("the session has just ended; try again for a new sandbox".into()));
        }
        let seconds = self.tenant.load().ready_seconds;
        let patience = Duration::from_secs(seconds.into()).saturating_sub(waited);
        timeout(patience, self.follow(entry)).await.unwrap_or_else(|_| {
            let reason = match &entry.claim().state {
                State::Pending(reason) => format!(" ({reason})"),
                _ => String::new(),
            };
            Err(Refusal::Unavailable(format!("the sandbox is not ready after {seconds} seconds{reason}")))
        })
    }

    async fn follow(self: &Arc<Self>, entry: &Arc<Entry>) -> Result<Route, Refusal> {
        loop {
            if let Some(route) = self.route(entry, Timestamp::now()) {
                return Ok(route);
            }
            let claim = entry.claim();
            match (&claim.state, entry.standing()) {
                (State::Failing(reason), Standing::Open) => {
                    let settled = || !entry.claim().is_broken() || entry.standing() != Standing::Open;
                    match timeout(DOUBT, self.await_entry(entry, || settled().then_some(()))).await {
                        Ok(settled) => settled?,
                        Err(_) => return Err(self.fail(entry, &claim, reason).await),
                    }
                }
                (State::Failed(reason) | State::Failing(reason), _) => {
                    return Err(self.fail(entry, &claim, reason).await);
                }
                (_, Standing::Ending(reason) | Standing::Gone(reason)) => return Err(reason.refusal()),
                _ if claim.has_expired(Timestamp::now()) => return Err(Reason::Expired.refusal()),
                (State::Suspended, _) => return Err(Refusal::Unavailable("the sandbox is suspended".into())),
                (State::Ready { pod_ip: Some(_) }, _) => {
                    // Renewing an expired watch takes a moment.
                    self.await_cache(LONG_LAG, |cache| (cache.health == Health::Current).then_some(())).await;
                    self.require_current()?;
                }
                _ => {
                    let moved = || !Arc::ptr_eq(&entry.claim(), &claim) || entry.live(Timestamp::now()).is_none();
                    self.await_entry(entry, || moved().then_some(())).await?;
                }
            }
        }
    }
}
