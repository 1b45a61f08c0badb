//! Measuring CPU time, and spending it where it delays no request.

use std::{sync::LazyLock, time::Duration};

use nix::time::ClockId;
use parking_lot::Mutex;
use tokio::{
    runtime::{Builder, Runtime},
    task::JoinHandle,
    time::Instant,
};

use crate::PolicyError;

const HOUR: Duration = Duration::from_secs(3600);

/// A thread with this niceness gets about a third of the CPU time of a thread that serves requests.
const NICENESS: i32 = 5;

/// Only its pool of blocking threads is used. An ordinary user cannot raise a thread's priority again, so these threads
/// cannot be shared with other work.
static LOW_PRIORITY: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_current_thread();
    // Other systems have one priority for a whole process.
    if cfg!(target_os = "linux") {
        builder.on_thread_start(lower_priority);
    }
    builder.thread_name("policy-slow").build().expect("a runtime without drivers needs no resources")
});

/// Makes this thread, and the threads that it starts, give way to the threads that serve requests.
pub(crate) fn lower_priority() {
    // SAFETY: the call takes no pointer.
    unsafe { libc::nice(NICENESS) };
}

/// Runs `work` on a thread of low priority. Returns its result and its CPU time.
pub(crate) fn offload<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<(T, Duration)> {
    LOW_PRIORITY.spawn_blocking(|| {
        let started = thread_time();
        let result = work();
        (result, thread_time() - started)
    })
}

/// The CPU time that this thread has used.
pub(crate) fn thread_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from).unwrap_or_default()
}

/// The CPU time that one tenant may spend on preparing policies: compiling, checking settings and running examples.
///
/// The budget holds one hour's share and refills steadily. Work that has started may overdraw it.
pub struct CompileBudget {
    per_hour: Duration,
    /// When the budget will be full again.
    full_at: Mutex<Instant>,
}

impl CompileBudget {
    pub fn new(per_hour: Duration) -> Self {
        Self { per_hour, full_at: Mutex::new(Instant::now()) }
    }

    /// Fails while the budget is used up.
    pub fn check(&self) -> Result<(), PolicyError> {
        let wait = self.full_at.lock().saturating_duration_since(Instant::now() + HOUR);
        if wait.is_zero() {
            return Ok(());
        }
        Err(PolicyError::OverQuota(format!(
            "the tenant has used its compile budget of {} CPU-seconds an hour (policyLimits.compileSecondsPerHour); \
             try again in {} s",
            self.per_hour.as_secs(),
            wait.as_secs() + 1
        )))
    }

    pub(crate) fn charge(&self, used: Duration) {
        let share = used.div_duration_f64(self.per_hour.max(Duration::from_secs(1)));
        let mut full_at = self.full_at.lock();
        *full_at = Instant::now().max(*full_at) + HOUR.mul_f64(share);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_overdrawn_compile_budget_refills_steadily() {
        let budget = CompileBudget::new(Duration::from_secs(60));
        tokio::time::advance(HOUR * 10).await;
        budget.charge(Duration::from_secs(59));
        assert!(budget.check().is_ok());
        budget.charge(Duration::from_secs(2));
        assert!(budget.check().unwrap_err().to_string().contains("compileSecondsPerHour"));
        tokio::time::advance(Duration::from_secs(59)).await;
        assert!(budget.check().is_err());
        tokio::time::advance(Duration::from_secs(2)).await;
        assert!(budget.check().is_ok());
    }

    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn offloaded_work_has_a_lower_priority_than_its_caller() {
        // SAFETY: the call takes no pointer.
        let niceness = || unsafe { libc::nice(0) };
        let own = niceness();
        assert_eq!(offload(niceness).await.unwrap().0, (own + NICENESS).min(19));
        assert_eq!(niceness(), own);
    }
}
