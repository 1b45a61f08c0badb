//! The thread that interrupts running modules, so that they can be timed. It sleeps while none runs.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicU8, AtomicU64, Ordering::SeqCst},
    },
    thread::{
        Thread, {self},
    },
    time::Duration,
};

/// How often a call is interrupted.
#[derive(Clone, Copy, Debug)]
pub enum Pace {
    /// Every 25 ms, which costs a busy process nothing that can be measured.
    Slow = 0,
    /// Every millisecond.
    Fast = 1,
}

/// For each pace, the calls that have ever started in the high half, and those that are running in the low half.
static CALLS: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];
const STARTED: u64 = 1 << 32;

/// How many of the paces, from the slowest, the thread will keep to until it looks at `CALLS` again.
static KEPT: AtomicU8 = AtomicU8::new(0);

static THREAD: LazyLock<Thread> = LazyLock::new(|| {
    let thread = thread::Builder::new().name("policy-ticker".into()).spawn(tick);
    thread.expect("the system allows one more thread").thread().clone()
});

fn tick() {
    let mut before = [0; 2];
    loop {
        // Cleared first: a call that this look misses then sees that it must wake the thread.
        KEPT.store(0, SeqCst);
        let now = [CALLS[0].load(SeqCst), CALLS[1].load(SeqCst)];
        let is_wanted =
            |pace: Pace| now[pace as usize] != before[pace as usize] || !now[pace as usize].is_multiple_of(STARTED);
        if is_wanted(Pace::Fast) {
            KEPT.store(2, SeqCst);
            thread::sleep(Duration::from_millis(1));
        } else if is_wanted(Pace::Slow) {
            KEPT.store(1, SeqCst);
            thread::park_timeout(Duration::from_millis(25));
        } else {
            thread::park();
        }
        before = now;
        super::ENGINE.increment_epoch();
    }
}

/// Keeps the ticks coming while it lives.
pub(super) struct Ticking(Pace);

impl Ticking {
    pub(super) fn start(pace: Pace) -> Self {
        CALLS[pace as usize].fetch_add(STARTED + 1, SeqCst);
        if KEPT.load(SeqCst) <= pace as u8 {
            THREAD.unpark();
        }
        Self(pace)
    }
}

impl Drop for Ticking {
    fn drop(&mut self) {
        CALLS[self.0 as usize].fetch_sub(1, SeqCst);
    }
}

/// The time on one of the CPU clocks, which stand still while others have the core.
pub fn cpu_time(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes to `time` alone.
    unsafe { libc::clock_gettime(clock, &raw mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
