//! The request path: authenticate, decode, look up, decide, record, open, forward, record.

mod decide;
mod trail;

use self::decide::Judgement;
pub use self::trail::Trail;
use crate::{
    answer::{Request, Response},
    auth::Caller,
    gateway::{Gateway, Settings},
    names::SessionId,
    policy::Permit,
    protocol::{self, Call, headers},
    refusal::Refusal,
    session::{self, Lease, Opening, Target},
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
    let (permit, lease) = clear(gateway, caller, &target, Some(&call), ttl_seconds, trail).await?;
    let labels = trail.labels();
    let outbound = settings.router.prepare(permit, call, trail.hold(lease), labels).await?;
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
    let (_, lease) = clear(gateway, caller, &target, None, ttl_seconds, trail).await?;
    trail.hold(lease);
    session::api::inspect(&gateway.sessions, caller, &session).await
}

/// Nothing is made for a request before it has been allowed and that is on record.
async fn clear(
    gateway: &Gateway,
    caller: &Caller,
    target: &Target,
    call: Option<&Call>,
    ttl_seconds: Option<u32>,
    trail: &mut Trail,
) -> Result<(Permit, Lease), Refusal> {
    let place = gateway.sessions.look_up(caller, target).await?;
    trail.looked_up(&place);
    let judgement = Judgement::of(&gateway.policies, caller, &place, call).await?;
    trail.record(caller, &place, call, &judgement).await?;
    let (permit, labels) = judgement.permit()?;
    let lease = gateway.sessions.open(caller, place, Opening { labels, ttl_seconds }).await?;
    Ok((permit, lease))
}
