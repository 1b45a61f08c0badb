//! How the gateway authenticates to the router.

use std::{io, time::Duration};

use aws_lc_rs::{hmac, signature::Ed25519KeyPair};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::HeaderValue;
use serde_json::json;

use crate::{config, http::client, session::Route};

/// The router checks a token only when a request arrives. This lifetime allows for clocks that differ.
const SCOPED_LIFETIME: Duration = Duration::from_secs(300);
/// The router's own minimum.
const MIN_KEY_BYTES: usize = 32;

/// The scoped kinds sign a token for each request, which is valid for that sandbox alone.
pub enum Credential {
    None,
    Bearer(HeaderValue),
    ScopedV1(Box<hmac::Key>),
    ScopedV2 { key: Ed25519KeyPair, key_id: String },
}

impl Credential {
    pub fn load(router: &config::Router) -> io::Result<Self> {
        if let Some(file) = &router.token_file {
            return client::bearer_from(file).map(Self::Bearer);
        }
        if let Some(config::ScopedTokenV2 { key_file, key_id }) = &router.scoped_token_v2 {
            let key = Ed25519KeyPair::from_pkcs8_maybe_unchecked(client::private_key(key_file)?.secret_der());
            let key = key.map_err(|_| client::unusable(key_file, "it must hold an Ed25519 private key"))?;
            return Ok(Self::ScopedV2 { key, key_id: key_id.clone() });
        }
        let Some(file) = &router.scoped_token_key_file else { return Ok(Self::None) };
        let key = std::fs::read(&**file).map_err(|error| client::unusable(file, error))?;
        if key.trim_ascii().len() < MIN_KEY_BYTES {
            return Err(client::unusable(file, format!("a key for scoped tokens has at least {MIN_KEY_BYTES} bytes")));
        }
        Ok(Self::ScopedV1(Box::new(hmac::Key::new(hmac::HMAC_SHA256, key.trim_ascii()))))
    }

    pub fn is_scoped(&self) -> bool {
        matches!(self, Self::ScopedV1(_) | Self::ScopedV2 { .. })
    }

    pub fn header(&self, route: &Route) -> Option<HeaderValue> {
        let claims = || {
            let expires = (jiff::Timestamp::now() + SCOPED_LIFETIME).as_second();
            json!({ "ns": route.namespace, "name": route.sandbox, "exp": expires })
        };
        match self {
            Self::None => None,
            Self::Bearer(header) => Some(header.clone()),
            Self::ScopedV1(key) => scoped_token("v1", &claims(), |text| hmac::sign(key, text)),
            Self::ScopedV2 { key, key_id } => {
                let mut claims = claims();
                claims["uid"] = json!(route.sandbox_uid);
                claims["scope"] = json!("sandbox");
                scoped_token(&format!("v2.{key_id}"), &claims, |text| key.sign(text))
            }
        }
    }
}

fn scoped_token<S: AsRef<[u8]>>(
    version: &str,
    claims: &serde_json::Value,
    sign: impl FnOnce(&[u8]) -> S,
) -> Option<HeaderValue> {
    let unsigned = format!("{version}.{}", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()));
    let signature = sign(format!("agent-sandbox/scoped-token/{unsigned}").as_bytes());
    format!("Bearer {unsigned}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)).try_into().ok()
}
