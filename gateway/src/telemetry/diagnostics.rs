//! Diagnostics on stderr. A reader that stalls costs lines, never a request's time.
//!
//! `tracing-appender` is not used because it reports a stall on stdout, which carries the audit log.

use std::{
    io::{self, Write},
    sync::{LazyLock, mpsc},
    thread,
    time::{Duration, Instant},
};

use prometheus_client::metrics::counter::Counter;
use tracing_subscriber::{EnvFilter, filter::LevelFilter};

/// Far more than any burst of start-up or reload messages, and about a megabyte of lines.
pub(super) const QUEUED_LINES: usize = 4096;
/// How long an exit waits for a stalled stderr.
const EXIT_WAIT: Duration = Duration::from_secs(2);

pub(super) static DROPPED: LazyLock<Counter> = LazyLock::new(Counter::default);

/// Sends `tracing` events to stderr, filtered by `SANDGATE_LOG` (by default `info`).
pub fn init() -> Guard {
    let (queue, guard) = start(io::stderr());
    let filter = EnvFilter::builder()
        .with_env_var("SANDGATE_LOG")
        .with_default_directive(LevelFilter::INFO.into())
        .from_env_lossy();
    // A second call keeps the first subscriber.
    let _ = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .with_writer(move || queue.clone())
        .try_init();
    guard
}

pub(super) fn start(mut sink: impl Write + Send + 'static) -> (Queue, Guard) {
    let (sender, receiver) = mpsc::sync_channel(QUEUED_LINES);
    thread::spawn(move || {
        for message in receiver {
            match message {
                StderrJob::Line(line) if sink.write_all(&line).is_err() => drop(DROPPED.inc()),
                StderrJob::Line(_) => {}
                StderrJob::Written(signal) => drop(signal),
            }
        }
    });
    (Queue(sender.clone()), Guard(sender))
}

enum StderrJob {
    Line(Vec<u8>),
    /// Dropped once every earlier line is written.
    Written(mpsc::Sender<()>),
}

#[derive(Clone)]
pub(super) struct Queue(mpsc::SyncSender<StderrJob>);

impl Write for Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.0.try_send(StderrJob::Line(line.into())).is_err() {
            DROPPED.inc();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes out the queued lines when dropped.
#[must_use = "lines may be lost at exit unless this is held until then"]
pub struct Guard(mpsc::SyncSender<StderrJob>);

impl Drop for Guard {
    fn drop(&mut self) {
        let deadline = Instant::now() + EXIT_WAIT;
        let (signal, written) = mpsc::channel();
        let mut message = StderrJob::Written(signal);
        while let Err(mpsc::TrySendError::Full(unsent)) = self.0.try_send(message) {
            if Instant::now() > deadline {
                return;
            }
            message = unsent;
            thread::sleep(Duration::from_millis(1));
        }
        let _ = written.recv_timeout(deadline.saturating_duration_since(Instant::now()));
    }
}
