//! The sandbox router's own protocol: `/execute`, the four file endpoints, and the routes that a tenant lists.

pub mod command;
mod listed_route;
mod result;
#[cfg(test)]
mod tests;
pub mod upload;

use std::time::Duration;

use futures_util::FutureExt;
use http::{HeaderMap, Method, header, request::Parts};
use hyper::body::Incoming;
use sandgate_model::{Operation, OperationKind};

use self::result::Head;
pub(super) use self::{
    listed_route::is_listed,
    result::{Format, refused_exit},
};
use super::Agent;
use crate::{
    config::{Runtime, Tenant},
    http::{
        body::Limit,
        headers, path,
        response::{Request, Response},
    },
    pipeline::{Call, Content},
    refusal::Refusal,
    session::Target,
    transport::{Execution, Timeouts},
};

/// The operation whose endpoint `path` spells exactly, and the encoded file that follows it.
pub fn endpoint(path: &str) -> Option<(OperationKind, &str)> {
    let path = path.strip_prefix('/')?;
    let (name, file) = path.split_once('/').map_or((path, None), |(name, file)| (name, Some(file)));
    let kind = name.parse().ok()?;
    // httpx turns `/list/.` into `/list`.
    (method(kind)? == Method::GET || file.is_none()).then_some((kind, file.unwrap_or_default()))
}

/// The method of an operation's endpoint, if this protocol has one.
fn method(kind: OperationKind) -> Option<Method> {
    match kind {
        OperationKind::Execute | OperationKind::Upload => Some(Method::POST),
        OperationKind::Download | OperationKind::List | OperationKind::Exists => Some(Method::GET),
        _ => None,
    }
}

pub async fn handle(agent: &Agent, request: Request) -> Result<Response, Refusal> {
    let (head, body) = request.into_parts();
    let tenant = &agent.caller.tenant;
    let target = target(&head.headers, tenant)?;
    agent.log.set_target(&target);
    let port = headers::single(&head.headers, &headers::PORT)?.unwrap_or(tenant.port);
    let timeout = headers::timeout(&head.headers)?;
    let Some((kind, file)) = endpoint(head.uri.path()).filter(|_| port == tenant.port) else {
        return Box::pin(listed_route::handle(agent, target, head, body, port, timeout)).await;
    };
    if let Some(method) = method(kind).filter(|method| *method != head.method) {
        return Err(Refusal::MethodNotAllowed(format!("This endpoint takes {method} only")));
    }
    if kind != OperationKind::Execute {
        return Box::pin(file_operation(agent, target, &head, body, kind, file, timeout)).await;
    }
    let format = Format::accepted(&head.headers);
    let executed = execute(agent, target, &head.headers, body, timeout, format).await;
    executed.or_else(|refusal| result::not_run(refusal, format, &agent.log))
}

/// The sandbox that the routing headers name.
pub fn target(headers: &HeaderMap, tenant: &Tenant) -> Result<Target, Refusal> {
    let namespace = headers::single::<sandgate_model::Namespace>(headers, &headers::NAMESPACE)?;
    if namespace.is_some_and(|namespace| namespace != tenant.namespace) {
        let own = &tenant.namespace;
        return Err(Refusal::NotFound(format!("No such sandbox; this tenant's sandboxes are in namespace {own}")));
    }
    match (headers::single(headers, &headers::SESSION_ID)?, headers::single(headers, &headers::SANDBOX_ID)?) {
        (Some(session), None) => Ok(Target::Session(session)),
        (None, Some(sandbox)) => Ok(Target::Sandbox(sandbox)),
        _ => Err(Refusal::BadRequest("Send exactly one of the headers X-Session-ID and X-Sandbox-ID".into())),
    }
}

/// A call with the session's TTL and the expected workspace from the request's headers.
pub fn call(target: Target, operation: Operation, headers: &HeaderMap) -> Result<Call, Refusal> {
    Ok(Call {
        ttl_seconds: headers::session_ttl(headers)?,
        workspace: headers::single(headers, &headers::SANDBOX)?,
        ..Call::new(target, operation)
    })
}

async fn execute(
    agent: &Agent,
    target: Target,
    headers: &HeaderMap,
    body: Incoming,
    wait: Option<Duration>,
    format: Format,
) -> Result<Response, Refusal> {
    let tenant = &agent.caller.tenant;
    let is_sdk = matches!(target, Target::Sandbox(_));
    let json = agent.read_body(body, command::BODY_LIMIT, 0).await?;
    let decoded = command::decode(&json, is_sdk && tenant.runtime == Runtime::Argv, &tenant.workspace)?;
    drop(json);
    let call = call(target, Operation::Execute(decoded.command), headers)?;
    let timeouts = Timeouts { wait, run: decoded.timeout };
    let checks_shell = decoded.ignores_shell_syntax;
    let execution = if tenant.approvals.wait_seconds == 0 {
        start(agent, call, timeouts, checks_shell).await?
    } else {
        let owned = agent.clone();
        let mut starting = async move { start(&owned, call, timeouts, checks_shell).await }.boxed();
        tokio::select! {
            execution = &mut starting => execution?,
            () = agent.log.waiting_for_approval() => return Ok(result::respond_later(starting, agent.log.clone(), format)),
        }
    };
    Ok(result::respond(execution, agent.log.clone(), format, if is_sdk { Head::First } else { Head::Soon }).await)
}

/// With `checks_shell`, the command would mean something else if the runtime had a shell after all.
async fn start(agent: &Agent, call: Call, timeouts: Timeouts, checks_shell: bool) -> Result<Execution, Refusal> {
    let authorized = agent.authorize(call).await?;
    if checks_shell && Box::pin(agent.transport().has_shell(&authorized)).await? {
        return Err(Refusal::Misconfigured(
            "The sandbox's runtime has a shell, but the gateway is set to split commands into words, which would \
             change this command. The operator must set the tenant's runtime to shell"
                .into(),
        ));
    }
    agent.transport().execute(authorized, timeouts).await
}

async fn file_operation(
    agent: &Agent,
    target: Target,
    head: &Parts,
    body: Incoming,
    kind: OperationKind,
    file: &str,
    timeout: Option<Duration>,
) -> Result<Response, Refusal> {
    let mut content = None;
    let operation = match kind {
        OperationKind::Upload => {
            let limit = upload_limit(&agent.caller.tenant);
            let body = agent.body(body, limit, upload::FRAMING)?;
            let content_type = head.headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
            let (path, bytes) = upload::decode(content_type, body, limit).await?;
            content = Some(Content::read(bytes, &agent.log).await?);
            Operation::Upload { path }
        }
        OperationKind::Download => Operation::Download { path: path::of_file(file)? },
        OperationKind::List => Operation::List { path: path::of_file(file)?, recursive: false },
        _ => Operation::Exists { path: path::of_file(file)? },
    };
    let authorized = agent.authorize(Call { content, ..call(target, operation, &head.headers)? }).await?;
    let mut range = HeaderMap::new();
    headers::copy(&head.headers, &[header::RANGE, header::IF_RANGE], &mut range);
    agent.transport().file(authorized, range, timeout).await
}

pub fn upload_limit(tenant: &Tenant) -> Limit {
    Limit { bytes: tenant.limits.upload_bytes, advice: "send it in parts, or raise the tenant's limits.uploadBytes" }
}
