//! Reading a caller's body within limits of size and time.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use sandgate_model::text::with_causes;
use tokio::time::Sleep;

use crate::refusal::Refusal;

/// A body that fails when it is too long or stalls. Its trailers are dropped.
pub struct Bounded<B = Incoming> {
    body: B,
    left: u64,
    limit: Limit,
    stall: Duration,
    /// hyper hands over even a body that came with its head only at the second poll, which needs no timer.
    polled: bool,
    waiting: Option<Pin<Box<Sleep>>>,
}

#[derive(Clone, Copy)]
pub struct Limit {
    pub bytes: u64,
    /// What to tell a caller that passes it.
    pub advice: &'static str,
}

impl Limit {
    pub fn passed(self) -> Refusal {
        Refusal::TooLarge(format!("The body is larger than {} bytes; {}", self.bytes, self.advice))
    }
}

impl<B: Body<Data = Bytes, Error: std::error::Error + 'static> + Unpin> Bounded<B> {
    /// `slack` is room for framing around the content that `limit` is about.
    pub fn new(body: B, limit: Limit, slack: u64, stall: Duration) -> Result<Self, Refusal> {
        let left = limit.bytes.saturating_add(slack);
        if body.size_hint().lower() > left {
            return Err(limit.passed());
        }
        Ok(Self { body, left, limit, stall, polled: false, waiting: None })
    }

    pub async fn bytes(self) -> Result<Bytes, Refusal> {
        self.read(|_| Ok(())).await
    }

    /// Reads the whole body, and asks `reserve` for the memory of each piece.
    ///
    /// The pieces are copied. A frame that was kept would pin a whole read buffer, however few bytes it carries.
    pub async fn read(mut self, reserve: impl Fn(usize) -> Result<(), Refusal>) -> Result<Bytes, Refusal> {
        let mut all = BytesMut::new();
        while let Some(frame) = self.frame().await {
            let data = frame?.into_data().unwrap_or_default();
            reserve(data.len())?;
            if all.is_empty() && self.is_end_stream() {
                return Ok(data);
            }
            all.extend_from_slice(&data);
        }
        Ok(all.freeze())
    }
}

impl<B: Body<Data = Bytes, Error: std::error::Error + 'static> + Unpin> Body for Bounded<B> {
    type Data = Bytes;
    type Error = Refusal;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Refusal>>> {
        let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(cx) else {
            if !std::mem::replace(&mut self.polled, true) {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            let stall = self.stall;
            ready!(self.waiting.get_or_insert_with(|| Box::pin(tokio::time::sleep(stall))).as_mut().poll(cx));
            return Poll::Ready(Some(Err(Refusal::BadRequest(format!("The body stalled for {} s", stall.as_secs())))));
        };
        self.waiting = None;
        let frame =
            frame.transpose().map_err(|e| Refusal::BadRequest(format!("The body broke off: {}", with_causes(&e))))?;
        let Some(data) = frame.and_then(|frame| frame.into_data().ok()) else { return Poll::Ready(None) };
        self.left = self.left.checked_sub(data.len() as u64).ok_or_else(|| self.limit.passed())?;
        Poll::Ready(Some(Ok(Frame::data(data))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

pub fn json<'a, T: serde::Deserialize<'a>>(body: &'a [u8]) -> Result<T, Refusal> {
    // serde would read a struct from an array too.
    if body.trim_ascii_start().starts_with(b"[") {
        return Err(Refusal::BadRequest("Malformed JSON: expected an object".into()));
    }
    serde_json::from_slice(body).map_err(|error| Refusal::BadRequest(format!("Malformed JSON: {error}")))
}

/// Reads past the short body of a refused request, so that shedding load does not also cause a storm of new
/// connections. Says whether it reached the end.
pub async fn discard(body: Incoming) -> bool {
    const DISCARD_TIMEOUT: Duration = Duration::from_secs(1);
    let short = Bounded::new(body, Limit { bytes: 64 * 1024, advice: "" }, 0, DISCARD_TIMEOUT);
    matches!(tokio::time::timeout(DISCARD_TIMEOUT, async { short?.bytes().await }).await, Ok(Ok(_)))
}

#[cfg(test)]
mod tests {
    use futures_util::{StreamExt, stream};
    use http_body_util::{Full, StreamBody};

    use super::*;

    #[tokio::test]
    async fn a_body_is_refused_one_byte_past_its_limit_whether_or_not_it_says_its_length() {
        let (limit, stall) = (Limit { bytes: 4, advice: "" }, Duration::from_secs(60));
        let chunked = |text: &'static str| {
            let frames = text.as_bytes().chunks(1).map(|byte| Ok::<_, std::io::Error>(Frame::data(Bytes::from(byte))));
            Bounded::new(StreamBody::new(stream::iter(frames)), limit, 0, stall).unwrap()
        };
        assert_eq!(chunked("1234").bytes().await.unwrap(), "1234");
        assert!(matches!(chunked("12345").bytes().await, Err(Refusal::TooLarge(_))));
        assert!(Bounded::new(Full::<Bytes>::from("1234"), limit, 0, stall).is_ok());
        assert!(Bounded::new(Full::<Bytes>::from("12345"), limit, 0, stall).is_err());
    }

    #[tokio::test]
    async fn reading_a_body_keeps_none_of_its_buffers() {
        let buffer = Bytes::from(vec![b'x'; 1000]);
        let frames = stream::iter(0..3).map(|_| {
            assert!(buffer.is_unique());
            Ok::<_, std::io::Error>(Frame::data(buffer.slice(..1)))
        });
        let body = Bounded::new(StreamBody::new(frames), Limit { bytes: 4, advice: "" }, 0, Duration::from_secs(60));
        assert_eq!(body.unwrap().bytes().await.unwrap(), "xxx");
    }
}
