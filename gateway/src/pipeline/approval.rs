//! The step of a request whose policies ask for a person's approval.

use std::time::Duration;

use sandgate_effects::StoredFiles;
use sandgate_model::{Decision, Denial, Question};
use tokio::time::{Instant, timeout_at};

use super::{Call, Pipeline, RequestLog, authorized};
use crate::{
    approvals::{Approval, ApprovalRequest, State},
    auth::Caller,
    refusal::{ApprovalNotice, DenialNotice, Refusal},
    session::ResolvedTarget,
    shutdown,
};

/// Where one request stands with its approval.
#[derive(Default)]
pub(super) struct ApprovalProgress {
    /// The key of the request as it was last decided, and the approval under that key. An approved one is this
    /// request's alone, because it has been deleted from the store.
    current: Option<(String, Approval)>,
    /// Set once the request has begun to wait for an answer.
    deadline: Option<Instant>,
}

impl ApprovalProgress {
    pub(super) fn approval(&self) -> Option<&Approval> {
        self.current.as_ref().map(|(_, approval)| approval)
    }

    pub(super) fn is_granted(&self) -> bool {
        self.approval().is_some_and(|approval| approval.state == State::Approved)
    }
}

impl Pipeline {
    /// Uses the request's grant, or asks for one. Says whether the request has waited, and so must be decided again.
    #[expect(clippy::too_many_arguments, reason = "a grant covers all of these")]
    pub(super) async fn seek_approval(
        &self,
        caller: &Caller,
        resolved: &ResolvedTarget,
        call: &mut Call,
        scripts: &StoredFiles,
        decision: &Decision,
        progress: &mut ApprovalProgress,
        log: &RequestLog,
    ) -> Result<bool, Refusal> {
        let tenant = &caller.tenant;
        let content_start = call.content.as_ref().map(|content| content.start()).unwrap_or_default();
        let is_streaming = call.content.as_ref().is_some_and(|content| content.is_streaming());
        // A request that waits is on record as having asked, and is recorded again when the wait ends.
        let may_wait = tenant.approvals.wait_seconds > 0 && progress.deadline.is_none_or(|it| Instant::now() < it);
        let waiting_log = (may_wait && !is_streaming).then(|| log.child());
        let request = ApprovalRequest {
            request_id: waiting_log.as_ref().unwrap_or(log).id(),
            caller,
            target: &call.target,
            session: resolved.session(),
            scope: resolved.scope(),
            operation: &call.operation,
            content: &content_start,
            scripts,
            decision,
        };
        let key = request.key();
        if progress.is_granted() && progress.current.as_ref().is_some_and(|(granted, _)| *granted == key) {
            return Ok(false);
        }
        let mut content_sha256 = None;
        let approval = loop {
            if let Some(found) = self.approvals.take(&tenant.name, &key, log.id()).await? {
                break found;
            }
            if let Some(content) = &mut call.content {
                // The grant must cover the whole upload, so the rest is read now and compared when it comes again.
                content_sha256 = Some(content.read_to_end(log).await?);
            }
            if let Some(created) = self.approvals.ask(&request, &key, content_sha256).await? {
                break created;
            }
        };
        if is_streaming && content_sha256.is_some() && approval.state == State::Approved {
            return Err(Refusal::Unavailable("The upload was approved while it was being read; send it again".into()));
        }
        let (key, approval) = progress.current.insert((key, approval));
        let Some(waiting_log) = waiting_log.filter(|_| approval.state == State::Pending) else { return Ok(false) };

        waiting_log.set_target(&call.target);
        match authorized::record(caller, resolved, &call.operation, decision, Some(approval), &waiting_log).await {
            Err(asked @ Refusal::Denied(_)) => waiting_log.fail(&asked),
            other => return other.map(|_| false),
        }
        waiting_log.set_delivered();
        drop(waiting_log);
        log.set_waiting_for_approval();
        let wait = Duration::from_secs(tenant.approvals.wait_seconds.into());
        let deadline = *progress.deadline.get_or_insert_with(|| Instant::now() + wait);
        tokio::select! {
            _ = timeout_at(deadline, self.approvals.answered(&tenant.name, key)) => Ok(true),
            () = shutdown::reached() => Err(Refusal::gateway_stopped()),
        }
    }
}

/// What the agent is told. Some clients keep only the first 200 characters, so the next step comes first.
pub(super) fn refusal(question: &Question, approval: Option<&Approval>) -> Refusal {
    let Denial { message: why, .. } = &question.reason;
    let message = match approval {
        Some(Approval { state: State::Rejected, reason, .. }) => {
            let reason = reason.as_ref().map(|reason| format!(" Their reason was \"{reason}\".")).unwrap_or_default();
            format!("A person rejected this request, so do not send it again.{reason} {why}")
        }
        Some(Approval { id, .. }) => format!(
            "A person has been asked to approve this request (approval {id}). Wait, then send exactly the same request \
             again. {why}"
        ),
        None => why.clone(),
    };
    let approval = approval.map(|approval| ApprovalNotice {
        id: approval.id.clone(),
        state: approval.state.to_string(),
        expires_at: approval.expires_at,
    });
    Refusal::Denied(Box::new(DenialNotice { denial: Denial { message, ..question.reason.clone() }, approval }))
}
