//! The thread that interrupts running modules, so that they can be timed. It sleeps while none runs.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicU8, AtomicU64, Ordering::SeqCst},
    },
    thread::{self, Thread},
    time::Duration,
};

/// How often a call is interrupted.
#[derive(Clone, Copy, Debug)]
pub enum TickRate {
    /// Every 25 ms, which costs a busy process nothing that can be measured.
    Slow = 0,
    /// Every millisecond.
    Fast = 1,
}

/// For each rate, the calls that have ever started in the high half, and those that are running in the low half.
static CALLS: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];
const STARTED: u64 = 1 << 32;

/// How many of the rates, from the slowest, the thread satisfies until it reads `CALLS` again.
static ACTIVE_RATES: AtomicU8 = AtomicU8::new(0);

static THREAD: LazyLock<Thread> = LazyLock::new(|| {
    let thread = thread::Builder::new().name("policy-ticker".into()).spawn(tick);
    thread.expect("the system allows one more thread").thread().clone()
});

fn tick() {
    let mut before = [0; 2];
    loop {
        // This is cleared first, so a call that starts after the next line sees that it must wake the thread.
        ACTIVE_RATES.store(0, SeqCst);
        let now = [CALLS[0].load(SeqCst), CALLS[1].load(SeqCst)];
        let is_wanted = |tick_rate: TickRate| {
            now[tick_rate as usize] != before[tick_rate as usize] || !now[tick_rate as usize].is_multiple_of(STARTED)
        };
        if is_wanted(TickRate::Fast) {
            ACTIVE_RATES.store(2, SeqCst);
            thread::sleep(Duration::from_millis(1));
        } else if is_wanted(TickRate::Slow) {
            ACTIVE_RATES.store(1, SeqCst);
            thread::park_timeout(Duration::from_millis(25));
        } else {
            thread::park();
        }
        before = now;
        super::ENGINE.increment_epoch();
    }
}

/// Keeps the ticks coming while it lives.
pub(super) struct TickGuard(TickRate);

impl TickGuard {
    pub(super) fn start(tick_rate: TickRate) -> Self {
        CALLS[tick_rate as usize].fetch_add(STARTED + 1, SeqCst);
        if ACTIVE_RATES.load(SeqCst) <= tick_rate as u8 {
            THREAD.unpark();
        }
        Self(tick_rate)
    }
}

impl Drop for TickGuard {
    fn drop(&mut self) {
        CALLS[self.0 as usize].fetch_sub(1, SeqCst);
    }
}
