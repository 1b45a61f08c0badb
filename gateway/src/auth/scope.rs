//! A caller's scope, from its token and its headers.

use std::sync::Arc;

use http::HeaderMap;
use sandgate_model::{ScopeSource, ScopeValues};
use serde_json::Value;

use super::{Caller, jwt::Claims, rejected};
use crate::{config::Tenant, refusal::Refusal};

/// Room for any e-mail address. Scope is stored on every claim and in every record.
const MAX_VALUE: usize = 256;

fn usable(value: &str) -> bool {
    (1..=MAX_VALUE).contains(&value.len()) && !value.chars().any(char::is_control)
}

pub(super) fn from_claims(tenant: &Tenant, claims: &Claims) -> Result<ScopeValues, Refusal> {
    let mut scope = ScopeValues::new();
    for (key, claim) in &tenant.scope.claims {
        let value = match claims.get(claim) {
            None | Some(Value::Null) => continue,
            Some(Value::String(text)) if usable(text) => text.clone(),
            Some(Value::Number(number)) => number.to_string(),
            Some(_) => {
                return Err(rejected(format!(
                    "The token's {claim} claim must be a number or 1 to {MAX_VALUE} bytes of text to serve as scope; \
                     the tenant's scope.claims can name another claim"
                )));
            }
        };
        scope.insert(key.clone(), value);
    }
    Ok(scope)
}

/// Adds what the caller asserts in `X-Scope-<key>` headers.
pub(super) fn assert(caller: &mut Caller, headers: &HeaderMap) -> Result<(), Refusal> {
    for (name, value) in headers {
        let Some(key) = name.as_str().strip_prefix("x-scope-") else { continue };
        let Some(value) = str::from_utf8(value.as_bytes()).ok().filter(|value| usable(value)) else {
            return Err(Refusal::BadRequest(format!("{name} must be 1 to {MAX_VALUE} bytes of UTF-8 text")));
        };
        match caller.scope.get(key) {
            Some(known) if known == value => {}
            Some(_) => return Err(Refusal::Forbidden(format!("{name} contradicts the caller's own {key}"))),
            None if caller.tenant.scope.headers.iter().any(|allowed| allowed == key) => {
                Arc::make_mut(&mut caller.scope).insert(key.into(), value.into(), ScopeSource::Header);
            }
            None => {
                return Err(Refusal::Forbidden(format!(
                    "{name} is refused: the tenant's scope.headers does not list {key}"
                )));
            }
        }
    }
    Ok(())
}
