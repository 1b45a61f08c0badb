//! A running command as a series of events. It runs at most once, and after it starts every failure is an exit code.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{StreamExt, stream::BoxStream};
use serde_json::value::RawValue;
use tokio::time::{Instant, Sleep};

use super::sandboxd::Cancellation;
use crate::{
    pipeline::{Authorized, RequestLog},
    refusal::Refusal,
    session::Workspace,
    shutdown,
};

/// How often a command's limits are checked. One timer is cheaper than waiting for each limit separately.
const TICK: Duration = Duration::from_millis(900);

/// A runtime that enforces the same timeout gives a better result than ours, because it has the output so far.
const WAIT_MARGIN: Duration = Duration::from_millis(500);
const RUN_MARGIN: Duration = Duration::from_secs(2);

/// How much output is read after the caller has left, in order to record the exit code.
const MAX_ABANDONED_OUTPUT: usize = 64 << 20;

#[derive(Clone, Copy, Debug, Default)]
pub struct Timeouts {
    /// How long the caller waits for the result.
    pub wait: Option<Duration>,
    /// How long the runtime should let the command run.
    pub run: Option<Duration>,
}

impl Timeouts {
    /// No command may outlast its tenant's limit.
    pub(super) fn within(self, limit: Duration) -> Self {
        let wait = self.wait.map_or(limit, |wait| wait.min(limit));
        Self { wait: Some(wait), run: self.run.map(|run| run.min(limit)) }
    }

    /// The limit that ends first, and when the gateway enforces it. With `margins`, the runtime enforces it before.
    fn earliest(self, margins: bool) -> Option<(Duration, Duration)> {
        let [wait_margin, run_margin] = if margins { [WAIT_MARGIN, RUN_MARGIN] } else { [Duration::ZERO; 2] };
        let limits = [(self.wait, wait_margin), (self.run, run_margin)].into_iter();
        limits.filter_map(|(limit, margin)| Some((limit?, limit? + margin))).min_by_key(|(_, enforced)| *enforced)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum OutputStream {
    Stdout,
    Stderr,
}

#[derive(Debug)]
pub enum Event {
    /// The id to which input and signals can be sent. Only a command with an open input or a terminal has this event.
    Started(u32),
    /// The command is still running. This comes about once a second.
    Waiting,
    /// Output as the command writes it, from a runtime that streams.
    Output(OutputStream, Bytes),
    /// A piece of a finished command's output. All pieces of one stream come before those of the other.
    Captured(OutputStream, JsonText),
    /// Always the last event.
    Exit(Exit),
}

#[derive(Debug)]
pub struct Exit {
    pub code: i32,
    pub timed_out: bool,
    /// Why the gateway has no result from the runtime, as a sentence for the caller.
    pub failure: Option<String>,
}

/// Text as a valid JSON string. Most output arrives and leaves in this form, so it is decoded only on request.
#[derive(Debug)]
pub struct JsonText(pub(super) Box<RawValue>);

impl JsonText {
    /// The JSON between the quotes.
    pub fn escaped(&self) -> &str {
        let quoted = self.0.get();
        &quoted[1..quoted.len() - 1]
    }

    /// The text's bytes, which are UTF-8 except where the JSON had half of a surrogate pair.
    pub fn decode(&self) -> Bytes {
        struct AsBytes;
        impl serde::de::Visitor<'_> for AsBytes {
            type Value = Bytes;

            fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
                formatter.write_str("a string")
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Bytes, E> {
                Ok(Bytes::copy_from_slice(bytes))
            }
        }
        serde::Deserializer::deserialize_bytes(&*self.0, AsBytes).expect("the string was validated")
    }
}

/// A runtime's events. They end with an exit or a failure.
pub(super) type Events = BoxStream<'static, Result<Event, Refusal>>;

/// A command that starts when it is first polled. If this is dropped earlier, the command is followed in the
/// background, so that it keeps its share of the budget and its exit code is recorded.
pub struct Execution(Option<Box<RunningCommand>>);

struct RunningCommand {
    events: Events,
    log: RequestLog,
    workspace: Arc<Workspace>,
    timeouts: Timeouts,
    /// Present if the runtime can stop the command.
    cancellation: Option<Cancellation>,
    cancels_on_drop: bool,
    /// When the command started, and the next check of its limits.
    clock: Option<(Instant, Pin<Box<Sleep>>)>,
}

impl Execution {
    pub(super) fn new(
        events: Events,
        authorized: &Authorized,
        timeouts: Timeouts,
        cancellation: Option<Cancellation>,
    ) -> Self {
        let log = authorized.log().clone();
        log.set_streaming();
        let workspace = authorized.lease().workspace().clone();
        Self(Some(Box::new(RunningCommand {
            events,
            log,
            workspace,
            timeouts,
            cancellation,
            cancels_on_drop: false,
            clock: None,
        })))
    }

    /// From now on, dropping this stops the command and all that it started. A legacy runtime cannot do that, so its
    /// command is still followed in the background.
    pub fn cancel_on_drop(&mut self) {
        if let Some(running) = &mut self.0 {
            running.cancels_on_drop = running.cancellation.is_some();
        }
    }

    /// The next event, or nothing after the exit.
    pub async fn next(&mut self) -> Option<Event> {
        let event = self.0.as_mut()?.next().await;
        if let Event::Exit(_) = event {
            self.0.take()?.log.set_delivered();
        }
        Some(event)
    }
}

impl Drop for Execution {
    fn drop(&mut self) {
        match self.0.take().filter(|running| running.clock.is_some()) {
            Some(mut running) if running.cancels_on_drop => running.cancel(),
            Some(running) => shutdown::spawn(running.finish_alone()),
            None => {}
        }
    }
}

impl RunningCommand {
    async fn next(&mut self) -> Event {
        let event = poll_fn(|cx| self.poll(cx)).await.unwrap_or_else(|refusal| {
            self.log.fail(&refusal);
            let timed_out = matches!(refusal, Refusal::UpstreamTimeout(_));
            let failure = match refusal {
                Refusal::Gone(_) => refusal.to_string(),
                _ if self.cancellation.is_none() => {
                    format!("{refusal}. The command was not sent again and may still be running")
                }
                Refusal::UpstreamTimeout(_) => refusal.to_string(),
                _ => format!("{refusal}. The command was cancelled and not sent again"),
            };
            self.cancel();
            Event::Exit(Exit { code: if timed_out { 124 } else { 125 }, timed_out, failure: Some(failure) })
        });
        if let Event::Exit(exit) = &event {
            self.log.set_exit_code(exit.code);
        }
        event
    }

    /// Stops the command, if the runtime can.
    fn cancel(&mut self) {
        let Some(cancellation) = self.cancellation.take() else { return };
        self.events = futures_util::stream::empty().boxed();
        if !self.workspace.ended.is_cancelled() {
            shutdown::spawn(cancellation.run());
        }
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<Event, Refusal>> {
        let limit = self.timeouts.earliest(self.cancellation.is_none());
        let next_check = |started: Instant, now: Instant| match limit {
            Some((_, enforced)) => (now + TICK).min(started + enforced),
            None => now + TICK,
        };
        let (started, tick) = self.clock.get_or_insert_with(|| {
            let now = Instant::now();
            (now, Box::pin(tokio::time::sleep_until(next_check(now, now))))
        });
        if tick.as_mut().poll(cx).is_pending() {
            let ended_early =
                || Err(Refusal::UpstreamFailed("The sandbox's response ended without an exit code".into()));
            return Poll::Ready(ready!(self.events.poll_next_unpin(cx)).unwrap_or_else(ended_early));
        }
        tick.as_mut().reset(next_check(*started, Instant::now()));
        Poll::Ready(match limit {
            Some((limit, enforced)) if started.elapsed() >= enforced => Err(match self.cancellation {
                Some(_) => Refusal::UpstreamTimeout(format!(
                    "The command was killed at its time limit of {} s",
                    limit.as_secs_f64()
                )),
                None => Refusal::timeout(limit),
            }),
            _ if self.workspace.ended.is_cancelled() => Err(Refusal::session_ended()),
            _ if shutdown::is_past() => Err(Refusal::gateway_stopped()),
            _ => Ok(Event::Waiting),
        })
    }

    async fn finish_alone(mut self: Box<Self>) {
        let mut output = 0;
        // sandboxd would kill a command whose output is no longer read.
        while output <= MAX_ABANDONED_OUTPUT || self.cancellation.is_some() {
            output += match self.next().await {
                Event::Started(_) | Event::Waiting => 0,
                Event::Output(_, bytes) => bytes.len(),
                Event::Captured(_, text) => text.escaped().len(),
                Event::Exit(_) => return,
            };
        }
        self.log.fail(&Refusal::TooLarge("The caller left, and the rest of the output was not read".into()));
    }
}
