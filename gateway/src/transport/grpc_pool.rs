//! HTTP/2 connections to the router, for gRPC.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use http::{Request, Response, Uri};
use hyper::{body::Incoming, client::conn::http2};
use hyper_rustls::HttpsConnector;
use hyper_util::{client::legacy::connect::HttpConnector, rt::TokioExecutor};
use thread_local::ThreadLocal;
use tokio::sync::Mutex;
use tower::Service;

use super::pool::CONNECT_TIMEOUT;
use crate::http::response::{Body, BoxError};

/// How much of a response is buffered while its caller does not read.
pub const STREAM_WINDOW: u32 = 256 * 1024;

/// Calls at once on one connection. A server would make further calls wait, and HTTP/2 advises it to allow this many.
const MAX_CALLS: usize = 100;

/// Well under the Go router's idle timeout. A command written just as the router closes could not be sent again.
const MAX_IDLE: Duration = Duration::from_secs(30);

pub struct GrpcPool {
    url: Uri,
    connector: HttpsConnector<HttpConnector>,
    /// Each thread's connections, and when a call last took each. The lock is held while connecting, so a burst opens
    /// only one.
    channels: ThreadLocal<Mutex<Vec<(Instant, Channel)>>>,
}

/// A place for one call on an open connection. Keep it until the call has ended.
#[derive(Clone)]
pub struct Channel(Arc<http2::SendRequest<Body>>);

impl GrpcPool {
    pub fn new(url: Uri, connector: HttpsConnector<HttpConnector>) -> Self {
        Self { url, connector, channels: ThreadLocal::new() }
    }

    pub async fn channel(&self) -> Result<Channel, BoxError> {
        let take = async {
            let mut channels = self.channels.get_or_default().lock().await;
            channels.retain(|(used, channel)| !channel.0.is_closed() && used.elapsed() < MAX_IDLE);
            let free = channels.iter_mut().find(|(_, channel)| Arc::strong_count(&channel.0) <= MAX_CALLS);
            if let Some((used, channel)) = free {
                *used = Instant::now();
                return Ok(channel.clone());
            }
            let channel = Box::pin(self.connect()).await?;
            channels.push((Instant::now(), channel.clone()));
            Ok(channel)
        };
        tokio::time::timeout(CONNECT_TIMEOUT, take).await?
    }

    async fn connect(&self) -> Result<Channel, BoxError> {
        let stream = self.connector.clone().call(self.url.clone()).await?;
        let (sender, connection) = http2::Builder::new(TokioExecutor::new())
            .initial_stream_window_size(STREAM_WINDOW)
            // Callers that have stopped reading must leave room for the other calls.
            .initial_connection_window_size((MAX_CALLS as u32 + 1) * STREAM_WINDOW)
            .handshake(stream)
            .await?;
        tokio::spawn(connection);
        Ok(Channel(Arc::new(sender)))
    }
}

impl Channel {
    /// Sends the request once. Nothing here retries.
    pub async fn send(&self, request: Request<Body>) -> hyper::Result<Response<Incoming>> {
        http2::SendRequest::clone(&self.0).send_request(request).await
    }
}
