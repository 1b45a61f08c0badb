//! Gathers queued records into batches, and tells their requests when the writer is done.
//!
//! This runs as a task beside the requests, so a whole batch costs one trip to the writer's thread and back.

use std::{
    mem,
    sync::{Arc, atomic::Ordering, mpsc},
    time::Duration,
};

use tokio::{
    sync::oneshot,
    time::{Instant, sleep, timeout_at},
};

use super::{
    log::LogState,
    refusal_limit,
    writer::{Batch, Job},
};

/// How long records that nobody waits for may wait for company.
const LINGER: Duration = Duration::from_millis(5);

/// A write that takes this long is a stall. It is well above a busy disk's pauses, and well below any SDK's timeout.
const WRITE_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) async fn run(state: Arc<LogState>, writer: mpsc::Sender<Job>) {
    let (mut batch, mut waiters) = (Batch::default(), Vec::new());
    let mut window_end = Instant::now() + refusal_limit::WINDOW;
    while due(&state, &mut window_end).await {
        // Every request that is ready to run gets into this batch, and a lone one waits for nothing.
        tokio::task::yield_now().await;
        let seal = {
            let mut queue = state.queue.lock();
            mem::swap(&mut queue.batch, &mut batch);
            mem::swap(&mut queue.waiters, &mut waiters);
            queue.sealed
        };
        let (done, written) = oneshot::channel();
        let _ = writer.send(Job { batch, seal, done });
        let Some(emptied) = wait(&state, written, &mut waiters).await else {
            return tracing::error!("the audit log's writer has stopped; every request will be refused");
        };
        batch = emptied;
        for waiter in waiters.drain(..) {
            let _ = waiter.send(());
        }
    }
}

/// Waits until a batch should be written. False once the log is dropped and nothing is left.
async fn due(state: &LogState, window_end: &mut Instant) -> bool {
    let mut linger_end = None;
    loop {
        let now = Instant::now();
        if now >= *window_end {
            state.end_window();
            *window_end = now + refusal_limit::WINDOW;
        }
        let deadline = {
            let queue = state.queue.lock();
            let filled = queue.batch.size() > 0;
            match (filled, !queue.waiters.is_empty() || linger_end.is_some_and(|end| now >= end)) {
                (_, true) => return true,
                _ if queue.closed => return filled,
                (true, _) => *linger_end.get_or_insert(now + LINGER),
                (false, _) => *window_end,
            }
        };
        let _ = timeout_at(deadline, state.wake.notified()).await;
    }
}

/// Waits for the writer, and refuses all requests for as long as it is stalled.
async fn wait(
    state: &LogState,
    mut written: oneshot::Receiver<Batch>,
    waiters: &mut Vec<oneshot::Sender<()>>,
) -> Option<Batch> {
    let mut failing = state.failing.clone();
    tokio::select! {
        biased;
        Ok(batch) = &mut written => return Some(batch),
        _ = failing.wait_for(|failing| *failing) => {}
        () = sleep(WRITE_TIMEOUT) => tracing::error!("the audit log's sink is blocked; requests are refused until it moves"),
    }
    {
        let mut queue = state.queue.lock();
        state.overdue.store(true, Ordering::Relaxed);
        queue.waiters.clear();
    }
    waiters.clear();
    if written.is_terminated() {
        return None;
    }
    let batch = written.await.ok()?;
    state.overdue.store(false, Ordering::Relaxed);
    tracing::info!("the audit log is being written again");
    Some(batch)
}

#[cfg(test)]
mod tests {
    use tokio::sync::{Notify, watch};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn requests_wait_three_seconds_for_a_write_and_no_longer() {
        for (milliseconds, still_waiting) in [(2_990, 1), (3_010, 0)] {
            let (_writer, failing) = watch::channel(false);
            let (queue, refusals, overdue) = Default::default();
            let state = LogState { queue, refusals, wake: Notify::new(), overdue, failing };
            let ((done, written), mut waiters) = (oneshot::channel(), vec![oneshot::channel().0]);
            let write = async {
                sleep(Duration::from_millis(milliseconds)).await;
                done.send(Batch::default()).ok();
            };
            assert!(tokio::join!(wait(&state, written, &mut waiters), write).0.is_some());
            assert_eq!(waiters.len(), still_waiting);
        }
    }
}
