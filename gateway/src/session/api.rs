//! `/v1/sessions`. A caller sees only the sessions of its own subject.

use std::sync::Arc;

use http::StatusCode;
use jiff::Timestamp;
use sandgate_model::{SandboxName, ScopeValues, SessionId};
use serde::Serialize;
use serde_json::json;

use super::{
    Claim, Key, Origin, Owner, Sessions, State,
    cache::Cache,
    ending::Reason,
    entry::{Entry, Standing},
    ledger::Ledger,
    place::effective_scope,
};
use crate::{
    auth::Caller,
    http::response::{
        Response, {self},
    },
    refusal::Refusal,
};

#[derive(Serialize)]
struct View<'a> {
    id: &'a SessionId,
    state: &'static str,
    reason: Option<&'a str>,
    claim: &'a str,
    uid: &'a str,
    sandbox: Option<&'a SandboxName>,
    scope: &'a ScopeValues,
    ttl_seconds: u32,
    created_at: Timestamp,
    expires_at: Option<Timestamp>,
    ends_by: Timestamp,
}

impl<'a> View<'a> {
    fn of(ledger: &Ledger, claim: &'a Claim) -> Option<Self> {
        let Origin::Gateway { owner, ttl_seconds, .. } = &claim.origin else { return None };
        let (state, reason) = match &claim.state {
            State::Pending(reason) => ("pending", Some(&**reason)),
            State::Ready { .. } => ("ready", None),
            State::Suspended => ("suspended", None),
            State::Failed(reason) | State::Failing(reason) => ("failed", Some(&**reason)),
            State::Expired | State::Terminating => return None,
        };
        Some(Self {
            id: &owner.session,
            state,
            reason,
            claim: &claim.name,
            uid: &claim.uid,
            sandbox: claim.sandbox.as_ref(),
            scope: &claim.scope,
            ttl_seconds: *ttl_seconds,
            created_at: claim.created,
            expires_at: claim.expires,
            ends_by: ledger.end_of_life(claim),
        })
    }
}

/// The caller's live sessions by id, less those whose scope it contradicts.
pub async fn list(sessions: &Sessions, caller: &Caller) -> Result<Response, Refusal> {
    let ledger = sessions.ledger(caller)?;
    ledger.await_listing().await?;
    let own = |(owner, claim): (&Owner, Arc<Claim>)| owner.is(caller).then_some(claim);
    let claims: Vec<_> = ledger.cache.read().live_sessions(Timestamp::now()).filter_map(own).collect();
    let visible = claims.iter().filter(|claim| effective_scope(claim, caller).is_ok());
    let mut views: Vec<_> = visible.filter_map(|claim| View::of(&ledger, claim)).collect();
    views.sort_unstable_by_key(|view| view.id);
    Ok(response::json(StatusCode::OK, &json!({ "sessions": views })))
}

/// Looking at a session is no use of it, so its TTL does not slide.
pub async fn inspect(sessions: &Sessions, caller: &Caller, session: &SessionId) -> Result<Response, Refusal> {
    let ledger = sessions.ledger(caller)?;
    let missing = || Refusal::NotFound("you have no live session of that id".into());
    let entry = find(&ledger, &Owner::new(caller, session)).await?.ok_or_else(missing)?;
    let claim = entry.live(Timestamp::now()).ok_or_else(missing)?;
    effective_scope(&claim, caller)?;
    Ok(response::json(StatusCode::OK, &View::of(&ledger, &claim).ok_or_else(missing)?))
}

/// Ends the claim that the session has when the request arrives, and no later one. Having none is no error.
pub async fn end(sessions: &Sessions, caller: &Caller, session: &SessionId) -> Result<Response, Refusal> {
    let ledger = sessions.ledger(caller)?;
    let owner = Owner::new(caller, session);
    let entry = match ledger.session(&owner).filter(is_open) {
        // Another replica may have given the session a new claim, of which the watch has not told yet.
        Some(cached) => {
            effective_scope(&cached.claim(), caller)?;
            ledger.refresh(&cached).await?;
            ledger.session(&owner).filter(is_open)
        }
        None => find(&ledger, &owner).await?,
    };
    if let Some(entry) = entry {
        let claim = entry.claim();
        effective_scope(&claim, caller)?;
        ledger.end(&entry, &claim, Reason::Deleted).await?;
    }
    let mut response = Response::new(response::full(""));
    *response.status_mut() = StatusCode::NO_CONTENT;
    Ok(response)
}

async fn find(ledger: &Ledger, owner: &Owner) -> Result<Option<Arc<Entry>>, Refusal> {
    let name = owner.claim_name(&ledger.tenant().name);
    ledger.seek(Key::Name(&name), |cache: &Cache| cache.by_owner.get(owner).cloned().filter(is_open)).await
}

fn is_open(entry: &Arc<Entry>) -> bool {
    entry.standing() == Standing::Open
}
