//! An issuer's signing keys, kept current.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use arc_swap::ArcSwapOption;
use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use jsonwebtoken::{
    Algorithm, AlgorithmFamily, DecodingKey,
    jwk::{Jwk, PublicKeyUse},
};
use serde::Deserialize;
use tokio::sync::Mutex;

use super::rejected;
use crate::{
    answer::{Body, BoxError},
    config,
    refusal::{Refusal, with_causes},
    web,
};

/// How long a withdrawn key may stay trusted.
const REFRESH: Duration = Duration::from_secs(60);
/// Tokens with unknown keys cause at most one fetch in this time, so a flood does not reach the issuer.
const COOL_DOWN: Duration = Duration::from_secs(2);
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
/// Large providers publish a few tens of kilobytes.
const MAX_DOCUMENT: usize = 1 << 20;

pub(super) struct Key {
    jwk: Jwk,
    pub decoding: DecodingKey,
}

impl Key {
    /// A public signing key. Anyone who can read a shared secret could sign with it, so those are left out.
    fn from_json(json: serde_json::Value) -> Option<Self> {
        let jwk: Jwk = serde_json::from_value(json).ok()?;
        let decoding = DecodingKey::from_jwk(&jwk).ok()?;
        let signs = jwk.common.public_key_use.as_ref().is_none_or(|purpose| *purpose == PublicKeyUse::Signature);
        (signs && decoding.family() != AlgorithmFamily::Hmac).then_some(Self { jwk, decoding })
    }

    fn fits(&self, id: Option<&str>, algorithm: Algorithm) -> bool {
        let own = &self.jwk.common;
        self.decoding.family() == algorithm.family()
            && own.key_algorithm.is_none_or(|only| only.to_string().parse::<Algorithm>().ok() == Some(algorithm))
            && id.zip(own.key_id.as_deref()).is_none_or(|(asked, own)| asked == own)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot load the keys of issuer {name}: {cause}")]
pub struct KeysError {
    name: String,
    cause: String,
}

pub(super) struct Issuer {
    pub config: config::Issuer,
    keys: ArcSwapOption<Vec<Arc<Key>>>,
    /// When the last load ended. Held during a load, so that there is one at a time.
    loaded: Mutex<Option<Instant>>,
}

impl Issuer {
    /// Keys at a URL load in the background, so that one issuer's outage does not stop the gateway.
    pub fn start(config: config::Issuer) -> Arc<Self> {
        let issuer = Arc::new(Self { config, keys: ArcSwapOption::empty(), loaded: Mutex::default() });
        let weak = Arc::downgrade(&issuer);
        tokio::spawn(async move {
            while let Some(issuer) = weak.upgrade() {
                issuer.refresh().await;
                drop(issuer);
                tokio::time::sleep(REFRESH).await;
            }
        });
        issuer
    }

    /// The keys that may have signed a token with this header.
    pub async fn candidates(
        self: &Arc<Self>,
        id: Option<&str>,
        algorithm: Algorithm,
    ) -> Result<Vec<Arc<Key>>, Refusal> {
        let fitting = || {
            let keys = self.keys.load_full()?;
            Some(keys.iter().filter(|key| key.fits(id, algorithm)).cloned().collect::<Vec<_>>())
        };
        if fitting().is_none_or(|keys| keys.is_empty()) {
            // In a task of its own: a caller that hangs up must not cancel the fetch and skip the cool-down.
            let issuer = self.clone();
            tokio::spawn(async move { issuer.refresh().await }).await.ok();
        }
        match fitting() {
            None => Err(Refusal::Unavailable(format!("The keys of issuer {} cannot be loaded", self.config.name))),
            Some(keys) if keys.is_empty() => {
                Err(rejected("The token's key and algorithm match none of its issuer's keys"))
            }
            Some(keys) => Ok(keys),
        }
    }

    async fn refresh(&self) {
        let mut loaded = self.loaded.lock().await;
        if loaded.is_some_and(|at| at.elapsed() < COOL_DOWN) {
            return;
        }
        if let Err(error) = self.load().await {
            tracing::warn!("{error}; any keys loaded before stay in use");
        }
        *loaded = Some(Instant::now());
    }

    pub async fn load(&self) -> Result<(), KeysError> {
        let failed = |cause| KeysError { name: self.config.name.clone(), cause };
        let read = tokio::time::timeout(FETCH_TIMEOUT, self.read()).await;
        let found =
            read.map_err(|_| failed("no answer in time".into()))?.map_err(|error| failed(with_causes(&*error)))?;
        // A key that stays keeps its identity, and with it the tokens cached under it.
        let old = self.keys.load_full().unwrap_or_default();
        let keep = |key: Key| old.iter().find(|old| old.jwk == key.jwk).cloned().unwrap_or_else(|| Arc::new(key));
        self.keys.store(Some(Arc::new(found.into_iter().map(keep).collect())));
        Ok(())
    }

    async fn read(&self) -> Result<Vec<Key>, BoxError> {
        #[derive(Deserialize)]
        struct Set {
            keys: Vec<serde_json::Value>,
        }
        let set: Set = match &self.config.jwks_file {
            Some(file) => config::read_yaml(file)?,
            None => serde_json::from_slice(&self.download().await?)?,
        };
        let listed = set.keys.len();
        let keys: Vec<_> = set.keys.into_iter().filter_map(Key::from_json).collect();
        if listed > 0 && keys.is_empty() {
            return Err("none of them is an RSA, EC or Ed25519 signing key".into());
        }
        Ok(keys)
    }

    async fn download(&self) -> Result<Bytes, BoxError> {
        #[derive(Deserialize)]
        struct Discovery {
            issuer: String,
            jwks_uri: String,
        }
        let client = web::client(self.config.ca_file.as_deref())?;
        if let Some(url) = &self.config.jwks_url {
            return self.get(&client, url).await;
        }
        let url = format!("{}/.well-known/openid-configuration", self.config.issuer.trim_end_matches('/'));
        let found: Discovery = serde_json::from_slice(&self.get(&client, &url).await?)?;
        if found.issuer != self.config.issuer {
            return Err(format!("{url} describes another issuer, {:?}", found.issuer).into());
        }
        if !web::is_tamper_proof(&found.jwks_uri) {
            return Err(format!("{url} names keys at {:?}, which is not https", found.jwks_uri).into());
        }
        self.get(&client, &found.jwks_uri).await
    }

    async fn get(&self, client: &web::Client, url: &str) -> Result<Bytes, BoxError> {
        let mut request = http::Request::get(url);
        if let Some(file) = &self.config.token_file {
            request = request.header(http::header::AUTHORIZATION, web::bearer_from(file)?);
        }
        let response = client.request(request.body(Body::default())?).await?;
        if !response.status().is_success() {
            return Err(format!("{url} answered {}", response.status()).into());
        }
        Ok(Limited::new(response.into_body(), MAX_DOCUMENT).collect().await?.to_bytes())
    }
}
