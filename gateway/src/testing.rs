//! Time limits on both sides, on tokio's paused clock.

mod collector;
mod router;

use std::{convert::Infallible, sync::mpsc, time::Duration};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::http::response::Request;

/// A wait just within a limit and one just beyond it, each with whether it is in time.
pub fn around(seconds: f64) -> [(Duration, bool); 2] {
    [(Duration::from_secs_f64(seconds - 0.1), true), (Duration::from_secs_f64(seconds + 0.1), false)]
}

/// While this lives, only `advance` moves a paused clock. Otherwise it would jump whenever a socket is awaited.
pub struct Frozen {
    _thaw: mpsc::Sender<()>,
}

pub fn freeze() -> Frozen {
    let (_thaw, thawed) = mpsc::channel();
    tokio::task::spawn_blocking(move || thawed.recv());
    Frozen { _thaw }
}

/// An HTTP server on loopback that moves the paused clock before each answer.
pub struct SlowServer {
    pub url: String,
    _running: (Frozen, AbortOnDropHandle<()>),
}

impl SlowServer {
    pub async fn start(delay: Duration, body: impl Into<Bytes>) -> Self {
        let (frozen, body) = (freeze(), body.into());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let service = service_fn(move |request: Request| {
            let body = body.clone();
            async move {
                request.into_body().collect().await.unwrap();
                // In a task, so that the timers fire before the answer is written.
                tokio::spawn(tokio::time::advance(delay)).await.unwrap();
                Ok::<_, Infallible>(http::Response::new(Full::new(body)))
            }
        });
        let accepting = tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service.clone()));
            }
        });
        Self { url, _running: (frozen, AbortOnDropHandle::new(accepting)) }
    }
}
