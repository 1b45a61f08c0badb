//! The decision that a call would get, without making the call.

use sandgate_effects::StoredFiles;
use sandgate_model::{Decision, Operation};

use super::{MAX_SCRIPTS, Pipeline, RequestLog, ScriptReader, decide::Evaluation};
use crate::{
    auth::Caller,
    refusal::Refusal,
    session::{ClaimState, Opening, Target},
};

impl Pipeline {
    /// Decides an operation and records the decision as advice. No sandbox is claimed, no person is asked and no mark
    /// is stored. The session's marks count, and so do its scripts if its sandbox is ready.
    pub async fn advise(
        &self,
        caller: &Caller,
        target: &Target,
        operation: &Operation,
        log: &RequestLog,
        reader: &impl ScriptReader,
    ) -> Result<Decision, Refusal> {
        log.set_target(target);
        let resolved = self.sessions.resolve(caller, target).await?;
        log.resolved(&resolved);
        let is_ready = resolved.claim().is_some_and(|claim| matches!(claim.state, ClaimState::Ready { .. }));
        let mut scripts = StoredFiles::new();
        loop {
            let Evaluation { decision, mut unread_scripts } =
                self.evaluate(caller, &resolved, operation, &[], &scripts, log).await?;
            unread_scripts.truncate(MAX_SCRIPTS.saturating_sub(scripts.len()));
            if !is_ready || unread_scripts.is_empty() || decision.denial().is_some() {
                log.set_advice();
                log.write_decision(caller, &resolved, operation, &decision, None).await?;
                return Ok(decision);
            }
            let lease = self.sessions.open(caller, resolved.clone(), Opening::default()).await?;
            scripts.extend(reader.read_scripts(&caller.tenant, &lease, &unread_scripts).await?);
        }
    }
}
