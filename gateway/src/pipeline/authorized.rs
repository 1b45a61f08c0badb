//! The proof that an operation was allowed and recorded. Its fields are private, so only this file can make one.

use std::sync::Arc;

use parking_lot::Mutex;
use sandgate_audit::ApprovalUse;
use sandgate_model::{Decision, Operation, Outcome};

use super::{CheckedContent, RequestLog};
use crate::{
    approvals::{Approval, State},
    auth::Caller,
    config::Tenant,
    refusal::Refusal,
    session::{Lease, ResolvedTarget},
};

/// An operation that the policies allowed and the audit log has recorded. A transport accepts nothing else.
///
/// Code outside the pipeline can read the operation:
///
/// ```
/// fn kind(authorized: &sandgate::pipeline::Authorized) -> String {
///     authorized.operation().kind().to_string()
/// }
/// ```
///
/// It cannot put another operation in its place, or build a value of its own:
///
/// ```compile_fail,E0451
/// # use sandgate::pipeline::Authorized;
/// fn forge(authorized: Authorized) -> Authorized {
///     Authorized { operation: sandgate_model::Operation::script("sudo reboot"), ..authorized }
/// }
/// ```
pub struct Authorized {
    operation: Operation,
    /// The lock is never taken. It makes this type `Sync`, which a stream is not.
    content: Mutex<Option<CheckedContent>>,
    tenant: Arc<Tenant>,
    lease: Arc<Lease>,
    log: RequestLog,
}

impl Authorized {
    pub fn operation(&self) -> &Operation {
        &self.operation
    }

    /// The bytes that an upload writes.
    pub fn take_content(&mut self) -> Option<CheckedContent> {
        self.content.get_mut().take()
    }

    pub fn tenant(&self) -> &Arc<Tenant> {
        &self.tenant
    }

    /// The sandbox, which is ready. Its session stays alive until the request's log is dropped.
    pub fn lease(&self) -> &Lease {
        &self.lease
    }

    pub fn log(&self) -> &RequestLog {
        &self.log
    }
}

/// A decision to allow that the audit log has written.
pub(super) struct Recorded(());

/// Writes the decision, and refuses the request unless it was allowed or approved, and the write succeeded.
pub(super) async fn record(
    caller: &Caller,
    resolved: &ResolvedTarget,
    operation: &Operation,
    decision: &Decision,
    approval: Option<&Approval>,
    log: &RequestLog,
) -> Result<Recorded, Refusal> {
    let outcome = decision.outcome();
    let approval = approval.filter(|_| matches!(outcome, Outcome::Ask(_)));
    let used = approval.map(|approval| ApprovalUse { id: &approval.id, granted: approval.state == State::Approved });
    log.write_decision(caller, resolved, operation, decision, used).await?;
    match outcome {
        Outcome::Allow => Ok(Recorded(())),
        Outcome::Ask(_) if used.is_some_and(|used| used.granted) => Ok(Recorded(())),
        Outcome::Ask(question) => Err(super::approval::refusal(question, approval)),
        Outcome::Deny(denial) => Err(denial.clone().into()),
    }
}

impl Recorded {
    pub(super) fn authorize(
        self,
        caller: &Caller,
        operation: Operation,
        content: Option<CheckedContent>,
        lease: Arc<Lease>,
        log: &RequestLog,
    ) -> Authorized {
        Authorized { operation, content: Mutex::new(content), tenant: caller.tenant.clone(), lease, log: log.clone() }
    }
}
