//! Where a request would run, and whether its caller may go there.

use std::sync::Arc;

use jiff::Timestamp;
use sandgate_model::{SandboxName, Scope, ScopeSource, SessionId};

use super::{Claim, Key, Owner, cache::Cache, entry::Entry, ledger::Ledger};
use crate::{auth::Caller, refusal::Refusal};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// `X-Session-ID`: the gateway makes the claim.
    Session(SessionId),
    /// `X-Sandbox-ID`: an SDK has made it.
    Sandbox(SandboxName),
}

pub struct Place {
    pub(super) ledger: Arc<Ledger>,
    pub(super) scope: Arc<Scope>,
    pub(super) found: Found,
    /// Kept so that a request reads the clock once.
    pub(super) time: Timestamp,
}

pub(super) enum Found {
    /// A session with no live claim.
    Nothing(Owner),
    Claim {
        entry: Arc<Entry>,
        claim: Arc<Claim>,
        /// The caller named the sandbox, and so wants no other.
        by_name: bool,
    },
}

impl Place {
    /// The sandbox's scope, with any keys that only the caller has.
    pub fn scope(&self) -> &Arc<Scope> {
        &self.scope
    }

    pub fn session(&self) -> Option<&str> {
        match &self.found {
            Found::Nothing(owner) => Some(owner.session.as_str()),
            Found::Claim { claim, .. } => claim.session(),
        }
    }

    pub fn sandbox(&self) -> Option<&SandboxName> {
        match &self.found {
            Found::Nothing(_) => None,
            Found::Claim { claim, .. } => claim.sandbox.as_ref(),
        }
    }

    /// When the request arrived.
    pub fn time(&self) -> Timestamp {
        self.time
    }

    pub fn needs_claim(&self) -> bool {
        matches!(self.found, Found::Nothing(_))
    }

    // The slow paths are boxed, so that they do not swell the future of every request.
    pub(super) async fn find(ledger: Arc<Ledger>, caller: &Caller, target: &Target) -> Result<Self, Refusal> {
        let time = Timestamp::now();
        let found = match target {
            Target::Session(session) => {
                let owner = Owner::new(caller, session);
                let mut entry = ledger.session(&owner);
                if entry.is_none() {
                    Box::pin(ledger.await_listing()).await?;
                    entry = ledger.session(&owner);
                }
                match entry.and_then(|entry| Some((entry.live(time)?, entry))) {
                    Some((claim, entry)) => Found::Claim { entry, claim, by_name: false },
                    None => Found::Nothing(owner),
                }
            }
            Target::Sandbox(sandbox) => {
                // Another subject's session takes the same path as an unknown name, so that timing tells nothing.
                let is_open_to_caller = |entry: &&Arc<Entry>| entry.claim().owner().is_none_or(|it| it.is(caller));
                let cached = |cache: &Cache| cache.by_sandbox.get(sandbox).filter(is_open_to_caller).cloned();
                let mut entry = cached(&ledger.cache.read());
                if entry.is_none() {
                    entry = Box::pin(ledger.seek(Key::Sandbox(sandbox), cached)).await?;
                }
                let entry = entry.ok_or_else(no_such_sandbox)?;
                Found::Claim { claim: entry.claim(), entry, by_name: true }
            }
        };
        let scope = match &found {
            Found::Nothing(_) => caller.scope.clone(),
            Found::Claim { claim, .. } => effective_scope(claim, caller)?,
        };
        Ok(Self { ledger, scope, found, time })
    }
}

pub(super) fn no_such_sandbox() -> Refusal {
    Refusal::NotFound("you have no sandbox of that name".into())
}

/// Refuses a caller whose scope contradicts the claim's.
pub(super) fn effective_scope(claim: &Claim, caller: &Caller) -> Result<Arc<Scope>, Refusal> {
    let contradicted =
        caller.scope.iter().find(|(key, value, _)| claim.scope.get(*key).is_some_and(|fixed| fixed != value));
    if let Some((key, ..)) = contradicted {
        return Err(Refusal::Forbidden(format!("your scope contradicts the sandbox's, which has another {key}")));
    }
    let mut scope = caller.scope.clone();
    for (key, value) in claim.scope.iter().filter(|(key, _)| caller.scope.get(key).is_none()) {
        let may_assert = caller.tenant.scope.headers.contains(key);
        let source = if may_assert { ScopeSource::TrustedSandbox } else { ScopeSource::Sandbox };
        Arc::make_mut(&mut scope).insert(key.clone(), value.clone(), source);
    }
    Ok(scope)
}
