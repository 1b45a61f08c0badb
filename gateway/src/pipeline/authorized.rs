//! The proof that an operation was allowed and recorded. Its fields are private, so only this file can make one.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use sandgate_audit::ApprovalUse;
use sandgate_model::{Command, Decision, Operation, Outcome};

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
    needs_inspection: bool,
    default_variables: BTreeMap<String, String>,
}

impl Authorized {
    pub fn operation(&self) -> &Operation {
        &self.operation
    }

    /// The command to run: the one that was checked, with the gateway's variables for the names that it does not set.
    pub fn command(&self) -> Option<Cow<'_, Command>> {
        let Operation::Execute(checked) = &self.operation else { return None };
        let mut command = Cow::Borrowed(checked);
        for (name, value) in &self.default_variables {
            command.to_mut().env.entry(name.clone()).or_insert_with(|| value.clone());
        }
        Some(command)
    }

    /// These variables are no part of the operation, so neither policies nor the audit log see them.
    pub(crate) fn set_default_variables(&mut self, variables: BTreeMap<String, String>) {
        self.default_variables = variables;
    }

    /// Whether a connection is allowed only if each request on it is decided too.
    pub fn needs_inspection(&self) -> bool {
        self.needs_inspection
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
pub(super) struct Recorded {
    needs_inspection: bool,
}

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
    let recorded = Recorded { needs_inspection: decision.inspect };
    match outcome {
        Outcome::Allow => Ok(recorded),
        Outcome::Ask(_) if used.is_some_and(|used| used.granted) => Ok(recorded),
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
        Authorized {
            operation,
            content: Mutex::new(content),
            tenant: caller.tenant.clone(),
            lease,
            log: log.clone(),
            needs_inspection: self.needs_inspection,
            default_variables: BTreeMap::new(),
        }
    }
}
