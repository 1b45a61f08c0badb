//! One claim in the cache, with what this replica alone knows of it.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::{Claim, State, ending::Reason};

/// An entry belongs to one UID for good, so whoever holds it can never touch the next claim of that name.
pub(super) struct Entry {
    claim: Mutex<Arc<Claim>>,
    /// Signalled when the claim or `standing` changes.
    pub changed: Notify,
    standing: Mutex<Standing>,
    holds: AtomicU32,
    /// A flag in place of a time, so that a request need not read the clock.
    used: AtomicBool,
    pub upkeep: Mutex<Upkeep>,
    /// Held while the claim is deleted for a failure, so that all who waited for it make one call.
    pub failing: tokio::sync::Mutex<()>,
}

/// It only moves forward.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    Open,
    /// Its name is still taken.
    Ending(Reason),
    Gone(Reason),
}

#[derive(Default)]
pub(super) struct Upkeep {
    pub last_used: Option<Timestamp>,
    /// A background write is in flight, or has just failed.
    pub writing: bool,
    pub last_read: Option<Instant>,
    /// Why this replica is deleting the claim.
    pub ending_for: Option<Reason>,
}

/// Marks a claim as in use for as long as it lives.
pub(super) struct Hold(pub Arc<Entry>);

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.used.store(true, Relaxed);
        self.0.holds.fetch_sub(1, Relaxed);
    }
}

impl Entry {
    pub fn new(claim: Claim) -> Arc<Self> {
        let standing = match claim.state {
            State::Terminating => Standing::Ending(Reason::Removed),
            _ => Standing::Open,
        };
        Arc::new(Self {
            claim: Mutex::new(Arc::new(claim)),
            changed: Notify::new(),
            standing: Mutex::new(standing),
            holds: 0.into(),
            used: false.into(),
            upkeep: Mutex::default(),
            failing: tokio::sync::Mutex::default(),
        })
    }

    pub fn claim(&self) -> Arc<Claim> {
        self.claim.lock().clone()
    }

    pub fn set_claim(&self, claim: Claim) {
        *self.claim.lock() = Arc::new(claim);
        self.changed.notify_waiters();
    }

    pub fn standing(&self) -> Standing {
        *self.standing.lock()
    }

    /// Returns whether the entry was open until now. The first reason given stays.
    pub fn advance(&self, to: Standing) -> bool {
        let mut standing = self.standing.lock();
        let before = *standing;
        *standing = match (before, to) {
            (Standing::Open, to) => to,
            (Standing::Ending(reason), Standing::Gone(_)) => Standing::Gone(reason),
            (before, _) => before,
        };
        drop(standing);
        self.changed.notify_waiters();
        before == Standing::Open
    }

    /// The claim, unless it has ended or expired.
    pub fn live(&self, now: Timestamp) -> Option<Arc<Claim>> {
        Some(self.claim()).filter(|claim| self.standing() == Standing::Open && !claim.has_expired(now))
    }

    pub fn hold(self: Arc<Self>) -> Hold {
        self.holds.fetch_add(1, Relaxed);
        Hold(self)
    }

    /// Whether it is held, or has been since the last call.
    pub fn take_used(&self) -> bool {
        self.used.swap(false, Relaxed) || self.holds.load(Relaxed) > 0
    }
}
