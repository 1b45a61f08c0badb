//! The routing headers.

use std::{fmt::Display, str::FromStr, time::Duration};

use http::{HeaderMap, HeaderName, HeaderValue};
use sandgate_model::Namespace;

use crate::{config::Tenant, refusal::Refusal, session::Target};

pub static SESSION_ID: HeaderName = HeaderName::from_static("x-session-id");
pub static SESSION_TTL: HeaderName = HeaderName::from_static("x-session-ttl");
pub static SANDBOX_ID: HeaderName = HeaderName::from_static("x-sandbox-id");
pub static NAMESPACE: HeaderName = HeaderName::from_static("x-sandbox-namespace");
pub static PORT: HeaderName = HeaderName::from_static("x-sandbox-port");
pub static POD_IP: HeaderName = HeaderName::from_static("x-sandbox-pod-ip");
pub static TIMEOUT: HeaderName = HeaderName::from_static("x-sandbox-timeout");
pub static REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
pub static DECISION: HeaderName = HeaderName::from_static("x-sandgate-decision");
pub static SANDBOX: HeaderName = HeaderName::from_static("x-sandgate-sandbox");
pub static TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
/// Marks the health check of a gateway, as opposed to a router's.
pub static GATEWAY: HeaderName = HeaderName::from_static("x-sandgate");

/// The header's value, if it is sent once.
fn single<T: FromStr<Err: Display>>(headers: &HeaderMap, name: &HeaderName) -> Result<Option<T>, Refusal> {
    let bad = |why: &dyn Display| Refusal::BadRequest(format!("Bad {name} header: {why}"));
    let mut values = headers.get_all(name).iter();
    let Some(value) = values.next() else { return Ok(None) };
    if values.next().is_some() {
        return Err(bad(&"it is sent twice"));
    }
    value.to_str().map_err(|_| bad(&"it is not ASCII"))?.parse().map(Some).map_err(|error| bad(&error))
}

/// The sandbox that the request is for.
pub fn target(headers: &HeaderMap, tenant: &Tenant) -> Result<Target, Refusal> {
    if single::<Namespace>(headers, &NAMESPACE)?.is_some_and(|namespace| namespace != tenant.namespace) {
        let own = &tenant.namespace;
        return Err(Refusal::NotFound(format!("No such sandbox; this tenant's sandboxes are in namespace {own}")));
    }
    match (single(headers, &SESSION_ID)?, single(headers, &SANDBOX_ID)?) {
        (Some(session), None) => Ok(Target::Session(session)),
        (None, Some(sandbox)) => Ok(Target::Sandbox(sandbox)),
        _ => Err(Refusal::BadRequest("Send exactly one of the headers X-Session-ID and X-Sandbox-ID".into())),
    }
}

pub fn session_ttl(headers: &HeaderMap) -> Result<Option<u32>, Refusal> {
    Ok(single::<std::num::NonZeroU32>(headers, &SESSION_TTL)?.map(Into::into))
}

pub(super) fn port(headers: &HeaderMap) -> Result<Option<u16>, Refusal> {
    single(headers, &PORT)
}

pub(super) fn timeout(headers: &HeaderMap) -> Result<Option<Duration>, Refusal> {
    /// A year. Clients write "for ever" as a huge number, which must not overflow a deadline.
    const LONGEST: f64 = 365.0 * 86_400.0;
    match single::<f64>(headers, &TIMEOUT)? {
        Some(seconds) if seconds > 0.0 => Ok(Some(Duration::from_secs_f64(seconds.min(LONGEST)))),
        Some(_) => Err(Refusal::BadRequest(format!("Bad {TIMEOUT} header: it must be a positive number of seconds"))),
        None => Ok(None),
    }
}

/// Copies the headers that `allowed` lists.
pub fn copy(from: &HeaderMap, allowed: &[HeaderName], to: &mut HeaderMap) {
    for (name, value) in from.iter().filter(|(name, _)| allowed.contains(name)) {
        to.append(name, value.clone());
    }
}

/// Sets the headers that have a value.
pub fn set<const N: usize>(headers: [(&HeaderName, Option<HeaderValue>); N], to: &mut HeaderMap) {
    for (name, value) in headers {
        if let Some(value) = value {
            to.insert(name, value);
        }
    }
}
