//! JSON-RPC responses. A slow tool call gets a stream, which is kept alive and always ends with a result.

use std::{convert::Infallible, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, future::BoxFuture, stream};
use http::{HeaderMap, StatusCode};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use rmcp::model::{ErrorCode, ErrorData, RequestId};
use serde::Serialize;
use serde_json::json;
use tokio::time::{Instant, timeout};

use super::{
    message::{ProtocolError, RpcRequest},
    tool_call::ToolResult,
};
use crate::{
    frontend::router::Format,
    http::response::{self, BoxError, Response},
    pipeline::RequestLog,
    refusal::{DenialNotice, Refusal},
    shutdown,
};

/// A call that ends within this time gets a plain JSON response.
const STREAM_AFTER: Duration = Duration::from_secs(1);

const KEEP_ALIVE: Duration = Duration::from_secs(3);

/// At shutdown, a running command needs this long to notice and to give its own result.
const SHUTDOWN_MARGIN: Duration = Duration::from_millis(1500);

/// The code of a refusal that is not about the message itself, such as a missing credential.
const REFUSED: ErrorCode = ErrorCode(-32000);

/// What is needed to answer one request.
pub struct Reply {
    id: RequestId,
    is_modern: bool,
    progress_token: Option<RequestId>,
}

#[derive(Serialize)]
struct Success<'a, T> {
    jsonrpc: &'static str,
    id: &'a RequestId,
    result: T,
}

/// `CallToolResult`, written without building a tree of JSON values.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ToolResultJson<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    result_type: Option<&'static str>,
    content: [TextJson<'a>; 1],
    is_error: bool,
    #[serde(rename = "_meta")]
    meta: MetaJson<'a>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "text")]
struct TextJson<'a> {
    text: &'a str,
}

#[derive(Serialize)]
struct MetaJson<'a> {
    #[serde(rename = "dev.sandgate/requestId")]
    request_id: &'a str,
    #[serde(rename = "dev.sandgate/exitCode", skip_serializing_if = "Option::is_none")]
    exit_code: Option<i32>,
    #[serde(rename = "dev.sandgate/denial", skip_serializing_if = "Option::is_none")]
    denial: Option<&'a DenialNotice>,
}

impl Reply {
    pub fn to(request: &RpcRequest) -> Self {
        Self { id: request.id.clone(), is_modern: request.is_modern, progress_token: request.progress_token() }
    }

    pub fn result(&self, result: &impl Serialize) -> Response {
        response::json(StatusCode::OK, &Success { jsonrpc: "2.0", id: &self.id, result })
    }

    pub fn tool_result(&self, result: ToolResult, log: &RequestLog) -> Response {
        response::with_body(StatusCode::OK, response::JSON, response::full(self.last_piece(result, Format::Json, log)))
    }

    /// Dropping the response drops `running`, which cancels the call.
    pub async fn when_done(
        self,
        mut running: BoxFuture<'static, ToolResult>,
        headers: &HeaderMap,
        log: RequestLog,
    ) -> Response {
        if let Ok(result) = timeout(STREAM_AFTER, &mut running).await {
            return self.tool_result(result, &log);
        }
        log.set_streaming();
        let format = Format::accepted(headers);
        let first = self.keep_alive(format, STREAM_AFTER);
        let started = Instant::now() - STREAM_AFTER;
        let rest = stream::unfold(Some((self, running, log)), move |state| async move {
            let (reply, mut running, log) = state?;
            let stopped = async {
                shutdown::reached().await;
                tokio::time::sleep(SHUTDOWN_MARGIN).await;
            };
            let result = tokio::select! {
                result = &mut running => result,
                () = stopped => {
                    log.fail(&Refusal::gateway_stopped());
                    Refusal::gateway_stopped().into()
                }
                () = tokio::time::sleep(KEEP_ALIVE) => {
                    return Some((reply.keep_alive(format, started.elapsed()), Some((reply, running, log))));
                }
            };
            Some((reply.last_piece(result, format, &log), None))
        });
        let frames = stream::iter([first]).chain(rest).map(|piece| Ok::<_, Infallible>(Frame::data(piece)));
        format.response(BodyExt::boxed_unsync(StreamBody::new(frames).map_err(BoxError::from)))
    }

    /// A progress notification if the client asked for them, and otherwise bytes that the client ignores.
    fn keep_alive(&self, format: Format, elapsed: Duration) -> Bytes {
        let Some(token) = self.progress_token.as_ref().filter(|_| format == Format::EventStream) else {
            return format.filler().into();
        };
        let seconds = elapsed.as_secs();
        let params = json!({ "progressToken": token, "progress": seconds, "message": format!("{seconds} s so far") });
        message(format, &json!({ "jsonrpc": "2.0", "method": "notifications/progress", "params": params }))
    }

    fn last_piece(&self, result: ToolResult, format: Format, log: &RequestLog) -> Bytes {
        let result = ToolResultJson {
            result_type: self.is_modern.then_some("complete"),
            content: [TextJson { text: &result.text }],
            is_error: result.is_error,
            meta: MetaJson { request_id: log.id(), exit_code: result.exit_code, denial: result.denial.as_deref() },
        };
        log.set_delivered();
        message(format, &Success { jsonrpc: "2.0", id: &self.id, result })
    }
}

fn message(format: Format, json: &impl Serialize) -> Bytes {
    let (before, after) = if format == Format::Json { ("", "") } else { ("event: message\ndata: ", "\n\n") };
    let mut bytes = Vec::with_capacity(512);
    bytes.extend(before.as_bytes());
    serde_json::to_writer(&mut bytes, json).expect("writing to memory succeeds");
    bytes.extend(after.as_bytes());
    bytes.into()
}

pub fn error(error: &ProtocolError) -> Response {
    response::json(error.status, &json!({ "jsonrpc": "2.0", "id": error.id, "error": error.data }))
}

/// A refusal that comes before the message has been read, with its usual status and headers.
pub fn refuse(refusal: &Refusal) -> Response {
    let data = ErrorData::new(REFUSED, refusal.to_string(), None).into();
    let body = error(&ProtocolError { status: refusal.status(), id: None, data }).into_body();
    response::refuse(refusal).map(|_| body)
}
