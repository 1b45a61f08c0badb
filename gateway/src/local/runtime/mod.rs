//! The five endpoints, served from inside a sandbox, so that they can do no more than its commands can.

mod children;
mod execute;
mod files;
mod limits;
mod usage;

use std::{
    collections::BTreeMap, convert::Infallible, ffi::OsString, io, os::unix::ffi::OsStringExt, path::PathBuf, sync::Arc,
};

use http::{Method, StatusCode};
use hyper::{server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use percent_encoding::percent_decode_str;
use serde_json::json;

use self::children::Children;
pub use self::limits::Limiter;
use super::sandbox::CONNECTION_WINDOW;
use crate::http::response::{
    Request, Response, {self},
};

struct SandboxRuntime {
    children: Children,
    limiter: Limiter,
    env: BTreeMap<String, String>,
    /// Where an upload waits until it is whole.
    tmp: PathBuf,
}

struct EndpointError(StatusCode, String);

impl EndpointError {
    fn bad_request(cause: impl ToString) -> Self {
        Self(StatusCode::BAD_REQUEST, cause.to_string())
    }
}

/// Serves until the gateway hangs up. The working directory is the workspace.
pub fn serve(
    gateway: std::os::unix::net::UnixStream,
    env: BTreeMap<String, String>,
    tmp: PathBuf,
    limiter: Limiter,
) -> io::Result<()> {
    let runtime = Arc::new(SandboxRuntime { children: Children::default(), limiter, env, tmp });
    let service = service_fn(|request| {
        let runtime = runtime.clone();
        async move {
            let failed = |EndpointError(status, message)| response::json(status, &json!({ "message": message }));
            Ok::<_, Infallible>(route(runtime, request).await.unwrap_or_else(failed))
        }
    });
    let tasks = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = tasks.block_on(async {
        gateway.set_nonblocking(true)?;
        // The gateway limits requests, and the limits on resets would end the sandbox when many callers leave.
        let connection = http2::Builder::new(TokioExecutor::new())
            .max_concurrent_streams(None)
            .max_pending_accept_reset_streams(usize::MAX)
            .max_local_error_reset_streams(None)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .serve_connection(TokioIo::new(tokio::net::UnixStream::from_std(gateway)?), service);
        tokio::select! {
            _ = connection => Ok(()),
            failure = runtime.children.reap() => failure,
            () = runtime.limiter.enforce(&runtime.children) => Ok(()),
        }
    });
    runtime.children.kill_all();
    tasks.shutdown_background();
    result
}

async fn route(runtime: Arc<SandboxRuntime>, request: Request) -> Result<Response, EndpointError> {
    let target = request.uri().path().trim_start_matches('/');
    let (endpoint, path) = target.split_once('/').unwrap_or((target, ""));
    let path = if path.is_empty() { "." } else { path };
    let path = PathBuf::from(OsString::from_vec(percent_decode_str(path).collect()));
    match (request.method(), endpoint) {
        (&Method::POST, "execute") => execute::handle(runtime, request).await,
        (&Method::POST, "upload") if runtime.limiter.is_full().await => {
            Err(EndpointError(StatusCode::INSUFFICIENT_STORAGE, runtime.limiter.full_message()))
        }
        (&Method::POST, "upload") => files::upload(&runtime.tmp, request).await,
        (&Method::GET, "download") => files::download(path).await,
        (&Method::GET, "list") => files::list(path).await,
        (&Method::GET, "exists") => Ok(files::exists(path).await),
        _ => Err(EndpointError(StatusCode::NOT_FOUND, "A local sandbox has no such endpoint".into())),
    }
}
