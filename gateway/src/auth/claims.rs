//! The claims of a JWT.

use std::time::{Duration, SystemTime};

use serde::Deserialize;
use serde_json::{Map, Value};

use super::AuthError;

/// How far the issuer's clock may be ahead when it sets `nbf`.
const NOT_BEFORE_LEEWAY: Duration = Duration::from_secs(60);
/// OAuth writes these lists as one string with spaces. Other claims are not split: a display name such as
/// `Not an admin` must not match `admin`.
const SPACE_SEPARATED: [&str; 2] = ["scope", "scp"];

#[derive(Deserialize)]
pub(super) struct TokenClaims(Map<String, Value>);

impl TokenClaims {
    /// The claim of this name, or else the nested claim at this path, such as `realm_access.roles`.
    pub fn get(&self, path: &str) -> Option<&Value> {
        find(&self.0, path)
    }

    /// Whether the claim is `wanted`, or is a list that contains it.
    pub fn has(&self, path: &str, wanted: &str) -> bool {
        match self.get(path) {
            Some(Value::String(words)) if SPACE_SEPARATED.contains(&path) => {
                words == wanted || words.split_whitespace().any(|word| word == wanted)
            }
            claim => claim.is_some_and(|claim| contains(claim, wanted)),
        }
    }

    pub fn subject(&self) -> Result<&str, AuthError> {
        self.required("sub", |claim| claim.as_str().filter(|subject| !subject.is_empty()))
    }

    /// Checks that the token is valid now, and returns when it expires.
    pub fn check_times(&self) -> Result<SystemTime, AuthError> {
        let now = SystemTime::now();
        let expires = self.required("exp", time)?;
        if expires <= now {
            return Err(AuthError::invalid("The token has expired"));
        }
        if self.0.contains_key("nbf") && self.required("nbf", time)? > now + NOT_BEFORE_LEEWAY {
            return Err(AuthError::invalid("The token is not valid yet"));
        }
        Ok(expires)
    }

    pub fn check_audience(&self, accepted: &[String]) -> Result<(), AuthError> {
        let audience = self.required("aud", |claim| match claim {
            Value::Array(names) => names.iter().map(Value::as_str).collect(),
            name => Some(vec![name.as_str()?]),
        })?;
        if accepted.iter().any(|name| audience.contains(&name.as_str())) {
            return Ok(());
        }
        Err(AuthError::invalid("The token is for another audience"))
    }

    fn required<'a, T>(&'a self, name: &str, parse: impl FnOnce(&'a Value) -> Option<T>) -> Result<T, AuthError> {
        let claim = self.0.get(name).ok_or_else(|| AuthError::invalid(format!("The token has no {name} claim")))?;
        parse(claim).ok_or_else(|| AuthError::invalid(format!("The token's {name} claim has the wrong type")))
    }
}

/// Names may contain dots themselves, as in `kubernetes.io.namespace`, so each dot is tried as the separator.
fn find<'a>(object: &'a Map<String, Value>, path: &str) -> Option<&'a Value> {
    let nested = |(dot, _)| find(object.get(&path[..dot])?.as_object()?, &path[dot + 1..]);
    object.get(path).or_else(|| path.match_indices('.').find_map(nested))
}

fn contains(claim: &Value, wanted: &str) -> bool {
    match claim {
        Value::String(text) => text == wanted,
        Value::Array(items) => items.iter().any(|item| contains(item, wanted)),
        Value::Bool(_) | Value::Number(_) => wanted.parse::<Value>().is_ok_and(|wanted| wanted == *claim),
        Value::Null | Value::Object(_) => false,
    }
}

fn time(claim: &Value) -> Option<SystemTime> {
    SystemTime::UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(claim.as_f64()?).ok()?)
}
