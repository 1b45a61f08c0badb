//! A caller's scope, from its token and its headers.

use std::sync::Arc;

use http::HeaderMap;
use sandgate_model::{Scope, ScopeSource, ScopeValues};
use serde_json::Value;

use super::{AuthError, Caller, ScopeHeaderError, claims::TokenClaims};
use crate::config::Tenant;

/// Room for any e-mail address. Scope is stored on every claim and in every record.
pub(super) const MAX_VALUE: usize = 256;

fn usable(value: &str) -> bool {
    (1..=MAX_VALUE).contains(&value.len()) && !value.chars().any(char::is_control)
}

pub(super) fn from_claims(tenant: &Tenant, claims: &TokenClaims) -> Result<ScopeValues, AuthError> {
    let mut scope = ScopeValues::new();
    for (key, claim) in &tenant.scope.claims {
        let value = match claims.get(claim) {
            None | Some(Value::Null) => continue,
            Some(Value::String(text)) if usable(text) => text.clone(),
            Some(Value::Number(number)) => number.to_string(),
            Some(_) => {
                return Err(AuthError::invalid(format!(
                    "The token's {claim} claim must be a number or 1 to {MAX_VALUE} bytes of text to serve as scope; \
                     the tenant's scope.claims can name another claim"
                )));
            }
        };
        scope.insert(key.clone(), value);
    }
    Ok(scope)
}

/// The caller's scope with the values that it asserts in `X-Scope-<key>` headers.
pub(super) fn with_headers(caller: &Caller, headers: &HeaderMap) -> Result<Arc<Scope>, ScopeHeaderError> {
    let mut scope = caller.scope.clone();
    for (name, value) in headers {
        let Some(key) = name.as_str().strip_prefix("x-scope-") else { continue };
        let value = str::from_utf8(value.as_bytes()).ok().filter(|value| usable(value));
        let value = value.ok_or_else(|| ScopeHeaderError::Malformed(key.into()))?;
        match scope.get(key) {
            Some(known) if known == value => {}
            Some(_) => return Err(ScopeHeaderError::Contradicts(key.into())),
            None if caller.tenant.scope.headers.iter().any(|allowed| allowed == key) => {
                Arc::make_mut(&mut scope).insert(key.into(), value.into(), ScopeSource::Header);
            }
            None => return Err(ScopeHeaderError::NotAllowed(key.into())),
        }
    }
    Ok(scope)
}
