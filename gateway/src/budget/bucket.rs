//! A token bucket for costs that are known only afterwards, so it can be overdrawn. `governor` cannot do that.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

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
            let refill_time = amount.saturating_mul(MINUTE_MICROS) / per_minute;
            self.full_at.fetch_max(self.now(), Relaxed);
            self.full_at.fetch_add(refill_time, Relaxed);
        }
    }

    pub fn is_empty(&self) -> bool {
        let full_at = self.full_at.load(Relaxed);
        full_at > MINUTE_MICROS && full_at - MINUTE_MICROS > self.now()
    }

    fn now(&self) -> u64 {
        self.created.elapsed().as_micros() as u64
    }
}
