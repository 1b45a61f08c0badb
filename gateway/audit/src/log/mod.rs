//! The queue between requests and the writer.

mod batcher;

use std::{
    cell::RefCell,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use rustls::sign::CertifiedKey;
use tokio::sync::{Notify, oneshot, watch};

use crate::{
    DecisionEntry, Event, LogOptions, OpenError, OutcomeEntry, SignedHead, encode,
    keys::{CheckpointKey, PublicKey},
    line::UnlinkedRecord,
    record::{CommonFields, RecordBody},
    refusal_limit::RefusalLimit,
    writer::{Batch, LogWriter, OpenedLog, Shares},
};

/// With this much queued, requests are refused: it is a thousand times a usual batch.
pub(super) const MAX_QUEUED: usize = 32 << 20;

/// With traffic stopped, only what was already running adds records, and they fit in as much again. Anything past
/// that is counted in a `lost` record, since the alternative is to lose the whole queue with the process.
pub(super) const MAX_QUEUED_EVENTS: usize = 2 * MAX_QUEUED;

/// Shutdown waits this long for a stalled sink.
const SEAL_TIMEOUT: Duration = Duration::from_secs(10);

/// Why a decision was not recorded. Its request must not start.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WriteError {
    #[error("the audit log cannot be written, so the request was not started; try again shortly")]
    Stalled,
    #[error(
        "this tenant has used up its audit storage budget: the audit log is nearly full, and the rest is kept for \
         other tenants; ask the operator to give the log more room"
    )]
    OverShare,
}

/// A decision that is on its way to the operating system.
#[must_use]
pub struct QueuedDecision {
    /// The size of the record.
    pub bytes: usize,
    written: oneshot::Receiver<()>,
}

impl QueuedDecision {
    /// Ends once the operating system has the record, or fails if that takes too long.
    pub async fn written(self) -> Result<(), WriteError> {
        self.written.await.map_err(|_| WriteError::Stalled)
    }
}

/// One replica's audit log.
pub struct Log {
    pub(super) state: Arc<LogState>,
    key: Arc<CheckpointKey>,
    replica: String,
    file: Option<Box<Path>>,
    heads: watch::Receiver<Option<SignedHead>>,
    resumed: Option<SignedHead>,
    shares: Arc<Shares>,
}

pub(super) struct LogState {
    pub queue: Mutex<RecordQueue>,
    pub refusals: Mutex<RefusalLimit>,
    /// Tells the batcher that the queue has become non-empty or urgent.
    pub wake: Notify,
    /// A batch is overdue.
    pub overdue: AtomicBool,
    /// The last write failed.
    pub failing: watch::Receiver<bool>,
}

#[derive(Default)]
pub(super) struct RecordQueue {
    pub batch: Batch,
    /// Each is told when the batch is written, and dropped if that takes too long.
    pub waiters: Vec<oneshot::Sender<()>>,
    /// The batcher will look at the queue within a few milliseconds, so only a waiting request needs to wake it.
    pub is_polled: bool,
    pub lost: u64,
    pub sealed: bool,
    pub closed: bool,
}

impl Log {
    /// Opens the sinks and continues the file's chain. Must be called inside a runtime.
    pub fn open(options: &LogOptions) -> Result<Arc<Self>, OpenError> {
        let (writer, opened) = LogWriter::open(options)?;
        let state = Arc::new(LogState {
            queue: Mutex::default(),
            refusals: Mutex::default(),
            wake: Notify::new(),
            overdue: AtomicBool::new(false),
            failing: opened.failing.clone(),
        });
        tokio::spawn(batcher::run(state.clone(), writer.spawn()?));
        let OpenedLog { key, replica, heads, resumed, file, shares, .. } = opened;
        Ok(Arc::new(Self { state, key, replica, file: file.map(Into::into), heads, resumed, shares }))
    }

    /// Queues the record. Unless the decision is advice, the caller must then record an outcome, whatever happens.
    pub fn decision(&self, entry: &DecisionEntry<'_>) -> Result<QueuedDecision, WriteError> {
        if self.state.overdue.load(Ordering::Relaxed) {
            return Err(WriteError::Stalled);
        }
        if self.shares.is_refused(entry.context.tenant.as_str()) {
            return Err(WriteError::OverShare);
        }
        let (waiter, written) = oneshot::channel();
        let bytes = with_line(&encode::decision(entry), |line| self.state.push_awaited(line, waiter))?;
        Ok(QueuedDecision { bytes, written })
    }

    /// Never blocks, and gives the record's size. The record is written within a few milliseconds.
    pub fn outcome(&self, entry: &OutcomeEntry<'_>) -> usize {
        self.state.push(&encode::outcome(entry))
    }

    /// Never blocks, like [`Self::outcome`].
    pub fn event(&self, event: Event<'_>) {
        let record = encode::event(event);
        let is_over_share = record.common.tenant.as_ref().is_some_and(|tenant| self.shares.is_refused(tenant));
        let admitted = self.state.refusals.lock().admit(record, is_over_share);
        if let Some(record) = admitted {
            self.state.push(&record);
        }
    }

    /// Says how many tenants share the log's room. Call it whenever the configuration is loaded.
    pub fn set_tenant_count(&self, count: usize) {
        self.shares.tenant_count.store(count, Ordering::Relaxed);
    }

    /// Whether records cannot be written at present.
    pub fn is_stalled(&self) -> bool {
        self.state.overdue.load(Ordering::Relaxed) || *self.state.failing.borrow()
    }

    /// Writes what is queued, signs it and waits for the disk. Later decisions are refused.
    pub async fn seal(&self) {
        self.state.end_window();
        let (waiter, written) = oneshot::channel();
        {
            let mut queue = self.state.queue.lock();
            queue.sealed = true;
            queue.waiters.push(waiter);
        }
        self.state.wake.notify_one();
        let sealed = async {
            // A stall drops the waiter, but may yet end in time.
            let _ = written.await;
            self.heads().wait_for(|head| head.as_ref().is_some_and(|head| head.sealed)).await.is_ok()
        };
        if tokio::time::timeout(SEAL_TIMEOUT, sealed).await != Ok(true) {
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

    pub fn public_key(&self) -> PublicKey {
        self.key.public()
    }

    /// The signing key as a TLS identity, with which replicas prove themselves to each other.
    pub fn tls_identity(&self) -> CertifiedKey {
        self.key.identity()
    }

    /// The latest checkpoint that has reached the disk.
    pub fn heads(&self) -> watch::Receiver<Option<SignedHead>> {
        self.heads.clone()
    }

    /// Whether the log, as this process found it, went as far as `head`.
    pub fn continues(&self, head: &SignedHead) -> bool {
        let reaches = |last: &SignedHead| last.chain == head.chain && (last.seq > head.seq || last.line == head.line);
        self.resumed.as_ref().is_some_and(reaches)
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.state.end_window();
        self.state.queue.lock().closed = true;
        self.state.wake.notify_one();
    }
}

impl LogState {
    fn push(&self, record: &UnlinkedRecord<'_>) -> usize {
        with_line(record, |line| {
            let mut queue = self.queue.lock();
            if queue.batch.size() >= MAX_QUEUED_EVENTS {
                queue.lost += 1;
                return 0;
            }
            let first = queue.batch.size() == 0 && !queue.is_polled;
            queue.batch.push(line);
            drop(queue);
            if first {
                self.wake.notify_one();
            }
            line.len()
        })
    }

    fn push_awaited(&self, line: &[u8], waiter: oneshot::Sender<()>) -> Result<usize, WriteError> {
        let mut queue = self.queue.lock();
        // The batcher sets `overdue` under this lock, so no request can start to wait after a stall was noticed.
        if queue.sealed || queue.batch.size() >= MAX_QUEUED || self.overdue.load(Ordering::Relaxed) {
            return Err(WriteError::Stalled);
        }
        let first = queue.waiters.is_empty();
        queue.batch.push(line);
        queue.waiters.push(waiter);
        drop(queue);
        if first {
            self.wake.notify_one();
        }
        Ok(line.len())
    }

    /// Records whatever has only been counted so far.
    pub fn end_window(&self) {
        let refusals = std::mem::take(&mut *self.refusals.lock());
        for record in refusals.summaries() {
            self.push(&record);
        }
        let mut queue = self.queue.lock();
        if queue.lost > 0 {
            let common = CommonFields { count: Some(std::mem::take(&mut queue.lost)), ..CommonFields::default() };
            with_line(&UnlinkedRecord { common, body: RecordBody::Lost }, |line| queue.batch.push(line));
        }
    }
}

/// Serialises a record into this thread's buffer, so that the queue is locked only for a copy.
fn with_line<T>(record: &UnlinkedRecord<'_>, use_line: impl FnOnce(&[u8]) -> T) -> T {
    thread_local!(static LINE: RefCell<Vec<u8>> = RefCell::default());
    LINE.with_borrow_mut(|line| {
        line.clear();
        record.write(line);
        use_line(line)
    })
}
