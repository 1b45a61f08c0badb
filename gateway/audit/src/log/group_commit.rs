//! Lets the requests of one thread share a flush, so that they cost one trip to the writer's thread and back.

use std::{mem, sync::Arc};

use parking_lot::Mutex;
use thread_local::ThreadLocal;
use tokio::sync::oneshot;

use crate::queue::RecordQueue;

/// The requests that wait for their thread's next flush. `None` while no task is flushing for that thread.
type Waiters = Mutex<Option<Vec<oneshot::Sender<()>>>>;

#[derive(Default)]
pub(super) struct GroupCommit(ThreadLocal<Arc<Waiters>>);

impl GroupCommit {
    /// The receiver completes once all that is queued now is written, and fails if the log stalls.
    pub fn join(&self, queue: &Arc<RecordQueue>) -> oneshot::Receiver<()> {
        let (waiter, written) = oneshot::channel();
        let waiters = self.0.get_or_default();
        let mut group = waiters.lock();
        let is_first = group.is_none();
        group.get_or_insert_default().push(waiter);
        drop(group);
        if is_first {
            tokio::spawn(flush_while_awaited(queue.clone(), waiters.clone()));
        }
        written
    }
}

async fn flush_while_awaited(queue: Arc<RecordQueue>, waiters: Arc<Waiters>) {
    loop {
        // Every request that is ready to run gets into this group, and a lone request waits for nothing.
        tokio::task::yield_now().await;
        let group = waiters.lock().as_mut().map(mem::take).unwrap_or_default();
        if queue.flush().await.is_err() {
            // Those that have arrived meanwhile wait for the same stalled write.
            *waiters.lock() = None;
            return;
        }
        for waiter in group {
            let _ = waiter.send(());
        }
        if waiters.lock().take_if(|next| next.is_empty()).is_some() {
            return;
        }
    }
}
