//! One request for approval, and the rules for answering it.

use jiff::Timestamp;
use sandgate_model::{Layer, Principal, ScopeValues, TenantName};
use serde::{Deserialize, Serialize};

use super::ApprovalError;

/// An approval as it is stored, and as the API lists it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Approval {
    pub id: String,
    pub state: State,
    pub tenant: TenantName,
    pub requester: Principal,
    pub session: Option<String>,
    pub scope: ScopeValues,
    /// The id of the request that asked first.
    pub request: String,
    /// The operation on one line, truncated.
    pub summary: String,
    pub questions: Vec<PolicyQuestion>,
    /// The SHA-256 of an upload's content, in hex.
    pub content_sha256: Option<String>,
    /// What the approver wrote.
    pub reason: Option<String>,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum State {
    Pending,
    Approved,
    Rejected,
}

/// What one policy asks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PolicyQuestion {
    pub policy: String,
    pub rule: String,
    pub message: String,
    /// Whose approvers may answer it.
    pub approvers: Vec<Layer>,
    pub approved_by: Option<Principal>,
}

/// Someone who reads or answers approvals.
pub struct Approver<'a> {
    pub principal: &'a Principal,
    /// `None` for an approver of the platform.
    pub tenant: Option<&'a TenantName>,
    /// Whose questions this approver may answer.
    pub layers: &'a [Layer],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    Approve,
    Reject,
}

impl PolicyQuestion {
    fn is_for(&self, approver: &Approver) -> bool {
        self.approvers.iter().any(|layer| approver.layers.contains(layer))
    }
}

impl Approval {
    /// A tenant's approvers see all of its approvals. The platform's see those that they can answer.
    pub(super) fn is_visible_to(&self, approver: &Approver) -> bool {
        approver.tenant.map_or_else(|| self.questions.iter().any(|it| it.is_for(approver)), |own| *own == self.tenant)
    }

    /// Whether this approver's answer is still needed.
    pub(super) fn awaits(&self, approver: &Approver) -> bool {
        self.state == State::Pending
            && !self.requester.is(approver.principal)
            && self.questions.iter().any(|question| question.approved_by.is_none() && question.is_for(approver))
    }

    /// The request is approved once every question is. An answer can be changed until the grant has been used.
    pub(super) fn answer(&mut self, approver: &Approver, answer: Answer) -> Result<(), ApprovalError> {
        if self.requester.is(approver.principal) {
            return Err(ApprovalError::OwnRequest);
        }
        if !self.questions.iter().any(|question| question.is_for(approver)) {
            return Err(ApprovalError::NeedsPlatformApprover);
        }
        for question in self.questions.iter_mut().filter(|question| question.is_for(approver)) {
            question.approved_by = (answer == Answer::Approve).then(|| approver.principal.clone());
        }
        self.state = match answer {
            Answer::Reject => State::Rejected,
            Answer::Approve if self.questions.iter().all(|question| question.approved_by.is_some()) => State::Approved,
            Answer::Approve => State::Pending,
        };
        Ok(())
    }
}
