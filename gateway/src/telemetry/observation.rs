//! What is known of a request when it ends. Every label comes from here, and none from a caller's text.

use std::time::Duration;

use sandgate_model::TenantName;

use super::Trace;
use crate::refusal::Refusal;

pub struct Observation<'a> {
    /// None until the caller is authenticated.
    pub tenant: Option<&'a TenantName>,
    /// The kind of operation, or the part of the API.
    pub action: &'static str,
    /// Why it failed, also when the caller got that as an exit code under a 200.
    pub refusal: Option<&'a Refusal>,
    /// The status that the caller got.
    pub status: u16,
    pub timings: Timings,
    pub request_id: &'a str,
    pub trace: &'a Trace,
}

/// A stage that the request did not reach is `None`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timings {
    pub total: Duration,
    pub decide: Option<Duration>,
    pub open: Option<Duration>,
    pub upstream: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Objection {
    /// An enforced policy said no.
    Denied,
    /// An enforced policy asked for approval.
    Asked,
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
            Refusal::Gone(_) | Refusal::WorkspaceReplaced => "gone",
            Refusal::OverQuota(_) => "over_quota",
            Refusal::Unavailable(_) => "unavailable",
            Refusal::UpstreamFailed(_) | Refusal::Misconfigured(_) => "upstream_failed",
            Refusal::UpstreamTimeout(_) => "upstream_timeout",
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
