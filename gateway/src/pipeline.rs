//! The request path: authenticate, decode, look up, decide, record, open, forward, record.

mod decide;
mod trail;

use sandgate_model::SessionId;

pub use self::trail::Trail;
use crate::{
    auth::Caller,
    gateway::{Gateway, Settings},
    http::response::{Request, Response},
    protocol::{
        Call, headers, {self},
    },
    refusal::Refusal,
    session::{Lease, Opening, Target},
    upstream::{Head, Outbound},
};

/// Takes a request for a sandbox up to the point at which it is sent. The trail records how it ends.
pub async fn admit(
    gateway: &Gateway,
    settings: &Settings,
    caller: &Caller,
    request: Request,
    trail: &mut Trail,
) -> Result<(Outbound, Head), Refusal> {
    let target = headers::target(request.headers(), &caller.tenant)?;
    trail.aim(&target);
    let ttl_seconds = headers::session_ttl(request.headers())?;
    let call = protocol::decode(request, &target, &caller.tenant, settings.body_stall()).await?;
    let lease = clear(gateway, caller, &target, Some(&call), ttl_seconds, trail).await?;
    let labels = trail.labels();
    let outbound = settings.router.prepare(call, trail.hold(lease), labels).await?;
    Ok((outbound, if matches!(target, Target::Sandbox(_)) { Head::First } else { Head::Soon }))
}

/// Gives a session its sandbox ahead of use.
pub async fn open_session(
    gateway: &Gateway,
    settings: &Settings,
    caller: &Caller,
    session: SessionId,
    request: Request,
    trail: &mut Trail,
) -> Result<Response, Refusal> {
    let target = Target::Session(session.clone());
    trail.aim(&target);
    let ttl_seconds = protocol::session_ttl(request, settings.body_stall()).await?;
    let lease = clear(gateway, caller, &target, None, ttl_seconds, trail).await?;
    trail.hold(lease);
    Ok(crate::http::response::json(http::StatusCode::OK, &gateway.sessions.inspect(caller, &session).await?))
}

/// Nothing is made for a request before it has been allowed and that is on record.
async fn clear(
    gateway: &Gateway,
    caller: &Caller,
    target: &Target,
    call: Option<&Call>,
    ttl_seconds: Option<u32>,
    trail: &mut Trail,
) -> Result<Lease, Refusal> {
    let place = gateway.sessions.resolve(caller, target).await?;
    trail.looked_up(&place);
    let context = caller.tenant.context(&caller.principal.subject, place.session(), place.scope());
    let decision = decide::decide(&gateway.policies, caller, context, &place, call).await?;
    trail.record(caller, &context, &place, call, &decision).await?;
    if let Some(denial) = decision.denial().or(decision.questions().next().map(|question| &question.reason)) {
        return Err(Refusal::Denied(Box::new(denial.clone())));
    }
    let labels = decision.labels;
    let lease = gateway.sessions.open(caller, place, Opening { labels, ttl_seconds }).await?;
    Ok(lease)
}
