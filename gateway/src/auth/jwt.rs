//! Verifying a JWT.

use std::{
    sync::{Arc, Weak},
    time::{Duration, SystemTime},
};

use jsonwebtoken::{AlgorithmFamily, Validation, errors::ErrorKind};
use serde_json::Value;

use super::{
    AuthError,
    issuer::{Issuer, SigningKey},
};
use crate::config::Member;

pub(super) type Claims = serde_json::Map<String, Value>;

const EXPIRED: &str = "The token has expired";
const UNSUPPORTED: &str =
    "The token's header must name RS256, RS384, RS512, PS256, PS384, PS512, ES256, ES384 or EdDSA";

pub(super) struct Verified<'a> {
    pub issuer: &'a Issuer,
    pub subject: String,
    pub claims: Claims,
    pub validity: Validity,
}

/// A verification holds until the token expires or its key goes.
pub(super) struct Validity {
    expires: SystemTime,
    key: Weak<SigningKey>,
}

impl Validity {
    pub fn holds(&self) -> bool {
        self.key.strong_count() > 0 && SystemTime::now() < self.expires
    }
}

impl Verified<'_> {
    pub fn is(&self, member: &Member) -> bool {
        member.issuer.as_ref() == Some(&self.issuer.config.name)
            && member.subject.as_ref().is_none_or(|subject| *subject == self.subject)
            && member
                .claims
                .iter()
                .all(|(name, wanted)| self.claims.get(name).is_some_and(|claim| holds(claim, wanted)))
    }
}

fn holds(claim: &Value, wanted: &str) -> bool {
    match claim {
        Value::String(text) => text == wanted,
        Value::Array(items) => items.iter().any(|item| holds(item, wanted)),
        Value::Bool(_) | Value::Number(_) => wanted.parse::<Value>().is_ok_and(|wanted| wanted == *claim),
        Value::Null | Value::Object(_) => false,
    }
}

pub(super) async fn verify<'a>(token: &[u8], issuers: &'a [Arc<Issuer>]) -> Result<Verified<'a>, AuthError> {
    // The unverified claims only choose whose keys to try.
    let unverified = jsonwebtoken::dangerous::insecure_decode_claims::<Claims>(token)
        .map_err(|_| AuthError::invalid("The credential is neither a known API key nor a signed JWT"))?;
    let header = jsonwebtoken::decode_header(token).ok().filter(|header| header.alg.family() != AlgorithmFamily::Hmac);
    let header = header.ok_or_else(|| AuthError::invalid(UNSUPPORTED))?;
    let named = unverified.get("iss").and_then(Value::as_str);
    let issuer = issuers.iter().find(|issuer| Some(&*issuer.config.issuer) == named);
    let issuer = issuer.ok_or_else(|| AuthError::invalid("The token's issuer is not trusted"))?;

    let mut validation = Validation::new(header.alg);
    validation.set_issuer(&[&issuer.config.issuer]);
    validation.set_audience(&[&issuer.config.audience]);
    validation.set_required_spec_claims(&["iss", "aud", "sub", "exp"]);
    validation.validate_nbf = true;

    let check = |key: &Arc<SigningKey>| match jsonwebtoken::decode::<Claims>(token, &key.decoding, &validation) {
        Ok(token) => Some(accept(issuer, key, token.claims)),
        Err(error) if *error.kind() == ErrorKind::InvalidSignature => None,
        Err(error) => Some(Err(AuthError::invalid(explain(error.kind(), &unverified)))),
    };
    issuer.find_signer(&header, check).await?
}

fn explain(failure: &ErrorKind, claims: &Claims) -> String {
    match failure {
        ErrorKind::ExpiredSignature => EXPIRED.into(),
        ErrorKind::ImmatureSignature => "The token is not valid yet".into(),
        ErrorKind::InvalidAudience => "The token is for another audience".into(),
        // The library also calls a required claim missing when it has the wrong type.
        ErrorKind::MissingRequiredClaim(claim) if !claims.contains_key(claim) => {
            format!("The token has no {claim} claim")
        }
        ErrorKind::MissingRequiredClaim(claim) | ErrorKind::InvalidClaimFormat(claim) => {
            format!("The token's {claim} claim has the wrong type")
        }
        _ => "The token is malformed".into(),
    }
}

fn accept<'a>(issuer: &'a Issuer, key: &Arc<SigningKey>, claims: Claims) -> Result<Verified<'a>, AuthError> {
    let subject = claims.get("sub").and_then(Value::as_str).filter(|subject| !subject.is_empty());
    let subject = subject.ok_or_else(|| AuthError::invalid("The token has no sub claim"))?.to_owned();
    let seconds = claims.get("exp").and_then(Value::as_f64).and_then(|exp| Duration::try_from_secs_f64(exp).ok());
    let expires = seconds.and_then(|seconds| SystemTime::UNIX_EPOCH.checked_add(seconds));
    let expires = expires.ok_or_else(|| AuthError::invalid("The token's exp claim is not a time"))?;
    // The library's minute of leeway is kept for `nbf` alone.
    if expires <= SystemTime::now() {
        return Err(AuthError::invalid(EXPIRED));
    }
    Ok(Verified { issuer, subject, claims, validity: Validity { expires, key: Arc::downgrade(key) } })
}
