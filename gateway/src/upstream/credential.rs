//! How the gateway proves itself to the router.

use std::{io, time::Duration};

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::HeaderValue;
use serde_json::json;

use crate::{config, http::client, session::Route};

/// The router checks a token only as a request arrives. This covers clocks that differ.
const SCOPED_LIFETIME: Duration = Duration::from_secs(300);
/// The router's own minimum.
const MIN_KEY: usize = 32;

pub enum Credential {
    None,
    Bearer(HeaderValue),
    /// Signs a token for each request, good for that sandbox alone.
    Scoped(Box<hmac::Key>),
}

impl Credential {
    pub fn load(router: &config::Router) -> io::Result<Self> {
        if let Some(file) = &router.token_file {
            return client::bearer_from(file).map(Self::Bearer);
        }
        let Some(file) = &router.scoped_token_key_file else { return Ok(Self::None) };
        let key = std::fs::read(&**file).map_err(|error| client::unusable(file, error))?;
        if key.trim_ascii().len() < MIN_KEY {
            return Err(client::unusable(file, format!("a key for scoped tokens has at least {MIN_KEY} bytes")));
        }
        Ok(Self::Scoped(Box::new(hmac::Key::new(hmac::HMAC_SHA256, key.trim_ascii()))))
    }

    pub fn header(&self, route: &Route) -> Option<HeaderValue> {
        match self {
            Self::None => None,
            Self::Bearer(header) => Some(header.clone()),
            Self::Scoped(key) => {
                let expires = (jiff::Timestamp::now() + SCOPED_LIFETIME).as_second();
                let claims = json!({ "ns": route.namespace, "name": route.sandbox, "exp": expires });
                let payload = BASE64_URL_SAFE_NO_PAD.encode(claims.to_string());
                let mac = hmac::sign(key, format!("agent-sandbox/scoped-token/v1.{payload}").as_bytes());
                format!("Bearer v1.{payload}.{}", BASE64_URL_SAFE_NO_PAD.encode(mac)).try_into().ok()
            }
        }
    }
}
