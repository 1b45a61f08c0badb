//! A sandbox router on loopback: it checks its token, and passes a request to the sandbox that it names.

use std::{convert::Infallible, sync::Arc, time::Duration};

use aws_lc_rs::constant_time::verify_slices_are_equal;
use http::{StatusCode, Uri, header};
use http_body_util::BodyExt;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::net::TcpListener;

use super::backend::LocalClaims;
use crate::{
    http::response::{
        BoxError, Request, Response, {self},
    },
    refusal::Refusal,
};

pub async fn serve(listener: TcpListener, token: String, claims: Arc<LocalClaims>) {
    let authorization: Arc<str> = format!("Bearer {token}").into();
    let service = service_fn(move |request| {
        let authorization = authorization.clone();
        let claims = claims.clone();
        async move {
            let response = route(request, &authorization, &claims).await;
            Ok::<_, Infallible>(response.unwrap_or_else(|refusal| response::refuse(&refusal)))
        }
    });
    loop {
        match listener.accept().await.and_then(|(stream, _)| stream.set_nodelay(true).map(|()| stream)) {
            Ok(stream) => {
                drop(tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service.clone())))
            }
            // Most likely out of descriptors, until another connection closes.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn route(mut request: Request, authorization: &str, claims: &LocalClaims) -> Result<Response, Refusal> {
    if request.uri().path() == "/healthz" {
        return Ok(response::json(StatusCode::OK, &json!({ "status": "ok" })));
    }
    let given = request.headers_mut().remove(header::AUTHORIZATION);
    if given.is_none_or(|given| verify_slices_are_equal(given.as_bytes(), authorization.as_bytes()).is_err()) {
        return Err(Refusal::Unauthenticated("this router serves only its own gateway".into()));
    }
    let sandbox = request.headers().get("x-sandbox-id").and_then(|name| claims.sender(name.to_str().ok()?));
    let mut sandbox = sandbox.ok_or_else(|| Refusal::UpstreamFailed("the sandbox is not running".into()))?;

    // HTTP/2 wants a whole URL.
    let uri = Uri::builder().scheme("http").authority("sandbox").path_and_query(request.uri().path()).build();
    *request.uri_mut() = uri.map_err(|error| Refusal::BadRequest(error.to_string()))?;
    request.headers_mut().remove(header::HOST);
    let lost = |error| Refusal::UpstreamFailed(format!("the sandbox did not answer ({error})"));
    let mut response = sandbox.send_request(request).await.map_err(lost)?;
    *response.version_mut() = http::Version::HTTP_11;
    Ok(response.map(|body| body.map_err(BoxError::from).boxed_unsync()))
}
