//! What the rest of the gateway hands to the log. The log masks credentials itself.

use std::{net::IpAddr, time::Duration};

use sandgate_model::{Context, Decision, Operation, Principal, ScopeValues};

use crate::{auth::Caller, refusal::Refusal};

/// What was asked, and what the policies said.
pub struct DecisionEntry<'a> {
    pub request: &'a str,
    pub trace: Option<&'a str>,
    pub principal: &'a Principal,
    /// What the policies saw.
    pub context: &'a Context<'a>,
    pub sandbox: Option<&'a str>,
    pub operation: &'a Operation,
    pub decision: &'a Decision,
}

/// How a request with a recorded decision ended.
#[derive(Default)]
pub struct Outcome<'a> {
    pub request: &'a str,
    pub tenant: &'a str,
    pub session: Option<&'a str>,
    pub sandbox: Option<&'a str>,
    pub claim_uid: Option<&'a str>,
    /// None when the caller left before there was one.
    pub status: Option<u16>,
    pub exit_code: Option<i64>,
    pub error: Option<&'a str>,
    /// An upload's size and SHA-256.
    pub upload: Option<(u64, [u8; 32])>,
    pub timings: Timings,
    pub caller_left: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Timings {
    pub total: Duration,
    pub decide: Duration,
    pub open: Duration,
    pub upstream: Duration,
}

pub enum Event<'a> {
    /// Counted instead of listed under a flood.
    AuthFailed {
        request: &'a str,
        peer: Option<IpAddr>,
        reason: &'a str,
    },
    /// A known caller's request that ended with no decision. Counted instead of listed under a flood.
    Refused {
        request: &'a str,
        caller: &'a Caller,
        session: Option<&'a str>,
        sandbox: Option<&'a str>,
        refusal: &'a Refusal,
    },
    SessionOpened(Session<'a>),
    SessionEnded {
        session: Session<'a>,
        reason: &'a str,
    },
    PolicyChanged(PolicyChange<'a>),
    /// The configuration was loaded or, with `error`, refused. `digest` is the SHA-256 of its file, in hex.
    Config {
        digest: Option<&'a str>,
        error: Option<&'a str>,
    },
}

pub struct Session<'a> {
    pub tenant: &'a str,
    pub issuer: Option<&'a str>,
    pub subject: Option<&'a str>,
    pub session: &'a str,
    pub sandbox: Option<&'a str>,
    pub scope: &'a ScopeValues,
    pub claim: &'a str,
    pub claim_uid: &'a str,
}

#[derive(Default)]
pub struct PolicyChange<'a> {
    /// None for the platform's chain.
    pub tenant: Option<&'a str>,
    /// Who asked, for a change through the API.
    pub subject: Option<&'a str>,
    pub policy: &'a str,
    /// What happened, in a word: `pushed`, `deleted`, `loaded`, `removed`, `refused`.
    pub change: &'a str,
    pub mode: Option<&'a str>,
    /// The digests of the module and its settings.
    pub module: Option<&'a str>,
    pub settings: Option<&'a str>,
    pub error: Option<&'a str>,
}
