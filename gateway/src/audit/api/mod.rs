//! `GET /v1/audit`: one query over every replica's log.

mod feed;
mod peer;
mod scan;

use std::{convert::Infallible, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use dashmap::DashMap;
use feed::Feed;
use futures_util::{Stream, StreamExt, future::join_all};
use http::{HeaderName, HeaderValue, Method, StatusCode};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::{Filter, Head, Log, filter::Matcher, keys::PublicKey, read::Unanswered};
use crate::{
    answer::{self, Body, BoxError, Request, Response},
    names::TenantName,
    refusal::Refusal,
};

/// Each query has a thread on every replica. This many for each tenant serves a team, and leaves the rest alone.
const MAX_QUERIES: usize = 8;

const UNANSWERED: HeaderName = HeaderName::from_static("x-sandgate-unanswered");

/// What a replica has published about itself.
#[derive(Clone, Debug)]
pub struct Replica {
    pub name: String,
    /// The host and port of its admin listener, while it runs.
    pub address: Option<String>,
    pub key: Option<PublicKey>,
    pub heads: Vec<Head>,
}

#[derive(Clone, Debug, Default)]
pub struct Listing {
    pub replicas: Vec<Replica>,
    /// Why the list is only the last one known.
    pub error: Option<String>,
}

#[async_trait]
pub trait Directory: Send + Sync {
    async fn list(&self) -> Listing;

    /// The address that this replica publishes.
    fn address(&self) -> &str;
}

pub struct Search {
    log: Arc<Log>,
    directory: Option<Arc<dyn Directory>>,
    client: Client<HttpConnector, Body>,
    queries: DashMap<Option<String>, Arc<Semaphore>>,
    closing: CancellationToken,
}

impl Search {
    /// Without a directory, this replica is the only one.
    pub fn new(log: Arc<Log>, directory: Option<Arc<dyn Directory>>) -> Arc<Self> {
        let client = Client::builder(TokioExecutor::new()).pool_max_idle_per_host(0).build_http();
        Arc::new(Self { log, directory, client, queries: DashMap::new(), closing: CancellationToken::new() })
    }

    /// Ends the queries that follow the log, which would otherwise hold up a shutdown.
    pub fn close(&self) {
        self.closing.cancel();
    }

    /// Answers `/v1/audit…` for an auditor of `tenant`, or of the platform.
    pub async fn handle(&self, tenant: Option<&TenantName>, request: Request) -> Result<Response, Refusal> {
        if request.method() != Method::GET {
            return Err(Refusal::MethodNotAllowed("the audit log can only be read, with GET".into()));
        }
        match (request.uri().path(), tenant) {
            ("/v1/audit", _) => self.query(tenant, parse(request.uri())?).await,
            ("/v1/audit/heads", None) => self.heads().await,
            ("/v1/audit/heads", Some(_)) => {
                Err(Refusal::Forbidden("chains span tenants, so only the platform's auditors can verify them".into()))
            }
            _ => Err(Refusal::NotFound("the audit endpoints are /v1/audit and /v1/audit/heads".into())),
        }
    }

    async fn query(&self, tenant: Option<&TenantName>, mut filter: Filter) -> Result<Response, Refusal> {
        if let Some(tenant) = tenant
            && filter.tenant.get_or_insert_with(|| tenant.to_string()) != tenant.as_str()
        {
            return Err(Refusal::Forbidden(format!("you may read only the records of tenant {tenant}")));
        }
        let own = self.scan(tenant.map(TenantName::as_str), &filter)?;
        let listing = self.list().await;
        let peers = listing.replicas.iter().filter(|replica| replica.name != self.log.replica());
        let asked =
            join_all(peers.map(|peer| async { (peer.name.as_str(), self.ask(peer, tenant.is_some(), &filter).await) }))
                .await;
        let (mut feeds, mut unanswered) = (Vec::new(), Vec::new());
        for (replica, answer) in [(self.log.replica(), own)].into_iter().chain(asked) {
            match answer {
                Ok(chunks) => feeds.push(Feed::new(replica, chunks)),
                Err(error) => unanswered.push(Unanswered { replica: replica.into(), error }),
            }
        }
        unanswered.extend(listing.error.map(|error| Unanswered { replica: "*".into(), error }));
        let notices: Vec<_> = unanswered.iter().map(|notice| Bytes::from(notice.to_line())).collect();
        let lines = futures_util::stream::iter(notices).chain(feed::merge(feeds));
        let mut response = self.stream(lines.ready_chunks(256).map(|lines| lines.concat().into()), filter.follow);
        let names: Vec<_> = unanswered.iter().map(|notice| notice.replica.as_str()).collect();
        let names = HeaderValue::try_from(names.join(", ")).ok().filter(|names| !names.is_empty());
        response.headers_mut().extend(names.map(|names| (UNANSWERED, names)));
        Ok(response)
    }

    async fn heads(&self) -> Result<Response, Refusal> {
        let listing = self.list().await;
        if let Some(error) = listing.error {
            return Err(Refusal::Unavailable(error));
        }
        let published = listing.replicas.into_iter().flat_map(|replica| replica.heads);
        let own = self.log.heads().borrow().clone();
        let lines: String = published.chain(own).map(|head| head.line + "\n").collect();
        Ok(lines_of(answer::full(lines)))
    }

    async fn list(&self) -> Listing {
        match &self.directory {
            Some(directory) => directory.list().await,
            None => Listing::default(),
        }
    }

    /// Starts reading this replica's own log, on the account of the tenant that asks.
    fn scan(&self, asker: Option<&str>, filter: &Filter) -> Result<Result<feed::Chunks, String>, Refusal> {
        let matcher = Matcher::new(filter).map_err(|error| Refusal::BadRequest(format!("bad path filter: {error}")))?;
        let queries =
            self.queries.entry(asker.map(Into::into)).or_insert_with(|| Arc::new(Semaphore::new(MAX_QUERIES))).clone();
        let permit = queries.try_acquire_owned().map_err(|_| {
            Refusal::OverQuota(format!("{MAX_QUERIES} audit queries of yours are already running; wait for one to end"))
        })?;
        Ok(scan::start(&self.log, filter, matcher, permit))
    }

    fn stream(&self, chunks: impl Stream<Item = Bytes> + Send + 'static, follow: bool) -> Response {
        let end = if follow { self.closing.clone() } else { CancellationToken::new() };
        let frames = chunks.take_until(end.cancelled_owned()).map(|chunk| Ok::<_, Infallible>(Frame::data(chunk)));
        lines_of(BodyExt::map_err(StreamBody::new(frames), BoxError::from).boxed_unsync())
    }
}

fn lines_of(body: Body) -> Response {
    answer::with_body(StatusCode::OK, HeaderValue::from_static("application/x-ndjson"), body)
}

fn parse(uri: &http::Uri) -> Result<Filter, Refusal> {
    serde_urlencoded::from_str(uri.query().unwrap_or_default())
        .map_err(|error| Refusal::BadRequest(format!("bad audit query: {error}")))
}
