//! The threads that serve connections, one for each core.
//!
//! Each has a runtime of its own, and a connection stays on one of them. A runtime that shares its tasks between
//! threads spends much of a request's CPU time on waking those threads.

use std::{
    io,
    sync::{
        OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use tokio::runtime::{Builder, Handle};

/// Shorter than the timers that an ordinary request sets.
const HEARTBEAT: Duration = Duration::from_millis(500);

static RUNTIMES: OnceLock<Runtimes> = OnceLock::new();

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

/// Must be called once, on the main runtime, before any connection is served.
pub fn start() -> io::Result<()> {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let workers =
        if cores == 1 { Vec::new() } else { (0..cores).map(|_| start_worker()).collect::<io::Result<_>>()? };
    for runtime in RUNTIMES.get_or_init(|| Runtimes { main: Handle::current(), workers }).all() {
        runtime.spawn(heartbeat());
    }
    Ok(())
}

fn start_worker() -> io::Result<Handle> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    thread::Builder::new().name("worker".into()).spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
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
    let Runtimes { main, workers } = RUNTIMES.get().expect("the server has started the workers");
    let turn = NEXT.fetch_add(1, Relaxed).checked_rem(workers.len());
    turn.map_or(main, |turn| &workers[turn]).spawn(connection);
}

pub fn alive_tasks() -> usize {
    RUNTIMES.get().into_iter().flat_map(Runtimes::all).map(|runtime| runtime.metrics().num_alive_tasks()).sum()
}
