//! Reads this replica's own log for one query, on a thread of its own.

use std::{
    io,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use sandgate_audit::{
    Filter, Log,
    filter::Matcher,
    read::{Input, Unanswered},
};
use tokio::sync::{OwnedSemaphorePermit, mpsc};

use super::feed::{CAUGHT_UP, LineChunks};

const CHUNK: usize = 64 << 10;

/// A scan sends something this often, if only an empty line, so that a slow one differs from a dead one.
const HEARTBEAT: Duration = Duration::from_secs(1);

/// How often a follower looks for new records.
const POLL: Duration = Duration::from_millis(100);

pub(super) fn start(
    log: &Log,
    filter: &Filter,
    matcher: Matcher,
    permit: OwnedSemaphorePermit,
) -> Result<LineChunks, String> {
    let file = log.file().ok_or("it writes to stdout and keeps no file; read its container's log instead")?.to_owned();
    let (sender, mut receiver) = mpsc::channel(2);
    let mut scan = Scan { filter: filter.clone(), matcher, sender, chunk: Vec::new(), sent: Instant::now() };
    let replica = log.replica().to_owned();
    let run = move || {
        if let Err(error) = scan.run(&file) {
            scan.chunk.extend(Unanswered { replica, error: error.to_string() }.to_line());
        }
        // Before the end is seen, so that a caller's next query finds room.
        drop(permit);
        let _ = scan.send();
    };
    thread::Builder::new().name("audit-query".into()).spawn(run).map_err(|error| error.to_string())?;
    Ok(stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok).boxed())
}

struct Scan {
    filter: Filter,
    matcher: Matcher,
    sender: mpsc::Sender<Bytes>,
    chunk: Vec<u8>,
    sent: Instant,
}

impl Scan {
    fn run(&mut self, file: &Path) -> io::Result<()> {
        let mut input = Input::since(file, self.filter.since)?;
        self.catch_up(&mut input)?;
        if self.filter.follow {
            self.chunk.extend(CAUGHT_UP);
        }
        while self.filter.follow {
            self.send()?;
            thread::sleep(POLL);
            self.catch_up(&mut input)?;
        }
        Ok(())
    }

    fn catch_up(&mut self, input: &mut Input) -> io::Result<()> {
        let everything = self.filter == Filter::default();
        while input.advance()? {
            // Whose a damaged line is cannot be known, so it goes only to those who may see all.
            if everything
                || self.matcher.accept(input.line()).map_or(self.filter.tenant.is_none(), |found| found.is_some())
            {
                self.chunk.extend_from_slice(input.line());
                self.chunk.push(b'\n');
            }
            if self.chunk.len() >= CHUNK || (input.records.is_multiple_of(256) && self.sent.elapsed() >= HEARTBEAT) {
                self.send()?;
            }
        }
        Ok(())
    }

    /// Fails once nobody is listening.
    fn send(&mut self) -> io::Result<()> {
        let chunk =
            if self.chunk.is_empty() { Bytes::from_static(b"\n") } else { std::mem::take(&mut self.chunk).into() };
        self.sent = Instant::now();
        self.sender.blocking_send(chunk).map_err(io::Error::other)
    }
}
