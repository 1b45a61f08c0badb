//! The threads that serve connections, one for each core.
//!
//! Each has a runtime of its own, and a connection stays on one of them. A runtime that shares its tasks between
//! threads spends much of a request's CPU time on waking those threads.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use tokio::runtime::{Builder, Handle};

/// Shorter than the timers that an ordinary request sets.
const HEARTBEAT: Duration = Duration::from_millis(500);

static RUNTIMES: LazyLock<Runtimes> = LazyLock::new(|| {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let workers = if cores == 1 { Vec::new() } else { (0..cores).map(|_| start_worker()).collect() };
    let runtimes = Runtimes { main: Handle::current(), workers };
    for runtime in runtimes.all() {
        runtime.spawn(heartbeat());
    }
    runtimes
});

struct Runtimes {
    /// It accepts connections and follows the cluster.
    main: Handle,
    /// On one core there are none, because a second thread would only add wake-ups.
    workers: Vec<Handle>,
}

impl Runtimes {
    fn all(&self) -> impl Iterator<Item = &Handle> {
        self.workers.iter().chain([&self.main])
    }
}

fn start_worker() -> Handle {
    let runtime = Builder::new_current_thread().enable_all().build().expect("the system has descriptors to spare");
    let handle = runtime.handle().clone();
    let thread = thread::Builder::new().name("worker".into());
    thread.spawn(move || runtime.block_on(std::future::pending::<()>())).expect("the system allows one more thread");
    handle
}

/// tokio makes two more system calls whenever a new timer is the earliest one. While this runs, few are.
async fn heartbeat() {
    loop {
        tokio::time::sleep(HEARTBEAT).await;
    }
}

/// Runs a connection on the next worker in turn.
pub fn spawn(connection: impl Future<Output = ()> + Send + 'static) {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    let Runtimes { main, workers } = &*RUNTIMES;
    let turn = NEXT.fetch_add(1, Relaxed).checked_rem(workers.len());
    turn.map_or(main, |turn| &workers[turn]).spawn(connection);
}

pub fn alive_tasks() -> usize {
    RUNTIMES.all().map(|runtime| runtime.metrics().num_alive_tasks()).sum()
}
