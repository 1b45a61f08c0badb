//! The queue between requests and the writer.

use std::{
    cell::RefCell,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures_util::TryFutureExt;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};

use super::{
    DecisionEntry, Event, Head, OpenError, Outcome, encode,
    fields::Fields,
    flood::Flood,
    keys::SigningKey,
    pump,
    record::Kind,
    writer::{Batch, Writer},
};
use crate::{config, refusal::Refusal};

/// With this much queued, requests are refused: it is a thousand times a usual batch.
pub(super) const MAX_QUEUED: usize = 32 << 20;

/// With traffic stopped, only what was already running adds records, and they fit in as much again. Anything past
/// that is counted in a `lost` record, since the alternative is to lose the whole queue with the process.
pub(super) const MAX_QUEUED_EVENTS: usize = 2 * MAX_QUEUED;

/// Shutdown waits this long for a stalled sink.
const SEAL_PATIENCE: Duration = Duration::from_secs(10);

/// One replica's audit log.
pub struct Log {
    pub(super) shared: Arc<Shared>,
    pub(super) key: Arc<SigningKey>,
    replica: String,
    file: Option<Box<Path>>,
    heads: watch::Receiver<Option<Head>>,
    resumed: Option<Head>,
}

pub(super) struct Shared {
    pub queue: Mutex<Queue>,
    pub flood: Mutex<Flood>,
    /// Tells the pump that the queue has become non-empty or urgent.
    pub wake: Notify,
    /// A batch is overdue.
    pub overdue: AtomicBool,
    /// The last write failed.
    pub failing: watch::Receiver<bool>,
}

#[derive(Default)]
pub(super) struct Queue {
    pub batch: Batch,
    /// Each is told when the batch is written, and dropped if that takes too long.
    pub waiters: Vec<oneshot::Sender<()>>,
    pub lost: u64,
    pub sealed: bool,
    pub closed: bool,
}

impl Log {
    /// Opens the sinks and continues the file's chain. Must be called inside a runtime.
    pub fn open(config: &config::Audit) -> Result<Arc<Self>, OpenError> {
        let (writer, opened) = Writer::open(config)?;
        let shared = Arc::new(Shared {
            queue: Mutex::default(),
            flood: Mutex::default(),
            wake: Notify::new(),
            overdue: AtomicBool::new(false),
            failing: opened.failing,
        });
        tokio::spawn(pump::run(shared.clone(), writer.spawn()?));
        let (key, replica, heads, resumed) = (opened.key, opened.replica, opened.heads, opened.resumed);
        Ok(Arc::new(Self { shared, key, replica, file: opened.file.map(Into::into), heads, resumed }))
    }

    /// Queues the record, after which the caller owes an [`Outcome`] whatever happens. The future ends once the
    /// operating system has the record, or fails if that takes too long.
    pub fn decision(
        &self,
        decision: &DecisionEntry<'_>,
    ) -> Result<impl Future<Output = Result<(), Refusal>> + use<>, Refusal> {
        let (waiter, written) = oneshot::channel();
        let queued = !self.shared.overdue.load(Ordering::Relaxed)
            && with_scratch(|record| {
                encode::decision(record, decision);
                self.shared.push_awaited(record, waiter)
            });
        queued.then(|| written.map_err(|_| stalled())).ok_or_else(stalled)
    }

    /// Never blocks. The record is written with the next batch, within a few milliseconds.
    pub fn outcome(&self, outcome: &Outcome<'_>) {
        with_scratch(|record| {
            encode::outcome(record, outcome);
            self.shared.push(record);
        });
    }

    /// Never blocks, like [`Self::outcome`].
    pub fn event(&self, event: Event<'_>) {
        with_scratch(|record| {
            let group = encode::event(record, &event);
            if group
                .is_none_or(|group| self.shared.flood.lock().admits(group.kind, group.tenant, &record[group.fields]))
            {
                self.shared.push(record);
            }
        });
    }

    /// Whether records cannot be written at present.
    pub fn is_stalled(&self) -> bool {
        self.shared.overdue.load(Ordering::Relaxed) || *self.shared.failing.borrow()
    }

    /// Writes what is queued, signs it and waits for the disk. Later decisions are refused.
    pub async fn seal(&self) {
        self.shared.end_window();
        let (waiter, written) = oneshot::channel();
        {
            let mut queue = self.shared.queue.lock();
            queue.sealed = true;
            queue.waiters.push(waiter);
        }
        self.shared.wake.notify_one();
        let sealed = async {
            // A stall drops the waiter, but may yet end in time.
            let _ = written.await;
            self.heads().wait_for(|head| head.as_ref().is_some_and(|head| head.sealed)).await.is_ok()
        };
        if tokio::time::timeout(SEAL_PATIENCE, sealed).await != Ok(true) {
            tracing::error!("the audit log is stalled and was not sealed; its last outcomes may be missing");
        }
    }

    /// This replica's name in its records.
    pub fn replica(&self) -> &str {
        &self.replica
    }

    pub fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    pub fn public_key(&self) -> super::keys::PublicKey {
        self.key.public()
    }

    /// The latest checkpoint that has reached the disk.
    pub fn heads(&self) -> watch::Receiver<Option<Head>> {
        self.heads.clone()
    }

    /// Whether the log, as this process found it, went as far as `head`.
    pub fn continues(&self, head: &Head) -> bool {
        let reaches = |last: &Head| last.chain == head.chain && (last.seq > head.seq || last.line == head.line);
        self.resumed.as_ref().is_some_and(reaches)
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.shared.end_window();
        self.shared.queue.lock().closed = true;
        self.shared.wake.notify_one();
    }
}

impl Shared {
    fn push(&self, record: &[u8]) {
        let mut queue = self.queue.lock();
        if queue.batch.size() >= MAX_QUEUED_EVENTS {
            queue.lost += 1;
            return;
        }
        let first = queue.batch.size() == 0;
        queue.batch.push(record);
        drop(queue);
        if first {
            self.wake.notify_one();
        }
    }

    fn push_awaited(&self, record: &[u8], waiter: oneshot::Sender<()>) -> bool {
        let mut queue = self.queue.lock();
        // The pump sets `overdue` under this lock, so no waiter can slip in behind a stall.
        if queue.sealed || queue.batch.size() >= MAX_QUEUED || self.overdue.load(Ordering::Relaxed) {
            return false;
        }
        let first = queue.waiters.is_empty();
        queue.batch.push(record);
        queue.waiters.push(waiter);
        drop(queue);
        if first {
            self.wake.notify_one();
        }
        true
    }

    /// Records whatever has only been counted so far.
    pub fn end_window(&self) {
        let flood = std::mem::take(&mut *self.flood.lock());
        flood.summaries().iter().for_each(|record| self.push(record));
        let mut queue = self.queue.lock();
        if queue.lost > 0 {
            let mut record = Vec::new();
            Fields::record(&mut record, Kind::Lost).value("count", std::mem::take(&mut queue.lost));
            queue.batch.push(&record);
        }
    }
}

fn stalled() -> Refusal {
    Refusal::Unavailable("the audit log cannot be written, so the request was not started; try again shortly".into())
}

/// Records are encoded outside the queue's lock, since masking a large one takes a while.
fn with_scratch<T>(use_it: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    thread_local!(static SCRATCH: RefCell<Vec<u8>> = RefCell::default());
    SCRATCH.with_borrow_mut(|scratch| {
        scratch.clear();
        use_it(scratch)
    })
}

#[cfg(test)]
impl Log {
    /// A log in `audit.jsonl` of a new folder.
    pub fn temporary() -> (Arc<Self>, tempfile::TempDir) {
        let folder = tempfile::tempdir().unwrap();
        let file = Some(config::FilePath(folder.path().join("audit.jsonl")));
        (Self::open(&config::Audit { file, ..Default::default() }).unwrap(), folder)
    }

    pub fn records_in(folder: &tempfile::TempDir) -> Vec<super::Record> {
        let text = std::fs::read_to_string(folder.path().join("audit.jsonl")).unwrap();
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}
