//! What is known of a request when it ends. Every label comes from here, and none from a caller's text.

use std::time::Duration;

use http::StatusCode;
use sandgate_model::TenantName;

use super::Trace;
use crate::refusal::Refusal;

pub struct Observation<'a> {
    /// None until the caller is authenticated.
    pub tenant: Option<&'a TenantName>,
    pub action: Action,
    /// Why it failed, also when the caller got that as an exit code under a 200.
    pub refusal: Option<&'a Refusal>,
    /// The status that the caller got.
    pub status: StatusCode,
    pub timings: Timings,
    pub request_id: &'a str,
    pub trace: &'a Trace,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    Execute,
    Upload,
    Download,
    List,
    Exists,
    /// A route that the tenant lists.
    Http,
    Sessions,
    Policies,
    Audit,
}

/// A stage that the request did not reach is `None`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timings {
    pub total: Duration,
    pub decide: Option<Duration>,
    pub open: Option<Duration>,
    pub upstream: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Objection {
    /// An enforced policy said no.
    Denied,
    /// A monitored policy would have said no.
    Monitored,
    /// The policy trapped or ran past a limit, in either mode.
    Failed,
}

impl Observation<'_> {
    pub(super) fn outcome(&self) -> &'static str {
        let Some(refusal) = self.refusal else { return "ok" };
        match refusal {
            Refusal::Denied(_) => "denied",
            Refusal::Unauthenticated(_) => "unauthenticated",
            Refusal::Forbidden(_) => "forbidden",
            Refusal::BadRequest(_) | Refusal::MethodNotAllowed(_) | Refusal::Conflict(_) | Refusal::TooLarge(_) => {
                "bad_request"
            }
            Refusal::NotFound(_) => "not_found",
            Refusal::Gone(_) => "gone",
            Refusal::OverQuota(_) => "over_quota",
            Refusal::Unavailable(_) => "unavailable",
            Refusal::UpstreamFailed(_) => "upstream_failed",
            Refusal::UpstreamTimeout(_) => "upstream_timeout",
        }
    }
}

impl Action {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Execute => "execute",
            Self::Upload => "upload",
            Self::Download => "download",
            Self::List => "list",
            Self::Exists => "exists",
            Self::Http => "http",
            Self::Sessions => "sessions",
            Self::Policies => "policies",
            Self::Audit => "audit",
        }
    }
}

impl Timings {
    pub(super) const STAGES: [&str; 4] = ["total", "decide", "open", "upstream"];

    /// In the order of `STAGES`.
    pub(super) fn stages(&self) -> [Option<Duration>; 4] {
        [Some(self.total), self.decide, self.open, self.upstream]
    }
}

impl Objection {
    pub(super) const ALL: [Self; 3] = [Self::Denied, Self::Monitored, Self::Failed];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Denied => "denied",
            Self::Monitored => "monitored",
            Self::Failed => "failed",
        }
    }
}
