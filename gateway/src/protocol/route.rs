//! Paths, ports and upgrades beyond the five endpoints, which a tenant must list.

use http::{
    HeaderMap, HeaderName, Method,
    header::{
        UPGRADE, {self},
    },
    request::Parts,
};
use hyper::upgrade::OnUpgrade;
use sandgate_model::HttpRequest;

use super::{
    Endpoint,
    body::{Bounded, Limit},
    headers, path,
};
use crate::{config::Tenant, refusal::Refusal};

static FORWARDED: [HeaderName; 15] = [
    header::ACCEPT,
    header::ACCEPT_LANGUAGE,
    header::CONTENT_ENCODING,
    header::CONTENT_TYPE,
    header::IF_MATCH,
    header::IF_MODIFIED_SINCE,
    header::IF_NONE_MATCH,
    header::IF_RANGE,
    header::RANGE,
    header::SEC_WEBSOCKET_EXTENSIONS,
    header::SEC_WEBSOCKET_KEY,
    header::SEC_WEBSOCKET_PROTOCOL,
    header::SEC_WEBSOCKET_VERSION,
    HeaderName::from_static("last-event-id"),
    HeaderName::from_static("mcp-session-id"),
];

/// The parts of a listed request that policies do not see.
pub struct Passthrough {
    pub method: Method,
    pub headers: HeaderMap,
    pub body: Bounded,
    /// The caller's connection, once it has been answered with 101.
    pub upgrade: Option<OnUpgrade>,
}

pub(super) fn decode(
    mut head: Parts,
    port: u16,
    tenant: &Tenant,
    body: impl FnOnce(Limit) -> Result<Bounded, Refusal>,
) -> Result<(HttpRequest, Passthrough), Refusal> {
    let path = path::of_route(head.uri.path())?;
    // A runtime would take `/execute/` or `/%65xecute` for the real thing, which no policy would have seen as a command.
    if port == tenant.port && path.split('/').nth(1).and_then(Endpoint::named).is_some() {
        return Err(Refusal::NotFound(
            "The endpoints are POST /execute, POST /upload, and GET /download/, /list/ or /exists/ with a path".into(),
        ));
    }
    // Other protocols, such as h2c, are offers that a server may pass over.
    let websocket =
        head.headers.get(UPGRADE).is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"));
    let listed = tenant.routes.iter().any(|route| {
        let below = path.strip_prefix(route.path.trim_end_matches('/'));
        below.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
            && route.port.unwrap_or(tenant.port) == port
            && (route.websocket || !websocket)
    });
    if !listed {
        let how = if websocket { "WebSocket to " } else { "" };
        return Err(Refusal::Forbidden(format!("The tenant's routes do not list {how}this path on port {port}")));
    }
    if [Method::CONNECT, Method::TRACE].contains(&head.method) {
        return Err(Refusal::MethodNotAllowed(format!("{} is never forwarded", head.method)));
    }
    let mut forwarded = HeaderMap::new();
    headers::copy(&head.headers, &FORWARDED, &mut forwarded);
    let path = head.uri.query().map_or_else(|| path.clone(), |query| format!("{path}?{query}"));
    let upgrade = head.extensions.remove::<OnUpgrade>().filter(|_| websocket);
    let request = HttpRequest { method: head.method.to_string(), path, port, upgrade: upgrade.is_some() };
    let body = body(super::upload_limit(tenant))?;
    Ok((request, Passthrough { method: head.method, headers: forwarded, body, upgrade }))
}
