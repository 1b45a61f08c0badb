//! A claim on a sandbox, cut down to what the gateway uses.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use jiff::Timestamp;
use sandgate_model::{SandboxName, ScopeValues, SessionId, TenantName};
use sha2::{Digest, Sha256};

use crate::auth::Caller;

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    /// Names come back; `uid` never does.
    pub name: Arc<str>,
    pub uid: Arc<str>,
    /// Grows with each change to any of the tenant's claims, from 1.
    pub version: u64,
    pub origin: Origin,
    pub scope: Arc<ScopeValues>,
    pub created: Timestamp,
    pub expires: Option<Timestamp>,
    /// Always set when `state` is `Ready`.
    pub sandbox: Option<SandboxName>,
    pub state: State,
}

/// Who made a claim.
#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    /// A replica of the gateway, for a session.
    Gateway { owner: Owner, ttl_seconds: u32, replica: Arc<str> },
    /// An SDK, which may have labelled it with a session of its own.
    Client { session: Option<Arc<str>> },
}

/// The texts are the controller's reason and message.
#[derive(Clone, Debug, PartialEq)]
pub enum State {
    Pending(Arc<str>),
    /// `pod_ip` is set only for a sandbox that cannot be reached by name.
    Ready {
        pod_ip: Option<IpAddr>,
    },
    Suspended,
    /// It will never be ready.
    Failed(Arc<str>),
    /// It has failed if this lasts. A controller whose cache is behind says the same for a moment.
    Failing(Arc<str>),
    Expired,
    Terminating,
}

/// A session's identity within its tenant.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Owner {
    pub issuer: Arc<str>,
    pub subject: Arc<str>,
    pub session: SessionId,
}

/// A session's claim as it is asked for.
#[derive(Clone, Debug)]
pub struct NewClaim {
    /// A DNS label, so it can name the sandbox too.
    pub name: Arc<str>,
    pub owner: Owner,
    pub ttl_seconds: u32,
    /// Who owes the record of the opening.
    pub replica: Arc<str>,
    pub scope: Arc<ScopeValues>,
    pub labels: Labels,
    pub expires: Timestamp,
}

impl NewClaim {
    pub fn origin(&self) -> Origin {
        Origin::Gateway { owner: self.owner.clone(), ttl_seconds: self.ttl_seconds, replica: self.replica.clone() }
    }
}

impl Owner {
    pub(super) fn new(caller: &Caller, session: &SessionId) -> Self {
        Self {
            issuer: caller.principal.issuer.clone(),
            subject: caller.principal.subject.clone(),
            session: session.clone(),
        }
    }

    pub(super) fn is(&self, caller: &Caller) -> bool {
        self.issuer == caller.principal.issuer && self.subject == caller.principal.subject
    }

    /// The same on every replica, so racing ones meet at one object. A change here orphans every live session.
    pub(super) fn claim_name(&self, tenant: &TenantName) -> Arc<str> {
        let mut hash = Sha256::new();
        for part in [tenant.as_str(), &self.issuer, &self.subject, self.session.as_str()] {
            hash.update((part.len() as u64).to_be_bytes());
            hash.update(part);
        }
        format!("sg-{}", hex::encode(&hash.finalize()[..16])).into()
    }
}

impl Claim {
    pub(super) fn owner(&self) -> Option<&Owner> {
        match &self.origin {
            Origin::Gateway { owner, .. } => Some(owner),
            Origin::Client { .. } => None,
        }
    }

    pub(super) fn session(&self) -> Option<&str> {
        match &self.origin {
            Origin::Gateway { owner, .. } => Some(owner.session.as_str()),
            Origin::Client { session } => session.as_deref(),
        }
    }

    pub(super) fn is_made_by(&self, name: &str) -> bool {
        matches!(&self.origin, Origin::Gateway { replica, .. } if **replica == *name)
    }

    pub(super) fn is_broken(&self) -> bool {
        matches!(self.state, State::Failed(_) | State::Failing(_))
    }

    pub(super) fn has_expired(&self, now: Timestamp) -> bool {
        self.state == State::Expired || self.expires.is_some_and(|expires| expires <= now)
    }
}
