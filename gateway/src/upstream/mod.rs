//! Forwarding to the sandbox router. Each request is built afresh from the call that was checked, and sent once.

mod credential;
mod execute;
mod pool;
mod relay;
mod request;
mod scan;

use std::{io, sync::Arc, time::Duration};

use http::{HeaderValue, StatusCode, Uri, header::HOST};
use http_body_util::{BodyExt, Limited};
use sandgate_model::text::with_causes;

use self::{
    credential::Credential,
    pool::{Answer, Connection, Pool},
    request::Manner,
};
pub use self::{execute::not_run, request::Labels};
use crate::{
    config,
    http::{
        client,
        response::{Body, Response},
    },
    protocol::{Call, headers, upload},
    refusal::Refusal,
    session::Route,
};

pub struct Router {
    pool: Arc<Pool>,
    host: HeaderValue,
    /// The URL's path, without a closing slash.
    prefix: String,
    credential: Credential,
}

#[derive(Debug, thiserror::Error)]
pub enum Unhealthy {
    #[error("router.url leads to a Sandgate gateway; point it at the sandbox router itself")]
    Loop,
    #[error("the sandbox router does not answer its health check: {0}")]
    Unreachable(String),
}

/// What became of a request. Whoever owns it is kept alive until the exchange has ended.
#[derive(Default)]
pub struct Report {
    pub status: Option<StatusCode>,
    pub exit_code: Option<i32>,
    pub failure: Option<Refusal>,
    pub upload: Option<upload::Ending>,
    /// Whether the caller stayed for the whole answer.
    pub delivered: bool,
}

/// The owner of a [`Report`].
pub trait Witness: Send + Unpin + 'static {
    fn report(&mut self) -> &mut Report;
}

impl Witness for Report {
    fn report(&mut self) -> &mut Report {
        self
    }
}

impl Router {
    pub fn new(config: &config::Router) -> io::Result<Self> {
        let url: Uri = config.url.parse().map_err(io::Error::other)?;
        let host = url.authority().and_then(|authority| authority.as_str().try_into().ok());
        let host = host.ok_or_else(|| io::Error::other("router.url names no host"))?;
        // Reading the system's roots takes longer than all the rest of a start.
        let trust = if url.scheme_str() == Some("https") {
            client::trusting(config.ca_file.as_deref())
        } else {
            client::trusting_nobody()
        }?;
        let tls = match config.cert_file.as_ref().zip(config.key_file.as_ref()) {
            Some((certificate, key)) => trust
                .with_client_auth_cert(client::certificates(certificate)?, client::private_key(key)?)
                .map_err(|error| client::unusable(certificate, error))?,
            None => trust.with_no_client_auth(),
        };
        let prefix = url.path().trim_end_matches('/').to_owned();
        Ok(Self { pool: Pool::new(url, client::connector(tls)), host, prefix, credential: Credential::load(config)? })
    }

    pub async fn health(&self) -> Result<(), Unhealthy> {
        let ask = async {
            let request = http::Request::get(format!("{}/healthz", self.prefix)).header(HOST, &self.host);
            Ok::<_, crate::http::response::BoxError>(
                self.pool.connection().await?.send(request.body(Body::default())?).await?,
            )
        };
        let answer = tokio::time::timeout(Duration::from_secs(10), ask).await;
        let answer = answer.map_err(|_| Unhealthy::Unreachable("no answer in 10 s".into()))?;
        match answer.map_err(|error| Unhealthy::Unreachable(with_causes(&*error)))? {
            answer if answer.headers().contains_key(&headers::GATEWAY) => Err(Unhealthy::Loop),
            answer if answer.status().is_success() => Ok(()),
            answer => Err(Unhealthy::Unreachable(answer.status().to_string())),
        }
    }

    /// Builds the request and connects. An error here means that nothing was started.
    pub async fn prepare(&self, call: Call, route: &Route, labels: Labels) -> Result<Outbound, Refusal> {
        let timeout = call.timeout;
        let (request, manner) = self.rebuild(call, route, labels)?;
        let connection = self.pool.connection().await.map_err(|error| {
            Refusal::Unavailable(format!(
                "Nothing was started; the sandbox router is unreachable ({})",
                with_causes(&*error)
            ))
        })?;
        Ok(Outbound { connection, request, manner, timeout })
    }
}

/// A request that is ready to go.
pub struct Outbound {
    connection: Connection,
    request: http::Request<Body>,
    manner: Manner,
    timeout: Option<Duration>,
}

/// When the caller of a command gets its 200 head.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Head {
    /// Before the command's first byte goes upstream. Older SDKs send a command again unless they have seen a head.
    First,
    /// With the result, or after a second without one.
    Soon,
}

impl Outbound {
    pub async fn send(self, head: Head, witness: impl Witness) -> Response {
        match self.manner {
            Manner::Command => execute::send(self, head, witness).await,
            _ => Box::pin(relay::send(self, witness)).await,
        }
    }
}

/// Runs `work`, for at most as long as the caller said that it would wait.
async fn in_time<T>(
    limit: Option<(tokio::time::Instant, Duration)>,
    work: impl Future<Output = Result<T, Refusal>>,
) -> Result<T, Refusal> {
    /// A runtime that enforces the same timeout has a better answer than ours, with the output so far.
    const SLACK: Duration = Duration::from_millis(500);
    let Some((start, timeout)) = limit else { return work.await };
    let late = |_| Refusal::UpstreamTimeout(format!("The sandbox did not answer within {} s", timeout.as_secs_f64()));
    tokio::time::timeout_at(start + timeout + SLACK, work).await.map_err(late)?
}

fn broke(error: hyper::Error) -> Refusal {
    // A body that the gateway aborted itself carries the reason.
    let mut causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    let ours = causes.find_map(|cause| cause.downcast_ref::<Refusal>()).cloned();
    ours.unwrap_or_else(|| {
        Refusal::UpstreamFailed(format!("The connection to the sandbox router broke ({})", with_causes(&error)))
    })
}

/// An answer that says that the router or the runtime failed.
async fn failed(response: http::Response<Answer>) -> Refusal {
    let status = response.status();
    let body =
        tokio::time::timeout(Duration::from_secs(1), Limited::new(response.into_body(), 16 * 1024).collect()).await;
    let body = body.ok().and_then(Result::ok).map(|body| body.to_bytes()).unwrap_or_default();
    let json: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
    let said: String =
        json["detail"].as_str().or(json["message"].as_str()).unwrap_or("no reason given").chars().take(300).collect();
    let hint = if status == StatusCode::UNAUTHORIZED { "; the gateway's own router settings need mending" } else { "" };
    let message = format!("The sandbox router answered {} ({said}){hint}", status.as_u16());
    if status == StatusCode::GATEWAY_TIMEOUT {
        Refusal::UpstreamTimeout(message)
    } else {
        Refusal::UpstreamFailed(message)
    }
}
