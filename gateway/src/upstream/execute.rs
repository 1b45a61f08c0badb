//! Running a command at most once. After its first byte has gone upstream, every failure is an exit code.

use std::{
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use futures_util::future::BoxFuture;
use http::StatusCode;
use http_body::{Frame, SizeHint};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Head, Outbound, Witness, broke, failed, in_time, pool::Answer, scan::Scanner};
use crate::{
    http::response::{
        BoxError, Response, {self},
    },
    refusal::Refusal,
    shutdown,
};

/// A result up to this size is passed on whole. A longer one streams, since the sandbox controls its size.
const WINDOW: usize = 256 * 1024;
const HEAD_WITHIN: Duration = Duration::from_millis(900);

/// The exit code and the answer for a command that was refused, if its caller would not see the reason in an error.
pub fn not_run(refusal: &Refusal) -> Option<(i32, Response)> {
    let (code, consequence) = match refusal {
        Refusal::Denied(_) => (126, ""),
        Refusal::Gone(_) => (125, ". The command did not run"),
        _ => return None,
    };
    let mut result = members(code, refusal, consequence);
    result["stdout"] = json!("");
    Some((code, response::json(StatusCode::OK, &result)))
}

/// A result, but for its `stdout`.
fn members(code: i32, refusal: &Refusal, consequence: &str) -> Value {
    let stderr = one_line(&format!("{refusal}{consequence}"));
    let mut result = json!({ "stderr": stderr, "exit_code": code });
    match refusal {
        Refusal::Denied(denial) => result["denial"] = json!(denial),
        Refusal::UpstreamTimeout(_) => result["timed_out"] = json!(true),
        _ => {}
    }
    result
}

/// One line with at most one colon: deepagents reads a line with two as a match from grep, and crashes on it.
fn one_line(text: &str) -> String {
    let text =
        text.replace(|character: char| character.is_control() || matches!(character, '\u{2028}' | '\u{2029}'), " ");
    match text.split_once(':') {
        Some((first, rest)) => format!("{first}:{}", rest.replace(": ", " - ").replace(':', "\u{2236}")),
        None => text,
    }
}

pub(super) async fn send(outbound: Outbound, head: Head, mut witness: impl Witness) -> Response {
    witness.report().status = Some(StatusCode::OK);
    let mut output = Output { next: Some(Box::pin(start(outbound, witness))), ready: None, phase: Phase::HeadUnsent };
    if head == Head::Soon {
        output.phase = Phase::Started;
        tokio::time::timeout(HEAD_WITHIN, poll_fn(|cx| output.fill(cx))).await.ok();
    }
    response::with_body(StatusCode::OK, response::JSON, output.boxed_unsync())
}

/// The next piece of the result, and what follows it.
enum Step<W> {
    More(Bytes, BoxFuture<'static, Step<W>>),
    Last(Bytes, W),
}

async fn start<W: Witness>(outbound: Outbound, witness: W) -> Step<W> {
    let Outbound { connection, request, timeout, .. } = outbound;
    let limit = timeout.map(|timeout| (Instant::now(), timeout));
    let answer = in_time(limit, async {
        match connection.send(request).await.map_err(broke)? {
            response if response.status() == StatusCode::OK => Ok(response.into_body()),
            response => Err(Box::pin(failed(response)).await),
        }
    });
    match answer.await {
        Ok(answer) => {
            Run { answer, limit, scanner: Scanner::default(), held: BytesMut::new(), begun: false }.step(witness).await
        }
        Err(refusal) => fail(refusal, false, witness),
    }
}

/// If part of the result has gone out, it ends inside a string. The failure then closes that and adds its own members.
fn fail<W: Witness>(refusal: Refusal, begun: bool, mut witness: W) -> Step<W> {
    let code = if matches!(refusal, Refusal::UpstreamTimeout(_)) { 124 } else { 125 };
    let members = members(code, &refusal, ". The command was not sent again and may still be running");
    let bytes = members.to_string().replacen('{', if begun { r#"","# } else { r#"{"stdout":"","# }, 1);
    let report = witness.report();
    (report.exit_code, report.failure) = (Some(code), Some(refusal));
    Step::Last(bytes.into(), witness)
}

struct Run {
    answer: Answer,
    limit: Option<(Instant, Duration)>,
    scanner: Scanner,
    held: BytesMut,
    begun: bool,
}

impl Run {
    async fn step<W: Witness>(mut self, mut witness: W) -> Step<W> {
        match in_time(self.limit, self.read()).await {
            Ok((bytes, Some(code))) => {
                witness.report().exit_code = Some(code);
                Step::Last(bytes, witness)
            }
            Ok((bytes, None)) => Step::More(bytes, self.resume(witness)),
            Err(refusal) => fail(refusal, self.begun, witness),
        }
    }

    fn resume<W: Witness>(mut self, witness: W) -> BoxFuture<'static, Step<W>> {
        self.begun = true;
        Box::pin(self.step(witness))
    }

    /// The next window of the result, or its end together with the exit code.
    async fn read(&mut self) -> Result<(Bytes, Option<i32>), Refusal> {
        let malformed = || Refusal::UpstreamFailed("The sandbox's answer is not a command's result".into());
        let mut cut = None;
        while let Some(frame) = self.answer.frame().await {
            let chunk = frame.map_err(broke)?.into_data().unwrap_or_default();
            cut = self.scanner.feed(&chunk).map(|offset| self.held.len() + offset).or(cut);
            self.held.extend_from_slice(&chunk);
            if self.held.len() > WINDOW && self.scanner.exit_code().is_none() {
                return Ok((self.held.split_to(cut.ok_or_else(malformed)?).freeze(), None));
            }
            if self.held.len() > 4 * WINDOW {
                return Err(malformed());
            }
        }
        Ok((std::mem::take(&mut self.held).freeze(), Some(self.scanner.exit_code().ok_or_else(malformed)?)))
    }
}

#[derive(PartialEq)]
enum Phase {
    HeadUnsent,
    HeadSent,
    Started,
}

/// The body of the caller's answer. It runs the command as it is read, and lets it finish if the caller leaves.
struct Output<W: Witness> {
    next: Option<BoxFuture<'static, Step<W>>>,
    ready: Option<Bytes>,
    phase: Phase,
}

impl<W: Witness> Output<W> {
    fn fill(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let (None, Some(next)) = (&self.ready, &mut self.next) {
            (self.ready, self.next) = match ready!(next.as_mut().poll(cx)) {
                Step::More(bytes, next) => (Some(bytes), Some(next)),
                Step::Last(bytes, mut witness) => {
                    witness.report().delivered = true;
                    (Some(bytes), None)
                }
            };
        }
        Poll::Ready(())
    }
}

impl<W: Witness> http_body::Body for Output<W> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if self.phase == Phase::HeadUnsent {
            // hyper writes the head out when the body has nothing for it.
            self.phase = Phase::HeadSent;
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        self.phase = Phase::Started;
        ready!(self.fill(cx));
        Poll::Ready(self.ready.take().map(|bytes| Ok(Frame::data(bytes))))
    }

    fn is_end_stream(&self) -> bool {
        self.next.is_none() && self.ready.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        match self.next {
            Some(_) => SizeHint::default(),
            None => SizeHint::with_exact(self.ready.as_ref().map_or(0, Bytes::len) as u64),
        }
    }
}

impl<W: Witness> Drop for Output<W> {
    fn drop(&mut self) {
        if let (Phase::Started, Some(mut next)) = (&self.phase, self.next.take()) {
            shutdown::spawn(async move {
                while let Step::More(_, rest) = next.await {
                    next = rest;
                }
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::one_line;

    #[test]
    fn a_reason_is_one_line_with_at_most_one_colon() {
        assert_eq!(one_line("Denied: use\nhttps://a.example: now"), "Denied: use https∶//a.example - now");
        assert_eq!(one_line("no colon"), "no colon");
    }
}
