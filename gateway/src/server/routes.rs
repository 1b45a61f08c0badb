//! The main port: which handler a request goes to, and who may go there.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use http::{HeaderMap, HeaderValue, Method, StatusCode, Version, header};
use http_body::Body as _;
use percent_encoding::percent_decode_str;
use rustls::ServerConnection;
use sandgate_model::SessionId;
use serde_json::json;
use tokio_rustls::TlsAcceptor;

use super::{
    listener::{Peer, Site},
    tls,
};
use crate::{
    auth::{Caller, Identity},
    config::Role,
    gateway::{Gateway, Settings},
    http::response::{
        Request, Response, {self},
    },
    pipeline::{
        Trail, {self},
    },
    policies,
    protocol::{Endpoint, body, headers},
    refusal::Refusal,
    telemetry::Action,
    upstream::{Head, Outbound},
};

const SESSIONS: &str = "/v1/sessions";

pub(super) fn healthy() -> Response {
    let mut response = response::json(StatusCode::OK, &json!({ "status": "ok" }));
    response.headers_mut().insert(&headers::GATEWAY, HeaderValue::from_static("1"));
    response
}

/// `None` for the health check. A request that names a port is for the sandbox, whatever its path.
fn classify(request: &Request) -> Option<Action> {
    let path = request.uri().path();
    let is = |own: &str| {
        let below = path.strip_prefix(own);
        below.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
            && !request.headers().contains_key(&headers::PORT)
    };
    Some(match Endpoint::of(path) {
        Some((Endpoint::Execute, _)) => Action::Execute,
        Some((Endpoint::Upload, _)) => Action::Upload,
        Some((Endpoint::Download, _)) => Action::Download,
        Some((Endpoint::List, _)) => Action::List,
        Some((Endpoint::Exists, _)) => Action::Exists,
        None if is("/healthz") => return None,
        None if is(SESSIONS) => Action::Sessions,
        None if is("/v1/policies") => Action::Policies,
        None if is("/v1/audit") => Action::Audit,
        None => Action::Http,
    })
}

enum Next {
    Answer(Response),
    Forward(Outbound, Head),
}

impl Site for Gateway {
    const ALSO_PLAIN: bool = false;

    fn tls(&self) -> Option<TlsAcceptor> {
        self.settings.load().tls.clone()
    }

    fn certified(connection: &ServerConnection) -> Vec<String> {
        tls::certified_names(connection)
    }

    async fn answer(self: Arc<Self>, request: Request, peer: &Peer) -> Response {
        let Some(action) = classify(&request) else { return healthy() };
        let (version, mut unread) = (request.version(), !request.body().is_end_stream());
        let mut trail = Trail::begin(self.clone(), action, request.headers(), peer.address.ip());
        let settings = self.settings.load_full();
        let next = match identify(&settings, request.headers(), peer, &mut trail).await {
            Ok(identity) => self.dispatch(action, &settings, identity, request, &mut trail).await,
            Err(refusal) => {
                unread = !Box::pin(body::discard(request.into_body())).await;
                Err(refusal)
            }
        };
        drop(settings);
        let mut response = match next {
            Ok(Next::Forward(outbound, head)) => trail.forward(outbound, head).await,
            Ok(Next::Answer(response)) => trail.answer(Ok(response)),
            Err(refusal) => trail.answer(Err(refusal)),
        };
        // hyper closes a connection whose body may be unread, or that idles at shutdown. A client that is not told so
        // would lose its next request to that.
        let closes = (unread && response.status().as_u16() >= 400) || self.stopping.load(Relaxed);
        if closes && version <= Version::HTTP_11 {
            response.headers_mut().entry(header::CONNECTION).or_insert(HeaderValue::from_static("close"));
        }
        response
    }
}

async fn identify(
    settings: &Settings,
    headers: &HeaderMap,
    peer: &Peer,
    trail: &mut Trail,
) -> Result<Identity, Refusal> {
    let identity = settings.directory.authenticate(headers, &peer.certified).await;
    if let Some(caller) = identity.as_ref().err().and_then(|error| error.caller()) {
        trail.admit(caller, settings.quotas.admit(&caller.tenant))?;
    }
    let identity = identity?;
    if let Identity::Member(caller) = &identity {
        trail.admit(caller, settings.quotas.admit(&caller.tenant))?;
    }
    Ok(identity)
}

impl Gateway {
    async fn dispatch(
        &self,
        action: Action,
        settings: &Settings,
        identity: Identity,
        request: Request,
        trail: &mut Trail,
    ) -> Result<Next, Refusal> {
        if matches!(action, Action::Sessions | Action::Policies | Action::Audit) {
            return Box::pin(self.api(action, settings, identity, request, trail)).await.map(Next::Answer);
        }
        let (outbound, head) = pipeline::admit(self, settings, &identity.agent()?, request, trail).await?;
        Ok(Next::Forward(outbound, head))
    }

    async fn api(
        &self,
        action: Action,
        settings: &Settings,
        identity: Identity,
        request: Request,
        trail: &mut Trail,
    ) -> Result<Response, Refusal> {
        match action {
            Action::Policies => self.policy_api(settings, &identity.member()?, request).await,
            Action::Audit => {
                let principal = identity.principal().clone();
                let tenant = identity.audits()?;
                let reader = trail.log_reader(tenant.as_ref().map(|tenant| tenant.name.as_str()), &principal);
                let (head, _) = request.into_parts();
                match (&head.method, head.uri.path()) {
                    (&Method::GET, "/v1/audit") => self.search.records(reader, &head.uri, std::future::pending()).await,
                    (&Method::GET, "/v1/audit/heads") => self.search.heads(reader).await,
                    (&Method::GET, _) => {
                        Err(Refusal::NotFound("the audit endpoints are /v1/audit and /v1/audit/heads".into()))
                    }
                    _ => Err(Refusal::MethodNotAllowed("the audit log can only be read, with GET".into())),
                }
            }
            _ => self.session_api(settings, &identity.agent()?, request, trail).await,
        }
    }

    async fn policy_api(&self, settings: &Settings, caller: &Caller, request: Request) -> Result<Response, Refusal> {
        use policies::api;
        if caller.role != Role::Admin {
            return Err(Refusal::Forbidden(
                "Policies are for the tenant's admins; use a credential with the admin role".into(),
            ));
        }
        let uri = request.uri().clone();
        let mut segments = uri.path().split('/').skip(3).filter(|segment| !segment.is_empty());
        let name = segments.next().map(str::parse::<sandgate_model::PolicyName>).transpose();
        let name = name.map_err(|error| Refusal::BadRequest(error.to_string()))?;
        let policies = &self.policies;
        Ok(match (request.method().clone(), &name, &segments.collect::<Vec<_>>()[..]) {
            (Method::GET, None, []) => api::list(policies, caller).await?,
            (Method::GET, Some(name), []) => api::get(policies, caller, name).await?,
            (Method::PUT, Some(name), []) => api::put(policies, caller, name, request, settings.body_stall()).await?,
            (Method::DELETE, Some(name), []) => api::delete(policies, caller, name).await?,
            (Method::POST, Some(name), ["rollback"]) => api::rollback(policies, caller, name, uri.query()).await?,
            (_, _, [] | ["rollback"]) => {
                return Err(Refusal::MethodNotAllowed("This path takes another method".into()));
            }
            _ => return Err(Refusal::NotFound("There is no such path under /v1/policies".into())),
        })
    }

    async fn session_api(
        &self,
        settings: &Settings,
        caller: &Caller,
        request: Request,
        trail: &mut Trail,
    ) -> Result<Response, Refusal> {
        let id = percent_decode_str(request.uri().path()[SESSIONS.len()..].trim_start_matches('/')).decode_utf8_lossy();
        let id = (!id.is_empty()).then(|| id.parse::<SessionId>()).transpose();
        match (request.method().clone(), id.map_err(|error| Refusal::BadRequest(error.to_string()))?) {
            (Method::GET, None) => Ok(response::json(StatusCode::OK, &self.sessions.list(caller).await?)),
            (Method::GET, Some(id)) => Ok(response::json(StatusCode::OK, &self.sessions.inspect(caller, &id).await?)),
            (Method::PUT, Some(id)) => pipeline::open_session(self, settings, caller, id, request, trail).await,
            (Method::DELETE, Some(id)) => {
                self.sessions.end(caller, &id).await?;
                let mut response = Response::default();
                *response.status_mut() = StatusCode::NO_CONTENT;
                Ok(response)
            }
            _ => {
                Err(Refusal::MethodNotAllowed(format!("Use GET on {SESSIONS}, or GET, PUT or DELETE on {SESSIONS}/ID")))
            }
        }
    }
}
