//! The ways in which a session ends.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    BackendError, Claim, Milestone, State,
    entry::{Entry, Standing},
    ledger::Ledger,
};
use crate::refusal::Refusal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reason {
    /// Its owner asked this replica.
    Deleted,
    Expired,
    Failed,
    /// Someone else deleted the claim: another replica, or an operator.
    Removed,
}

impl Reason {
    /// Why a claim is going, now that it is seen to.
    pub fn of_departure(entry: &Entry, now: Timestamp) -> Self {
        let asked = entry.upkeep.lock().ending_for;
        let claim = entry.claim();
        asked.unwrap_or(match claim.state {
            State::Failed(_) | State::Failing(_) => Self::Failed,
            _ if claim.has_expired(now) => Self::Expired,
            _ => Self::Removed,
        })
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Deleted => "deleted",
            Self::Expired => "expired",
            Self::Failed => "failed",
            Self::Removed => "removed",
        }
    }

    pub fn refusal(self) -> Refusal {
        Refusal::Gone(match self {
            Self::Expired => "the sandbox has expired".into(),
            other => format!("the sandbox has ended ({})", other.as_str()),
        })
    }
}

impl Ledger {
    /// Moves an entry on, and announces a session's end the first time.
    pub fn close(&self, entry: &Entry, to: Standing) {
        if entry.advance(to)
            && let Standing::Ending(reason) | Standing::Gone(reason) = to
        {
            self.announce(&entry.claim(), Milestone::Ended(reason));
        }
    }

    /// Deletes the claim as `seen`. Returns false if it had changed, and the entry is then up to date.
    pub async fn retire(&self, entry: &Arc<Entry>, seen: &Claim, reason: Reason) -> Result<bool, Refusal> {
        // The owner's word holds whatever has changed, but another replica may have renewed what looks expired here.
        let version = (reason != Reason::Deleted).then_some(seen.version);
        // The watch may report the deletion before the call returns.
        entry.upkeep.lock().ending_for = Some(reason);
        let deleted = self.backend.delete(&self.tenant(), seen, version).await;
        if deleted.is_ok() {
            self.close(entry, Standing::Ending(reason));
        }
        entry.upkeep.lock().ending_for = None;
        match deleted {
            Ok(()) => Ok(true),
            Err(BackendError::Conflict) => self.refresh(entry).await.map(|()| false),
            Err(error) => Err(error.into()),
        }
    }

    /// `retire` as a task of its own, so that a caller who leaves does not cut it short.
    pub async fn end(self: &Arc<Self>, entry: &Arc<Entry>, seen: &Arc<Claim>, reason: Reason) -> Result<bool, Refusal> {
        let (ledger, entry, seen) = (self.clone(), entry.clone(), seen.clone());
        let task = tokio::spawn(async move { ledger.retire(&entry, &seen, reason).await });
        task.await.unwrap_or_else(|_| Err(Refusal::Unavailable("the gateway is stopping".into())))
    }

    /// Tells a caller of a failure. A session's claim is deleted, or the session would stay broken until it expired.
    pub async fn fail(self: &Arc<Self>, entry: &Arc<Entry>, claim: &Claim, cause: &str) -> Refusal {
        if claim.owner().is_none() {
            return Refusal::Gone(format!("the sandbox has failed ({cause})"));
        }
        let _one_at_a_time = entry.failing.lock().await;
        // A second try is for a claim that changed and is still broken. After that, the next request tries.
        for _ in 0..2 {
            let claim = entry.claim();
            let broken = entry.standing() == Standing::Open && claim.is_broken();
            if !broken || !matches!(self.end(entry, &claim, Reason::Failed).await, Ok(false)) {
                break;
            }
        }
        Refusal::Gone(format!("the sandbox has failed ({cause}); the session's next request gets a new one"))
    }
}
