//! Encoding a call for the router.

use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, header};
use http_body_util::BodyExt;
use hyper::upgrade::OnUpgrade;
use sandgate_model::Operation;

use super::Router;
use crate::{
    http::response::{
        Body, BoxError, {self},
    },
    protocol::{Call, Payload, headers, path::encode_file, upload},
    refusal::Refusal,
    session::Route,
};

/// What ties the router's logs and traces to the gateway's.
#[derive(Default)]
pub struct Labels {
    pub request_id: Option<HeaderValue>,
    pub traceparent: Option<HeaderValue>,
}

/// How the answer is treated.
pub(super) enum Manner {
    Command,
    File(Option<upload::Ending>),
    /// A listed route, with the caller's connection if it asked for WebSocket.
    Route(Option<OnUpgrade>),
}

impl Router {
    pub(super) fn rebuild(
        &self,
        call: Call,
        route: &Route,
        labels: Labels,
    ) -> Result<(Request<Body>, Manner), Refusal> {
        let mut headers = HeaderMap::with_capacity(10);
        let (method, body, manner) = match (call.payload, &call.action) {
            (Payload::Command(command), _) => {
                headers.insert(header::CONTENT_TYPE, response::JSON);
                (Method::POST, response::full(command.json), Manner::Command)
            }
            (Payload::Upload(upload), Operation::Upload { path, .. }) => {
                let ending = upload.ending();
                let (content_type, body) = upload.encode(path);
                headers.insert(header::CONTENT_TYPE, content_type);
                (Method::POST, body, Manner::File(Some(ending)))
            }
            (Payload::Http(listed), _) => {
                headers.extend(listed.headers);
                if listed.upgrade.is_some() {
                    headers.extend(websocket());
                }
                (listed.method, listed.body.map_err(BoxError::from).boxed_unsync(), Manner::Route(listed.upgrade))
            }
            _ => (Method::GET, Body::default(), Manner::File(None)),
        };
        let prefix = self.prefix.as_str();
        let path = match &call.action {
            Operation::Execute(_) => [prefix, "/execute"].concat(),
            Operation::Upload { .. } => [prefix, "/upload"].concat(),
            Operation::Download { path, .. } => format!("{prefix}/download/{}", encode_file(path)),
            Operation::List { path, .. } => format!("{prefix}/list/{}", encode_file(path)),
            Operation::Exists { path, .. } => format!("{prefix}/exists/{}", encode_file(path)),
            Operation::Http(request) => [prefix, &request.path].concat(),
            _ => return Err(Refusal::BadRequest("This runtime has no such operation".into())),
        };
        let text = |text: &str| HeaderValue::from_str(text).ok();
        let routing = [
            (&header::HOST, Some(self.host.clone())),
            (&headers::SANDBOX_ID, text(route.sandbox.as_str())),
            (&headers::NAMESPACE, text(route.namespace.as_str())),
            (&headers::PORT, Some(call.port.into())),
            (&headers::POD_IP, route.pod_ip.and_then(|ip| text(&ip.to_string()))),
            (&headers::TIMEOUT, call.timeout.and_then(|timeout| text(&timeout.as_secs_f64().to_string()))),
            (&header::AUTHORIZATION, self.credential.header(route)),
            (&headers::REQUEST_ID, labels.request_id),
            (&headers::TRACEPARENT, labels.traceparent),
        ];
        headers::set(routing, &mut headers);
        let mut request = Request::new(body);
        *request.uri_mut() =
            path.try_into().map_err(|error| Refusal::BadRequest(format!("The URL cannot be forwarded: {error}")))?;
        *request.method_mut() = method;
        *request.headers_mut() = headers;
        Ok((request, manner))
    }
}

pub(super) fn websocket() -> [(HeaderName, HeaderValue); 2] {
    [
        (header::CONNECTION, HeaderValue::from_static("upgrade")),
        (header::UPGRADE, HeaderValue::from_static("websocket")),
    ]
}
