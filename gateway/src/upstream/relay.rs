//! Passing on the answer to a file request or a listed route.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{HeaderName, HeaderValue, StatusCode, header};
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::time::Instant;

use super::{
    Outbound, Witness, broke, failed, in_time,
    pool::Answer,
    request::{
        Manner, {self},
    },
};
use crate::{
    http::response::{
        Body, BoxError, Response, {self},
    },
    protocol::headers,
    refusal::Refusal,
    shutdown,
};

/// The sandbox writes these, so none may speak for the gateway or set a cookie on its origin.
static RETURNED: [HeaderName; 14] = [
    header::ACCEPT_RANGES,
    header::ALLOW,
    header::CONTENT_DISPOSITION,
    header::CONTENT_ENCODING,
    header::CONTENT_LENGTH,
    header::CONTENT_RANGE,
    header::CONTENT_TYPE,
    header::ETAG,
    header::LAST_MODIFIED,
    header::LOCATION,
    header::SEC_WEBSOCKET_ACCEPT,
    header::SEC_WEBSOCKET_EXTENSIONS,
    header::SEC_WEBSOCKET_PROTOCOL,
    HeaderName::from_static("mcp-session-id"),
];

pub(super) async fn send(outbound: Outbound, mut witness: impl Witness) -> Response {
    let Outbound { connection, request, manner, timeout } = outbound;
    let is_file = matches!(manner, Manner::File(_));
    // An upload takes as long as its caller does, and a caller's timeout counts from its last byte.
    let mut limit = timeout.map(|timeout| (Instant::now(), timeout));
    let mut upgrade = None;
    match manner {
        Manner::File(Some(ending)) => {
            limit = limit.filter(|_| ending.get().is_some());
            witness.report().upload = Some(ending);
        }
        Manner::Route(caller) => upgrade = caller,
        Manner::File(None) | Manner::Command => {}
    }
    let answered = in_time(limit, async {
        let response = connection.send(request).await.map_err(broke)?;
        let status = response.status();
        let sound = match status.as_u16() {
            101 => upgrade.is_some(),
            // A 401 is about the gateway's credential, and a redirect would name the sandbox's own address.
            300..=399 | 401 | 500.. => !is_file,
            _ => true,
        };
        if sound { Ok(response) } else { Err(failed(response).await) }
    });
    let mut upstream = match answered.await {
        Ok(upstream) => upstream,
        Err(refusal) => {
            let response = response::refuse(&refusal);
            let report = witness.report();
            (report.status, report.failure, report.delivered) = (Some(response.status()), Some(refusal), true);
            return response;
        }
    };

    let mut response = Response::default();
    *response.status_mut() = upstream.status();
    witness.report().status = Some(upstream.status());
    headers::copy(upstream.headers(), &RETURNED, response.headers_mut());
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response.headers_mut().insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static("sandbox"));
    match upgrade.filter(|_| upstream.status() == StatusCode::SWITCHING_PROTOCOLS) {
        Some(caller) => {
            response.headers_mut().extend(request::websocket());
            let sandbox = hyper::upgrade::on(&mut upstream);
            shutdown::spawn(tunnel(caller, sandbox, upstream.into_body(), witness));
        }
        None => *response.body_mut() = Relayed::boxed(upstream.into_body(), witness),
    }
    response
}

async fn tunnel(caller: OnUpgrade, sandbox: OnUpgrade, answer: Answer, mut witness: impl Witness) {
    let ((), caller, sandbox) = tokio::join!(answer.hand_over(), caller, sandbox);
    let copied = async {
        Ok::<_, BoxError>(tokio::io::copy_bidirectional(&mut TokioIo::new(caller?), &mut TokioIo::new(sandbox?)).await?)
    };
    let failure = copied.await.err().map(|error| Refusal::UpstreamFailed(format!("The WebSocket broke ({error})")));
    let report = witness.report();
    (report.failure, report.delivered) = (failure, true);
}

struct Relayed<W> {
    answer: Answer,
    witness: W,
}

impl<W: Witness> Relayed<W> {
    fn boxed(answer: Answer, mut witness: W) -> Body {
        witness.report().delivered = answer.is_end_stream();
        Self { answer, witness }.boxed_unsync()
    }
}

impl<W: Witness> http_body::Body for Relayed<W> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let frame = ready!(Pin::new(&mut self.answer).poll_frame(cx)).map(|frame| frame.map_err(broke));
        let ended = !matches!(frame, Some(Ok(_))) || self.answer.is_end_stream();
        let report = self.witness.report();
        report.delivered = ended;
        if let Some(Err(refusal)) = &frame {
            report.failure = Some(refusal.clone());
        }
        Poll::Ready(frame.map(|frame| frame.map_err(BoxError::from)))
    }

    fn is_end_stream(&self) -> bool {
        self.answer.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.answer.size_hint()
    }
}
