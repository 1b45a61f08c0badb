//! The router's protocol: from a caller's request to a typed call.

pub mod body;
pub mod command;
pub mod headers;
pub mod path;
mod route;
#[cfg(test)]
mod tests;
pub mod upload;

use std::time::Duration;

use http::{HeaderMap, Method, header::CONTENT_TYPE, request::Parts};
use hyper::body::Incoming;
pub use route::Passthrough;
use sandgate_model::Operation;

use self::{
    body::{Bounded, Limit},
    command::Command,
    upload::Upload,
};
use crate::{
    config::{Runtime, Tenant},
    http::response::Request,
    refusal::Refusal,
    session::Target,
};

/// A request for a sandbox, as policies judge it and as it is rebuilt for the router.
pub struct Call {
    pub action: Operation,
    pub payload: Payload,
    pub port: u16,
    /// How long the caller says that it will wait.
    pub timeout: Option<Duration>,
}

/// What goes upstream besides the action itself.
pub enum Payload {
    None,
    Command(Command),
    Upload(Box<Upload>),
    Http(Box<Passthrough>),
}

/// The runtime's own endpoints.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Endpoint {
    Execute,
    Upload,
    Download,
    List,
    Exists,
}

impl Endpoint {
    fn named(name: &str) -> Option<Self> {
        Some(match name {
            "execute" => Self::Execute,
            "upload" => Self::Upload,
            "download" => Self::Download,
            "list" => Self::List,
            "exists" => Self::Exists,
            _ => return None,
        })
    }

    /// The endpoint that `path` spells exactly, and the encoded file that follows it.
    pub fn of(path: &str) -> Option<(Self, &str)> {
        let path = path.strip_prefix('/')?;
        let (name, file) = path.split_once('/').map_or((path, None), |(name, file)| (name, Some(file)));
        let endpoint = Self::named(name)?;
        // httpx turns `/list/.` into `/list`.
        (file.is_none() || endpoint.method() == Method::GET).then_some((endpoint, file.unwrap_or_default()))
    }

    fn method(self) -> Method {
        if matches!(self, Self::Execute | Self::Upload) { Method::POST } else { Method::GET }
    }
}

/// `stall` is how long the body may pause.
pub async fn decode(request: Request, target: &Target, tenant: &Tenant, stall: Duration) -> Result<Call, Refusal> {
    let (head, body) = request.into_parts();
    let port = headers::port(&head.headers)?.unwrap_or(tenant.port);
    let timeout = headers::timeout(&head.headers)?;
    let Some((endpoint, file)) = Endpoint::of(head.uri.path()).filter(|_| port == tenant.port) else {
        let (request, rest) = route::decode(head, port, tenant, |limit| Bounded::new(body, limit, 0, stall))?;
        return Ok(Call { action: Operation::Http(request), payload: Payload::Http(Box::new(rest)), port, timeout });
    };
    if head.method != endpoint.method() {
        return Err(Refusal::MethodNotAllowed(format!("This endpoint takes {} only", endpoint.method())));
    }
    let (action, payload) = match endpoint {
        Endpoint::Execute => {
            let json = Bounded::new(body, command::BODY_LIMIT, 0, stall)?.bytes().await?;
            let meaning = if matches!(target, Target::Session(_)) { Runtime::Shell } else { tenant.runtime };
            let (script, command) = command::decode(&json, meaning, tenant.runtime)?;
            (Operation::script(script), Payload::Command(command))
        }
        Endpoint::Upload => Box::pin(begin_upload(&head, body, tenant, stall)).await?,
        Endpoint::Download => (Operation::Download { path: path::of_file(file)? }, Payload::None),
        Endpoint::List => (Operation::List { path: path::of_file(file)?, recursive: false }, Payload::None),
        Endpoint::Exists => (Operation::Exists { path: path::of_file(file)? }, Payload::None),
    };
    Ok(Call { action, payload, port, timeout })
}

/// The TTL that a request to open a session asks for, in its optional body or its header.
pub async fn session_ttl(request: Request, stall: Duration) -> Result<Option<u32>, Refusal> {
    #[derive(serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Json {
        ttl_seconds: Option<std::num::NonZeroU32>,
    }
    let (head, body) = request.into_parts();
    let limit = Limit { bytes: 1024, advice: "it may hold only ttl_seconds" };
    let body = Bounded::new(body, limit, 0, stall)?.bytes().await?;
    let json: Option<Json> = (!body.is_empty()).then(|| body::json(&body)).transpose()?;
    Ok(json.and_then(|json| json.ttl_seconds).map(Into::into).or(headers::session_ttl(&head.headers)?))
}

fn upload_limit(tenant: &Tenant) -> Limit {
    Limit { bytes: tenant.limits.upload_bytes, advice: "send it in parts, or raise the tenant's limits.uploadBytes" }
}

async fn begin_upload(
    head: &Parts,
    body: Incoming,
    tenant: &Tenant,
    stall: Duration,
) -> Result<(Operation, Payload), Refusal> {
    let limit = upload_limit(tenant);
    let body = Bounded::new(body, limit, upload::FRAMING as u64, stall)?;
    let (path, upload) = Upload::begin(content_type(&head.headers), body, limit).await?;
    Ok((Operation::Upload { path }, Payload::Upload(Box::new(upload))))
}

fn content_type(headers: &HeaderMap) -> Option<&str> {
    headers.get(CONTENT_TYPE)?.to_str().ok()
}
