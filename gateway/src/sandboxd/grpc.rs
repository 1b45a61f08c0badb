//! gRPC's framing and statuses. Every request of sandboxd is one message.

use std::convert::Infallible;

use bytes::{Buf, BufMut, Bytes};
use futures_util::{Stream, StreamExt, stream};
use http::{HeaderMap, HeaderValue, StatusCode, header};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use prost::Message;
use tonic::{Code, Status};

use crate::{
    http::response::{self, Body, BoxError, Response},
    refusal::Refusal,
};

pub const CONTENT_TYPE: HeaderValue = HeaderValue::from_static("application/grpc");

/// A flag for compression, and the message's length.
pub const PREFIX_BYTES: usize = 5;

pub fn is_grpc(headers: &HeaderMap) -> bool {
    headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind == CONTENT_TYPE || kind == "application/grpc+proto")
}

pub fn encode(message: &impl Message) -> Bytes {
    let length = message.encoded_len();
    let mut frame = Vec::with_capacity(PREFIX_BYTES + length);
    frame.put_u8(0);
    frame.put_u32(length as u32);
    message.encode(&mut frame).expect("a vector grows as needed");
    frame.into()
}

/// Decodes a whole request body.
pub fn decode<M: Message + Default>(mut body: Bytes) -> Result<M, Refusal> {
    let malformed = |why: &dyn std::fmt::Display| Refusal::BadRequest(format!("Malformed gRPC request: {why}"));
    if body.len() < PREFIX_BYTES {
        return Err(malformed(&"it holds no message"));
    }
    if body.get_u8() != 0 {
        return Err(malformed(&"compression is not supported"));
    }
    if body.get_u32() as usize != body.len() {
        return Err(malformed(&"it must hold exactly one whole message"));
    }
    M::decode(body).map_err(|error| malformed(&error))
}

pub fn unary(message: &impl Message) -> Response {
    let frames = [Frame::data(encode(message)), Frame::trailers(trailers(&Status::ok("")))];
    with_frames(stream::iter(frames))
}

/// The first error ends the response, as its status.
pub fn streaming<M: Message + 'static>(messages: impl Stream<Item = Result<M, Refusal>> + Send + 'static) -> Response {
    with_frames(stream::unfold(Some(messages.boxed()), |messages| async {
        let mut messages = messages?;
        let status = match messages.next().await {
            Some(Ok(message)) => return Some((Frame::data(encode(&message)), Some(messages))),
            Some(Err(refusal)) => status(&refusal),
            None => Status::ok(""),
        };
        Some((Frame::trailers(trailers(&status)), None))
    }))
}

fn with_frames(frames: impl Stream<Item = Frame<Bytes>> + Send + 'static) -> Response {
    let body = StreamBody::new(frames.map(Ok::<_, Infallible>));
    response::with_body(StatusCode::OK, CONTENT_TYPE, BodyExt::map_err(body, BoxError::from).boxed_unsync())
}

fn trailers(status: &Status) -> HeaderMap {
    let mut trailers = HeaderMap::new();
    status.add_header(&mut trailers).expect("the message is percent-encoded");
    trailers
}

pub fn refuse(refusal: &Refusal) -> Response {
    status(refusal).into_http::<Body>()
}

/// After `INVALID_ARGUMENT` or `UNIMPLEMENTED`, the Python SDK sends a command again. Only refusals that come before a
/// command starts have those codes.
fn status(refusal: &Refusal) -> Status {
    Status::new(code(refusal.status()), refusal.to_string())
}

/// The code that has the meaning of an HTTP status.
pub fn code(status: StatusCode) -> Code {
    match status.as_u16() {
        400 => Code::InvalidArgument,
        401 => Code::Unauthenticated,
        403 => Code::PermissionDenied,
        404 => Code::NotFound,
        405 => Code::Unimplemented,
        409 | 410 | 412 => Code::FailedPrecondition,
        413 | 429 | 507 => Code::ResourceExhausted,
        503 => Code::Unavailable,
        504 => Code::DeadlineExceeded,
        _ => Code::Internal,
    }
}
