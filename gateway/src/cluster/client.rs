//! The HTTP client for the API server. It is kube's own, but for its sockets' options and for what it sends again.

use http::{Method, Request, Response, StatusCode};
use hyper_timeout::TimeoutConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::{
    Client, Config,
    client::{Body, ConfigExt, retry::RetryPolicy},
};
use tower::{BoxError, ServiceBuilder, retry::Policy};

use crate::http::client;

pub(super) fn build(config: Config) -> kube::Result<Client> {
    // Only kube's own connector can tunnel.
    if config.proxy_url.is_some() {
        return config.try_into();
    }
    let mut connector = TimeoutConnector::new(config.rustls_https_connector_with_connector(client::tcp())?);
    connector.set_connect_timeout(config.connect_timeout);
    connector.set_write_timeout(config.write_timeout);
    let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build(connector);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .retry(Retry(RetryPolicy::server_retry()))
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, config.default_namespace))
}

/// kube's retries, except of a create that may have been carried out. Sent again, it would meet its own object, and the
/// 409 would say that another had made it.
#[derive(Clone)]
struct Retry(RetryPolicy);

impl<B> Policy<Request<Body>, Response<B>, BoxError> for Retry {
    type Future = tokio::time::Sleep;

    fn retry(
        &mut self,
        request: &mut Request<Body>,
        result: &mut Result<Response<B>, BoxError>,
    ) -> Option<Self::Future> {
        let turned_away = result.as_ref().is_ok_and(|response| response.status() == StatusCode::TOO_MANY_REQUESTS);
        (turned_away || request.method() != Method::POST).then(|| self.0.retry(request, result))?
    }

    fn clone_request(&mut self, request: &Request<Body>) -> Option<Request<Body>> {
        Policy::<_, Response<B>, _>::clone_request(&mut self.0, request)
    }
}
