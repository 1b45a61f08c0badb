//! An upload: read as far as the decision needs, then streamed in a multipart body of our own.

use std::{
    pin::Pin,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
};

use bytes::{Bytes, BytesMut};
use futures_util::{Stream, stream};
use http::HeaderValue;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use multer::{Field, Multipart};
use sha2::{Digest, Sha256};

use super::{body::Limit, path};
use crate::{
    http::response::{
        Body, BoxError, {self},
    },
    keys::random_hex,
    refusal::Refusal,
};

/// How much of the content the decision sees.
pub const HEAD: usize = 1 << 20;
/// Room for boundaries and a part's headers with the longest path.
pub const FRAMING: usize = 16 * 1024;

/// The size and SHA-256 of an upload's content, once all of it has been read.
pub type Ending = Arc<OnceLock<(u64, [u8; 32])>>;

/// A caller's body, within its limits.
pub trait Source: http_body::Body<Data = Bytes, Error = Refusal> + Send + Unpin + 'static {}

impl<B: http_body::Body<Data = Bytes, Error = Refusal> + Send + Unpin + 'static> Source for B {}

pub struct Upload {
    /// At least the first `HEAD` bytes, or else all of them.
    head: Bytes,
    rest: Reader,
}

impl Upload {
    /// Reads the destination and the head. An upload that is no longer than that is checked to its end.
    pub async fn begin(content_type: Option<&str>, body: impl Source, limit: Limit) -> Result<(String, Self), Refusal> {
        let boundary = multer::parse_boundary(content_type.unwrap_or_default())
            .map_err(|_| malformed("the Content-Type must be multipart/form-data with a boundary"))?;
        let unparsed = Arc::<AtomicUsize>::default();
        let mut parts = Multipart::new(Paced { body, unparsed: unparsed.clone(), rest: false }, boundary);
        let field = parts.next_field().await.map_err(refusal)?.filter(|field| field.name() == Some("file"));
        let field = field.ok_or_else(|| malformed("it must hold one part, named file"))?;
        let path = path::of_upload(field.file_name())?;
        let mut rest = Reader {
            parts,
            field: Some(field),
            unparsed,
            limit,
            size: 0,
            hash: Sha256::new(),
            ending: Ending::default(),
        };
        let mut head = BytesMut::new();
        while head.len() <= HEAD
            && let Some(chunk) = rest.next().await?
        {
            head.extend_from_slice(&chunk);
        }
        Ok((path, Self { head: head.freeze(), rest }))
    }

    pub fn head(&self) -> Bytes {
        self.head.slice(..HEAD.min(self.head.len()))
    }

    pub fn ending(&self) -> Ending {
        self.rest.ending.clone()
    }

    /// The content type and body for the router. The closing boundary follows only a sound end, and without it a
    /// runtime writes nothing.
    pub fn encode(self, path: &str) -> (HeaderValue, Body) {
        // A caller that could guess the boundary could add a part inside its content.
        let boundary = random_hex::<16>();
        let content_type =
            format!("multipart/form-data; boundary={boundary}").try_into().expect("hex is a valid header");
        let name = path.replace('\\', r"\\").replace('"', "\\\"");
        let opening = Bytes::from(format!(
            "--{boundary}\r\nContent-Disposition: form-data; name=\"file\"; filename=\"{name}\"\r\n\
             Content-Type: application/octet-stream\r\n\r\n"
        ));
        let closing = Bytes::from(format!("\r\n--{boundary}--\r\n"));
        if self.rest.field.is_none() {
            return (content_type, response::full([opening, self.head, closing].concat()));
        }
        let rest = stream::try_unfold(Some((self.rest, closing)), async |state| {
            let Some((mut rest, closing)) = state else { return Ok::<_, BoxError>(None) };
            Ok(Some(match rest.next().await? {
                Some(chunk) => (chunk, Some((rest, closing))),
                None => (closing, None),
            }))
        });
        let chunks = futures_util::StreamExt::chain(stream::iter([Ok(opening), Ok(self.head)]), rest);
        (content_type, StreamBody::new(futures_util::TryStreamExt::map_ok(chunks, Frame::data)).boxed_unsync())
    }
}

struct Reader {
    parts: Multipart<'static>,
    field: Option<Field<'static>>,
    unparsed: Arc<AtomicUsize>,
    limit: Limit,
    size: u64,
    hash: Sha256,
    ending: Ending,
}

impl Reader {
    async fn next(&mut self) -> Result<Option<Bytes>, Refusal> {
        let Some(field) = &mut self.field else { return Ok(None) };
        self.unparsed.store(0, Relaxed);
        if let Some(chunk) = field.chunk().await.map_err(refusal)? {
            self.size += chunk.len() as u64;
            if self.size > self.limit.bytes {
                return Err(self.limit.passed());
            }
            self.hash.update(&chunk);
            return Ok(Some(chunk));
        }
        self.field = None;
        if self.parts.next_field().await.map_err(refusal)?.is_some() {
            return Err(malformed("it holds a second part; send one file at a time"));
        }
        self.ending.get_or_init(|| (self.size, self.hash.finalize_reset().into()));
        Ok(None)
    }
}

/// Hands `multer` one chunk at a time. It would buffer all that is ready, and look for a part's headers without end.
struct Paced<B> {
    body: B,
    /// Bytes handed over since the parser last yielded anything.
    unparsed: Arc<AtomicUsize>,
    rest: bool,
}

impl<B: Source> Stream for Paced<B> {
    type Item = Result<Bytes, Refusal>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if std::mem::take(&mut self.rest) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        if self.unparsed.load(Relaxed) > FRAMING {
            return Poll::Ready(Some(Err(malformed("its boundary and a part's headers were not found in time"))));
        }
        let chunk = ready!(Pin::new(&mut self.body).poll_frame(cx)?).and_then(|frame| frame.into_data().ok());
        self.unparsed.fetch_add(chunk.as_ref().map_or(0, Bytes::len), Relaxed);
        self.rest = true;
        Poll::Ready(chunk.map(Ok))
    }
}

fn malformed(why: impl std::fmt::Display) -> Refusal {
    Refusal::BadRequest(format!("Malformed multipart body: {why}"))
}

fn refusal(error: multer::Error) -> Refusal {
    match error {
        multer::Error::StreamReadFailed(cause) => cause.downcast().map_or_else(malformed, |refusal| *refusal),
        other => malformed(other),
    }
}
