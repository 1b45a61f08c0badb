//! Why a request got no further.

use http::StatusCode;
use sandgate_audit::WriteError;
use sandgate_model::Denial;
use serde::Serialize;

/// A denial as the caller is told it.
#[derive(Clone, Debug, Serialize)]
pub struct DenialNotice {
    #[serde(flatten)]
    pub denial: Denial,
    /// Present when a person can approve the request, or has rejected it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<ApprovalNotice>,
}

#[derive(Clone, Debug, Serialize)]
pub struct ApprovalNotice {
    pub id: String,
    pub state: String,
    pub expires_at: jiff::Timestamp,
}

impl std::ops::Deref for DenialNotice {
    type Target = Denial;

    fn deref(&self) -> &Denial {
        &self.denial
    }
}

impl std::fmt::Display for DenialNotice {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Denial { policy, rule, message } = &self.denial;
        let verb = if self.approval.is_some() { "Held" } else { "Denied" };
        write!(f, "{verb} by policy {policy} (rule {rule}): {message}")
    }
}

impl From<Denial> for Refusal {
    fn from(denial: Denial) -> Self {
        Self::Denied(Box::new(DenialNotice { denial, approval: None }))
    }
}

/// Each variant carries what the caller is told.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    BadRequest(String),
    #[error("{0}")]
    Unauthenticated(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    Denied(Box<DenialNotice>),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    MethodNotAllowed(String),
    #[error("{0}")]
    Conflict(String),
    /// The caller's own sandbox has expired or failed.
    #[error("{0}")]
    Gone(String),
    /// The caller named a workspace, and the sandbox no longer has it.
    #[error(
        "The sandbox's files were lost, because its pod was replaced or its session ended. Nothing ran. Send the \
         request without X-Sandgate-Sandbox to continue in a new, empty workspace"
    )]
    WorkspaceReplaced,
    /// The configuration does not fit the sandbox. Nothing was started.
    #[error("{0}")]
    Misconfigured(String),
    #[error("{0}")]
    TooLarge(String),
    #[error("{0}")]
    OverQuota(String),
    /// Nothing was started, so the caller may try again.
    #[error("{0}")]
    Unavailable(String),
    /// The request failed after some of it went upstream.
    #[error("{0}")]
    UpstreamFailed(String),
    #[error("{0}")]
    UpstreamTimeout(String),
}

impl From<WriteError> for Refusal {
    fn from(error: WriteError) -> Self {
        match error {
            WriteError::Stalled => Self::Unavailable(error.to_string()),
            WriteError::OverShare => Self::OverQuota(error.to_string()),
        }
    }
}

impl Refusal {
    pub fn timeout(limit: std::time::Duration) -> Self {
        Self::UpstreamTimeout(format!("The sandbox did not answer within {} s", limit.as_secs_f64()))
    }

    pub fn session_ended() -> Self {
        Self::Gone("The session ended or its sandbox was replaced while the request was running".into())
    }

    pub fn gateway_stopped() -> Self {
        Self::Unavailable("The gateway stopped before the request had ended".into())
    }

    pub fn status(&self) -> StatusCode {
        match self {
            Self::BadRequest(_) => StatusCode::BAD_REQUEST,
            Self::Unauthenticated(_) => StatusCode::UNAUTHORIZED,
            Self::Forbidden(_) | Self::Denied(_) => StatusCode::FORBIDDEN,
            Self::NotFound(_) => StatusCode::NOT_FOUND,
            Self::MethodNotAllowed(_) => StatusCode::METHOD_NOT_ALLOWED,
            Self::Conflict(_) => StatusCode::CONFLICT,
            Self::Gone(_) | Self::WorkspaceReplaced => StatusCode::GONE,
            Self::Misconfigured(_) => StatusCode::INTERNAL_SERVER_ERROR,
            Self::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::OverQuota(_) => StatusCode::TOO_MANY_REQUESTS,
            Self::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            Self::UpstreamFailed(_) => StatusCode::BAD_GATEWAY,
            Self::UpstreamTimeout(_) => StatusCode::GATEWAY_TIMEOUT,
        }
    }
}
