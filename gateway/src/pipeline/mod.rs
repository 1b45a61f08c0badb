//! The path of every request for a sandbox, whichever protocol it came in: resolve, decide, record, open.
//!
//! A front end turns its protocol into a [`Call`]. The pipeline gives back an [`Authorized`] operation or a refusal,
//! and a transport carries the operation out. Nothing here knows HTTP.

mod advice;
mod approval;
mod authorized;
mod content;
mod decide;
mod request_log;
mod revocation;
#[cfg(test)]
mod tests;

use std::{
    sync::{Arc, atomic::AtomicUsize},
    time::Duration,
};

use sandgate_effects::StoredFiles;
use sandgate_model::{Decision, Marks, Mode, Operation};

use self::{approval::ApprovalProgress, decide::Evaluation};
pub use self::{
    authorized::Authorized,
    content::{ByteStream, CheckedContent, Content},
    request_log::{Arrival, Direction, RequestLog},
};
use crate::{
    approvals::Approvals,
    auth::Caller,
    config::Tenant,
    policies::Policies,
    refusal::Refusal,
    session::{Lease, Opening, ResolvedTarget, Sessions, Target},
    telemetry::Telemetry,
};

/// The most files that one command has read from its sandbox. Scripts beyond these are not followed.
const MAX_SCRIPTS: usize = 16;

/// How often a request is decided again because other requests keep changing its session's marks.
const MAX_MARK_CONFLICTS: u32 = 50;

pub struct Pipeline {
    pub policies: Arc<Policies>,
    pub sessions: Arc<Sessions>,
    pub approvals: Arc<Approvals>,
    pub audit: Arc<sandgate_audit::Log>,
    pub telemetry: Arc<Telemetry>,
    /// Requests whose last record is not written yet, including those whose caller has left.
    pub in_flight: AtomicUsize,
}

/// What a caller asks of a sandbox.
pub struct Call {
    pub target: Target,
    pub operation: Operation,
    /// The bytes that an upload writes.
    pub content: Option<Box<Content>>,
    /// How long the session lives unused, if this call opens it.
    pub ttl_seconds: Option<u32>,
    /// The id of the workspace that the caller has been using. The call is refused if the sandbox has another.
    pub workspace: Option<String>,
}

impl Call {
    pub fn new(target: Target, operation: Operation) -> Self {
        Self { target, operation, content: None, ttl_seconds: None, workspace: None }
    }
}

/// Reads the scripts that a command is about to run.
pub trait ScriptReader: Sync {
    /// The result has an entry for each of `paths`.
    fn read_scripts(
        &self,
        tenant: &Tenant,
        lease: &Lease,
        paths: &[String],
    ) -> impl Future<Output = Result<StoredFiles, Refusal>> + Send;
}

impl Pipeline {
    /// Decides and records a call, and makes its sandbox ready. No sandbox is made before the log has the decision.
    pub async fn authorize(
        self: &Arc<Self>,
        caller: &Caller,
        mut call: Call,
        log: &RequestLog,
        reader: &impl ScriptReader,
    ) -> Result<Authorized, Refusal> {
        log.set_target(&call.target);
        let secrets = call.content.as_ref().map(|content| content.secrets()).unwrap_or_default();
        let mut scripts = StoredFiles::new();
        let mut progress = Option::<Box<ApprovalProgress>>::None;
        let mut conflicts = 0;
        // The uncommon steps are boxed, so that they do not enlarge the future of every request.
        let (resolved, decision) = loop {
            let mut resolved = self.sessions.resolve(caller, &call.target).await?;
            // A process in the background must not keep its session alive, or bring it back.
            resolved.set_passive(matches!(call.operation, Operation::Egress(_)));
            log.resolved(&resolved);
            if let Some(expected) = &call.workspace {
                Box::pin(self.require_workspace(caller, &resolved, expected)).await?;
            }
            let Evaluation { decision, mut unread_scripts } =
                self.evaluate(caller, &resolved, &call.operation, &secrets, &scripts, log).await?;
            unread_scripts.truncate(MAX_SCRIPTS.saturating_sub(scripts.len()));
            if decision.denial().is_some() {
                break (resolved, decision);
            }
            if unread_scripts.is_empty() && decision.questions().next().is_some() {
                let progress = progress.get_or_insert_default();
                if Box::pin(self.seek_approval(caller, &resolved, &mut call, &scripts, &decision, progress, log))
                    .await?
                {
                    // A script may have changed during the wait.
                    scripts.clear();
                    continue;
                }
                if !progress.is_granted() {
                    break (resolved, decision);
                }
            }
            if unread_scripts.is_empty() && decision.marks.is_none() {
                break (resolved, decision);
            }
            // What remains needs the sandbox or its claim.
            if resolved.needs_claim() {
                Box::pin(self.open_session(caller, resolved, &call.target, call.ttl_seconds, log)).await?;
            } else if !unread_scripts.is_empty() {
                let lease = Box::pin(self.sessions.open(caller, resolved, Opening::default())).await?;
                scripts.extend(Box::pin(reader.read_scripts(&caller.tenant, &lease, &unread_scripts)).await?);
            } else if Box::pin(self.store_marks(&resolved, &decision)).await? {
                break (resolved, decision);
            } else {
                conflicts += 1;
                back_off(conflicts).await?;
            }
        };

        let approval = progress.as_ref().and_then(|progress| progress.approval());
        let content = call.content.take();
        let content = content.map(|content| content.checked(self, caller, &resolved, &call.operation, approval, log));
        let recorded = authorized::record(caller, &resolved, &call.operation, &decision, approval, log).await?;
        let lease = self.lease(caller, resolved, decision, call.ttl_seconds, log).await?;
        // The pod may have been replaced while the request was decided.
        if let Some(expected) = &call.workspace {
            check_workspace(&lease, expected)?;
        }
        Ok(recorded.authorize(caller, call.operation, content, lease, log))
    }

    /// Gives a session its sandbox ahead of the call that needs it, as a recorded request of its own.
    async fn open_session(
        &self,
        caller: &Caller,
        resolved: ResolvedTarget,
        target: &Target,
        ttl_seconds: Option<u32>,
        parent: &RequestLog,
    ) -> Result<(), Refusal> {
        let log = parent.child();
        log.set_target(target);
        let opened = async {
            let decision =
                self.evaluate(caller, &resolved, &Operation::Open, &[], &StoredFiles::new(), &log).await?.decision;
            authorized::record(caller, &resolved, &Operation::Open, &decision, None, &log).await?;
            self.lease(caller, resolved, decision, ttl_seconds, &log).await
        };
        let opened = opened.await.map(drop).inspect_err(|refusal| log.fail(refusal));
        log.set_delivered();
        opened
    }

    /// Stores the marks of a decision. False means that another request changed them first.
    async fn store_marks(&self, resolved: &ResolvedTarget, decision: &Decision) -> Result<bool, Refusal> {
        let marks = decision.marks.as_ref().unwrap_or(Marks::NONE);
        let stored = self.sessions.store_marks(resolved, marks.clone()).await;
        // A policy that is only monitored must never make a request fail.
        let mut enforced = decision.policies.iter().filter(|policy| policy.mode == Mode::Enforce);
        let is_needed = enforced.any(|policy| marks.of(policy) != resolved.marks().of(policy));
        if is_needed { Ok(stored?) } else { Ok(stored.unwrap_or(true)) }
    }

    /// Makes the session's claim if it has none, and waits for its sandbox.
    async fn lease(
        &self,
        caller: &Caller,
        resolved: ResolvedTarget,
        decision: Decision,
        ttl_seconds: Option<u32>,
        log: &RequestLog,
    ) -> Result<Arc<Lease>, Refusal> {
        // The effects of a large command must not stay in memory while the sandbox starts.
        let labels = { decision }.labels;
        let lease = Arc::new(self.sessions.open(caller, resolved, Opening { labels, ttl_seconds }).await?);
        log.hold(lease.clone());
        Ok(lease)
    }

    async fn require_workspace(
        &self,
        caller: &Caller,
        resolved: &ResolvedTarget,
        expected: &str,
    ) -> Result<(), Refusal> {
        if resolved.needs_claim() {
            return Err(Refusal::WorkspaceReplaced);
        }
        check_workspace(&self.sessions.open(caller, resolved.clone(), Opening::default()).await?, expected)
    }
}

fn check_workspace(lease: &Lease, expected: &str) -> Result<(), Refusal> {
    if *lease.workspace().id == *expected { Ok(()) } else { Err(Refusal::WorkspaceReplaced) }
}

/// A random pause, so that the requests that lost one race do not all meet in the next.
async fn back_off(conflicts: u32) -> Result<(), Refusal> {
    if conflicts > MAX_MARK_CONFLICTS {
        return Err(Refusal::Unavailable("Other requests keep changing this session's marks; try again".into()));
    }
    tokio::time::sleep(Duration::from_millis(fastrand::u64(..5 * u64::from(conflicts)))).await;
    Ok(())
}
