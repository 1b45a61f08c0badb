//! Gathers queued records into batches, and tells their requests when the writer is done.
//!
//! This runs as a task beside the requests, so a whole batch costs one trip to the writer's thread and back.

use std::{
    mem,
    pin::Pin,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use tokio::{
    sync::oneshot,
    time::{Instant, Sleep, sleep, sleep_until},
};

use super::LogState;
use crate::{
    refusal_limit,
    writer::{Batch, WriteJob, WriterHandle},
};

/// How long a record that no request waits for stays queued, so that it can share a write.
const LINGER: Duration = Duration::from_millis(5);

/// A write that takes this long is a stall. It is well above a busy disk's pauses, and well below any SDK's timeout.
const WRITE_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) async fn run(state: Arc<LogState>, writer: WriterHandle) {
    let mut batch = Batch::default();
    let mut waiters = Vec::new();
    let mut schedule = Schedule::new();
    while schedule.wait_until_due(&state).await {
        // Every request that is ready to run gets into this batch, and a lone request waits for nothing.
        tokio::task::yield_now().await;
        let seal = {
            let mut queue = state.queue.lock();
            mem::swap(&mut queue.batch, &mut batch);
            mem::swap(&mut queue.waiters, &mut waiters);
            queue.sealed
        };
        let (done, written) = oneshot::channel();
        writer.send(WriteJob { batch, seal, done });
        let Some(emptied) = wait(&state, written, &mut waiters).await else {
            return tracing::error!("the audit log's writer has stopped; every request will be refused");
        };
        batch = emptied;
        for waiter in waiters.drain(..) {
            let _ = waiter.send(());
        }
    }
}

/// When batches are written.
///
/// While records keep coming, one timer ticks every [`LINGER`]. A timer for each record would cost two system calls
/// for each request, because tokio wakes its own I/O driver whenever a new timer is the earliest.
struct Schedule {
    timer: Pin<Box<Sleep>>,
    window_end: Instant,
}

impl Schedule {
    fn new() -> Self {
        let window_end = Instant::now() + refusal_limit::WINDOW;
        Self { timer: Box::pin(sleep_until(window_end)), window_end }
    }

    /// False once the log is dropped and nothing is left to write.
    async fn wait_until_due(&mut self, state: &LogState) -> bool {
        loop {
            let has_ticked = tokio::select! {
                biased;
                () = &mut self.timer => true,
                () = state.wake.notified() => false,
            };
            if has_ticked && Instant::now() >= self.window_end {
                state.end_window();
                self.window_end = Instant::now() + refusal_limit::WINDOW;
            }
            let mut queue = state.queue.lock();
            let is_awaited = !queue.waiters.is_empty();
            let is_active = is_awaited || queue.batch.size() > 0;
            if has_ticked || (is_active && !queue.is_polled) {
                queue.is_polled = is_active;
                self.timer.as_mut().reset(if is_active { Instant::now() + LINGER } else { self.window_end });
            }
            if is_awaited || (is_active && has_ticked) || queue.closed {
                return is_active;
            }
        }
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
        () = sleep(WRITE_TIMEOUT) => tracing::error!("the audit log's file or stdout is blocked; requests are refused until it can be written"),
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
