//! A token bucket for costs that are known only afterwards, so it can be overdrawn. `governor` cannot do that.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use tokio::time::Instant;

const MINUTE_MICROS: u64 = 60_000_000;

/// Holds one minute's allowance, and refills continuously.
pub struct Bucket {
    created: Instant,
    /// When the bucket will be full again, in microseconds after `created`.
    full_at: AtomicU64,
}

impl Bucket {
    pub fn new() -> Self {
        Self { created: Instant::now(), full_at: AtomicU64::new(0) }
    }

    pub fn spend(&self, amount: u64, per_minute: u64) {
        if amount > 0 {
            let refill_time = amount.saturating_mul(MINUTE_MICROS).div_ceil(per_minute);
            self.full_at.fetch_max(self.now(), Relaxed);
            self.full_at.fetch_add(refill_time, Relaxed);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.overdrawn_for().is_some()
    }

    /// How long it takes until the bucket holds something again.
    pub fn overdrawn_for(&self) -> Option<Duration> {
        let empty_until = self.full_at.load(Relaxed).checked_sub(MINUTE_MICROS)?;
        empty_until.checked_sub(self.now()).filter(|micros| *micros > 0).map(Duration::from_micros)
    }

    fn now(&self) -> u64 {
        self.created.elapsed().as_micros() as u64
    }
}
