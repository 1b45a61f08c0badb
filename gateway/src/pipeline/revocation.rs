//! Deciding an open connection again when its session's marks change.

use sandgate_effects::StoredFiles;

use super::{Authorized, Pipeline, authorized};
use crate::{auth::Caller, refusal::Refusal, session::Target};

impl Pipeline {
    /// Completes when new marks make the policies deny what they had allowed, or when that cannot be decided.
    pub async fn revoked(&self, caller: &Caller, target: &Target, allowed: &Authorized) -> Refusal {
        let mut claim = allowed.lease().claim().clone();
        loop {
            claim = allowed.lease().next_marks(&claim).await;
            if let Err(refusal) = Box::pin(self.decide_again(caller, target, allowed)).await {
                return refusal;
            }
        }
    }

    /// Only a denial is recorded. Nobody is asked, and no mark is stored.
    async fn decide_again(&self, caller: &Caller, target: &Target, allowed: &Authorized) -> Result<(), Refusal> {
        let operation = allowed.operation();
        let log = allowed.log();
        let resolved = self.sessions.resolve(caller, target).await?;
        let decision = self.evaluate(caller, &resolved, operation, &[], &StoredFiles::new(), log).await?.decision;
        if decision.denial().is_some() {
            authorized::record(caller, &resolved, operation, &decision, None, log).await?;
        }
        Ok(())
    }
}
