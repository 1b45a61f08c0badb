//! A command's events as the response to `/execute`: one JSON result, or server-sent events.

use std::{convert::Infallible, time::Duration};

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream};
use http::{HeaderMap, HeaderValue, StatusCode, header};
use http_body::Frame;
use http_body_util::{BodyExt, BodyStream, StreamBody};
use serde::Serialize;
use serde_json::json;
use tokio::time::Instant;

use crate::{
    frontend::output::{MAX_COLLECTED, TruncatedOutput},
    http::response::{self, BoxError, Response},
    pipeline::RequestLog,
    refusal::Refusal,
    transport::{Event, Execution, Exit, OutputStream},
};

/// A silent command's response gets white space this often. Stock nginx cuts a response that is silent for 60 s.
const KEEP_ALIVE: Duration = Duration::from_secs(20);

/// A result is sent in pieces once this much of it is ready.
const FLUSH_BYTES: usize = 128 * 1024;

const EVENT_STREAM: &str = "text/event-stream";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Json,
    /// The events `stdout` and `stderr` carry output as it is written. The last event, `result`, holds the JSON result.
    EventStream,
}

/// When the caller gets its 200 head.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Head {
    /// Before the command's first byte goes upstream. Older SDKs send a command again unless they have seen a head.
    First,
    /// With the result, or after a second without one.
    Soon,
}

impl Format {
    pub fn accepted(headers: &HeaderMap) -> Self {
        let accept = headers.get(header::ACCEPT).and_then(|value| value.to_str().ok());
        if accept.is_some_and(|accept| accept.contains(EVENT_STREAM)) { Self::EventStream } else { Self::Json }
    }

    pub fn response(self, body: response::Body) -> Response {
        if self == Self::Json {
            return response::with_body(StatusCode::OK, response::JSON, body);
        }
        let mut response = response::with_body(StatusCode::OK, HeaderValue::from_static(EVENT_STREAM), body);
        // nginx would otherwise hold the events back until its buffer is full.
        response.headers_mut().insert("x-accel-buffering", HeaderValue::from_static("no"));
        response
    }

    /// Bytes that a client ignores.
    pub fn filler(self) -> &'static str {
        if self == Self::Json { " " } else { ":\n\n" }
    }

    /// What goes before and after the JSON result.
    fn result_frame(self) -> (&'static str, &'static str) {
        if self == Self::Json { ("", "") } else { ("event: result\ndata: ", "\n\n") }
    }
}

/// Turns a refusal into a command's result where the SDKs would otherwise hide its reason from the agent.
pub fn refused_exit(refusal: &Refusal, log: &RequestLog) -> Option<Exit> {
    let is_for_agent = matches!(refusal, Refusal::Denied(_) | Refusal::Gone(_) | Refusal::Misconfigured(_));
    is_for_agent.then(|| exit_of(refusal, log))
}

fn exit_of(refusal: &Refusal, log: &RequestLog) -> Exit {
    let (code, message) = match refusal {
        Refusal::Denied(_) => (126, refusal.to_string()),
        _ => (125, format!("{refusal}. The command did not run")),
    };
    log.fail(refusal);
    log.set_exit_code(code);
    Exit { code, timed_out: false, failure: Some(one_line(&message)) }
}

pub fn not_run(refusal: Refusal, format: Format, log: &RequestLog) -> Result<Response, Refusal> {
    let Some(exit) = refused_exit(&refusal, log) else { return Err(refusal) };
    Ok(refused_result(&exit, refusal, format, log))
}

fn refused_result(exit: &Exit, refusal: Refusal, format: Format, log: &RequestLog) -> Response {
    let mut result = json!({ "stdout": "", "stderr": exit.failure, "exit_code": exit.code });
    if let Refusal::Denied(denial) = refusal {
        result["denial"] = json!(denial);
    }
    let (before, after) = format.result_frame();
    log.set_delivered();
    format.response(response::full(format!("{before}{result}{after}")))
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

pub async fn respond(mut execution: Execution, log: RequestLog, format: Format, head: Head) -> Response {
    if format == Format::EventStream {
        execution.cancel_on_drop();
    }
    let mut writer = Writer::new(execution, log, format);
    let first = if head == Head::Soon { writer.next_piece().await } else { None };
    if writer.is_finished {
        return format.response(response::full(first.unwrap_or_default()));
    }
    // hyper writes the head when the body has nothing ready, so the command starts only after that.
    let first = stream::once(async {
        tokio::task::yield_now().await;
        first.unwrap_or_default()
    });
    let rest = stream::unfold(Box::new(writer), |mut writer| async { Some((writer.next_piece().await?, writer)) });
    let frames = first.chain(rest).map(|piece| Ok::<_, Infallible>(Frame::data(piece)));
    format.response(BodyExt::boxed_unsync(StreamBody::new(frames).map_err(BoxError::from)))
}

/// The response to a command that waits for approval. Its head goes out now, so that no client sends it again.
pub fn respond_later(
    starting: BoxFuture<'static, Result<Execution, Refusal>>,
    log: RequestLog,
    format: Format,
) -> Response {
    log.set_streaming();
    let responding = async move {
        match starting.await {
            Ok(execution) => respond(execution, log, format, Head::First).await,
            Err(refusal) => refused_result(&exit_of(&refusal, &log), refusal, format, &log),
        }
    };
    let bodies = stream::unfold(Some(responding.boxed()), move |responding| async move {
        let mut responding = responding?;
        Some(match tokio::time::timeout(KEEP_ALIVE, &mut responding).await {
            Ok(response) => (response.into_body(), None),
            Err(_) => (response::full(format.filler()), Some(responding)),
        })
    });
    format.response(BodyExt::boxed_unsync(StreamBody::new(bodies.flat_map(BodyStream::new))))
}

struct Writer {
    execution: Execution,
    log: RequestLog,
    format: Format,
    buffer: Vec<u8>,
    /// The output string of the result that is open in the buffer or has been sent.
    open: Option<OutputStream>,
    written: [bool; 2],
    /// Live output: all of it for a JSON result, and the end of an unfinished character for events.
    collected: [TruncatedOutput; 2],
    unfinished: [Vec<u8>; 2],
    /// Absent until the head has been released.
    last_sent: Option<Instant>,
    is_finished: bool,
}

impl Writer {
    fn new(execution: Execution, log: RequestLog, format: Format) -> Self {
        Self {
            execution,
            log,
            format,
            buffer: Vec::with_capacity(512),
            open: None,
            written: [false; 2],
            collected: [MAX_COLLECTED; 2].map(TruncatedOutput::new),
            unfinished: Default::default(),
            last_sent: None,
            is_finished: false,
        }
    }

    async fn next_piece(&mut self) -> Option<Bytes> {
        loop {
            let is_ready = match self.execution.next().await? {
                Event::Started(_) | Event::Waiting => self.keep_alive(),
                Event::Output(stream, bytes) if self.format == Format::Json => {
                    self.collected[stream as usize].push(&bytes, self.log.share());
                    false
                }
                Event::Output(stream, bytes) => self.write_event(stream, &bytes),
                Event::Captured(stream, text) => {
                    self.open_string(stream);
                    self.buffer.extend(text.escaped().as_bytes());
                    self.buffer.len() >= FLUSH_BYTES
                }
                Event::Exit(exit) => {
                    self.finish(&exit);
                    return Some(std::mem::take(&mut self.buffer).into());
                }
            };
            if is_ready {
                self.last_sent = Some(Instant::now());
                return Some(std::mem::take(&mut self.buffer).into());
            }
        }
    }

    /// Whether to send something although the command has not ended.
    fn keep_alive(&mut self) -> bool {
        let Some(last_sent) = self.last_sent else { return true };
        // Inside an output string, white space would be taken for output.
        let is_due = last_sent.elapsed() >= KEEP_ALIVE && self.open.is_none();
        if is_due {
            self.write(&[self.format.filler()]);
        }
        is_due
    }

    fn write_event(&mut self, stream: OutputStream, bytes: &[u8]) -> bool {
        let unfinished = &mut self.unfinished[stream as usize];
        unfinished.extend(bytes);
        // A character that is split between two chunks waits for its other bytes.
        let waiting = unfinished.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        let complete: Vec<_> = unfinished.drain(..unfinished.len() - waiting).collect();
        if !complete.is_empty() {
            self.write(&["event: ", stream.into(), "\ndata: "]);
            self.write_json(&json!({ "text": String::from_utf8_lossy(&complete) }));
            self.write(&["\n\n"]);
        }
        !complete.is_empty()
    }

    fn open_string(&mut self, stream: OutputStream) {
        match self.open.replace(stream) {
            Some(open) if open == stream => return,
            Some(_) => self.write(&["\","]),
            None => self.write(&[self.format.result_frame().0, "{"]),
        }
        self.write(&["\"", stream.into(), "\":\""]);
        self.written[stream as usize] = true;
    }

    fn finish(&mut self, exit: &Exit) {
        let collected = std::mem::replace(&mut self.collected, [0; 2].map(TruncatedOutput::new));
        for (stream, collected) in [OutputStream::Stdout, OutputStream::Stderr].into_iter().zip(collected) {
            let mut text = collected.into_text() + &String::from_utf8_lossy(&self.unfinished[stream as usize]);
            if let (OutputStream::Stderr, Some(failure)) = (stream, &exit.failure) {
                text += if text.is_empty() && self.open != Some(stream) { "" } else { "\n" };
                text += &one_line(failure);
            }
            if !text.is_empty() || !self.written[stream as usize] {
                self.open_string(stream);
                self.write_escaped(&text);
            }
        }
        self.write(&["\",\"exit_code\":"]);
        self.write_json(&exit.code);
        self.write(&[if exit.timed_out { ",\"timed_out\":true}" } else { "}" }, self.format.result_frame().1]);
        self.is_finished = true;
    }

    fn write(&mut self, parts: &[&str]) {
        parts.iter().for_each(|part| self.buffer.extend(part.as_bytes()));
    }

    fn write_json(&mut self, value: &impl Serialize) {
        serde_json::to_writer(&mut self.buffer, value).expect("writing to memory succeeds");
    }

    /// Writes `text` as JSON without its quotes.
    fn write_escaped(&mut self, text: &str) {
        let opening_quote = self.buffer.len();
        self.write_json(&text);
        self.buffer.pop();
        self.buffer.remove(opening_quote);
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
