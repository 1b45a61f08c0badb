//! The part of sandboxd's protocol that the gateway uses. It is served from inside a sandbox, so that it can do no
//! more than the sandbox's commands can.

mod children;
mod files;
mod limits;
mod listing;
mod output;
mod processes;
mod usage;
mod watch;

use std::{
    collections::BTreeMap,
    convert::Infallible,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use http::{Method, StatusCode};
use http_body_util::BodyExt;
use hyper::{server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::json;
use tokio::net::TcpStream;

pub use self::limits::Limiter;
use self::{children::Children, processes::Processes};
use super::sandbox::CONNECTION_WINDOW;
use crate::{
    http::response::{self, Request, Response},
    refusal::Refusal,
    sandboxd::{grpc, messages::Rpc, rest},
};

struct SandboxRuntime {
    children: Children,
    processes: Processes,
    limiter: Limiter,
    env: BTreeMap<String, String>,
    /// The workspace's path in requests. Without isolation, the real folder is elsewhere.
    workspace: PathBuf,
    /// Where an upload waits until it is whole.
    tmp: PathBuf,
}

impl SandboxRuntime {
    /// A path in the workspace becomes relative to the working directory. Any other is taken as it is.
    fn locate(&self, path: &str) -> PathBuf {
        match Path::new(path).strip_prefix(&self.workspace) {
            Ok(below) if below.as_os_str().is_empty() => ".".into(),
            Ok(below) => below.into(),
            Err(_) => path.into(),
        }
    }
}

/// Serves until the gateway hangs up. The working directory is the workspace.
pub fn serve(
    gateway: std::os::unix::net::UnixStream,
    env: BTreeMap<String, String>,
    workspace: PathBuf,
    tmp: PathBuf,
    limiter: Limiter,
) -> io::Result<()> {
    let children = Children::default();
    let runtime = Arc::new(SandboxRuntime { children, processes: Processes::default(), limiter, env, workspace, tmp });
    let service = service_fn(|request| {
        let runtime = runtime.clone();
        async move { Ok::<_, Infallible>(route(runtime, request).await) }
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

async fn route(runtime: Arc<SandboxRuntime>, request: Request) -> Response {
    if request.method() == Method::CONNECT {
        return connect(request).await;
    }
    match (request.uri().path(), request.uri().path().parse()) {
        (_, Ok(rpc)) => call(runtime, rpc, request).await.unwrap_or_else(|refusal| grpc::refuse(&refusal)),
        (rest::HEALTH, _) => response::json(StatusCode::OK, &json!({ "status": "ok" })),
        (rest::METADATA, _) => response::json(StatusCode::OK, &json!({ "env": {} })),
        _ => files::handle(&runtime, request).await,
    }
}

async fn call(runtime: Arc<SandboxRuntime>, rpc: Rpc, request: Request) -> Result<Response, Refusal> {
    let body = request.into_body().collect().await.map_err(|error| Refusal::BadRequest(error.to_string()))?.to_bytes();
    match rpc {
        Rpc::Start => return processes::start(runtime, grpc::decode(body)?).await,
        Rpc::WatchDir => return watch::start(&runtime, grpc::decode(body)?).await,
        Rpc::WriteStdin => runtime.processes.write(grpc::decode(body)?).await?,
        Rpc::SendSignal => runtime.processes.signal(grpc::decode(body)?)?,
        Rpc::ResizeTty => runtime.processes.resize(grpc::decode(body)?)?,
        Rpc::Execute | Rpc::ExecuteWithLimits => {
            return Err(Refusal::MethodNotAllowed("A local sandbox runs commands through Start only".into()));
        }
    }
    Ok(grpc::unary(&()))
}

/// Joins the request's stream to a port on the sandbox's loopback.
async fn connect(request: Request) -> Response {
    let port = request.uri().port_u16().unwrap_or_default();
    let Ok(mut server) = TcpStream::connect(("localhost", port)).await else {
        return response::empty(StatusCode::BAD_GATEWAY);
    };
    tokio::spawn(async move {
        if let Ok(router) = hyper::upgrade::on(request).await {
            server.set_nodelay(true).ok();
            tokio::io::copy_bidirectional(&mut TokioIo::new(router), &mut server).await.ok();
        }
    });
    Response::default()
}
