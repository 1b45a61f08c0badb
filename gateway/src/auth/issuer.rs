//! An issuer's signing keys, kept current.

use std::{ops::RangeInclusive, sync::Arc, time::Duration};

use arc_swap::ArcSwapOption;
use jsonwebtoken::{
    Algorithm, DecodingKey, DecodingKeyKind, Header,
    jwk::{AlgorithmParameters, EllipticCurve, Jwk, KeyOperations, PublicKeyUse},
};
use sandgate_model::text::with_causes;
use serde::Deserialize;
use tokio::{sync::Mutex, time::Instant};

use super::{AuthError, fetch};
use crate::{config, http::response::BoxError};

/// How long a withdrawn key may stay trusted.
const REFRESH: Duration = Duration::from_secs(60);
/// Tokens that no known key has signed cause at most one fetch in this time, so a flood does not reach the issuer.
const COOL_DOWN: Duration = Duration::from_secs(2);
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
/// The library takes a key of any size, and then calls every signature wrong unless it has 2,048 to 8,192 bits.
const RSA_BYTES: RangeInclusive<usize> = 256..=1024;

/// RFC 9864 names the algorithm `Ed25519`, in a token's header and in a key. The library knows it as `EdDSA`.
pub(super) fn rename_ed25519(object: &mut serde_json::Value) {
    if let Some(algorithm) = object.get_mut("alg").filter(|algorithm| **algorithm == "Ed25519") {
        *algorithm = "EdDSA".into();
    }
}

pub(super) struct SigningKey {
    jwk: Jwk,
    pub decoding: DecodingKey,
}

impl SigningKey {
    /// A public signing key. Anyone who can read a shared secret could sign with it, so those are left out.
    fn from_json(mut json: serde_json::Value) -> Option<Self> {
        rename_ed25519(&mut json);
        let jwk: Jwk = serde_json::from_value(json).ok()?;
        let decoding = DecodingKey::from_jwk(&jwk).ok()?;
        let decoding = match (&jwk.algorithm, decoding.kind()) {
            (_, DecodingKeyKind::RsaModulusExponent { n, e }) => {
                // Some issuers keep the sign byte of a Java integer, which the verifier refuses.
                let n = n.strip_prefix(&[0]).unwrap_or(n);
                RSA_BYTES.contains(&n.len()).then(|| DecodingKey::from_rsa_raw_components(n, e))?
            }
            (AlgorithmParameters::EllipticCurve(key), _) if key.curve != EllipticCurve::P521 => decoding,
            (AlgorithmParameters::OctetKeyPair(_), _) => decoding,
            _ => return None,
        };
        let signing = [KeyOperations::Sign, KeyOperations::Verify];
        let signs = jwk.common.public_key_use.as_ref().is_none_or(|purpose| *purpose == PublicKeyUse::Signature)
            && jwk.common.key_operations.as_ref().is_none_or(|uses| uses.iter().any(|it| signing.contains(it)));
        signs.then_some(Self { jwk, decoding })
    }

    fn fits(&self, header: &Header) -> bool {
        let own = &self.jwk.common;
        self.decoding.family() == header.alg.family()
            && own.key_algorithm.is_none_or(|only| Algorithm::try_from(only).ok() == Some(header.alg))
            && header.kid.as_ref().zip(own.key_id.as_ref()).is_none_or(|(asked, own)| asked == own)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot load the keys of issuer {name}: {cause}")]
pub struct KeysError {
    name: String,
    cause: String,
}

pub(super) struct IssuerKeys {
    pub config: config::Issuer,
    keys: ArcSwapOption<Vec<Arc<SigningKey>>>,
    /// When the last load ended. Held during a load, so that there is one at a time.
    loaded: Mutex<Option<Instant>>,
}

impl IssuerKeys {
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

    /// The key that fits the token's header and passes `has_signed`.
    pub async fn find_signer(
        self: &Arc<Self>,
        header: &Header,
        has_signed: impl Fn(&SigningKey) -> bool,
    ) -> Result<Arc<SigningKey>, AuthError> {
        let among_known = || {
            let unloaded = || AuthError::KeysUnavailable(self.config.name.clone());
            let keys = self.keys.load_full().ok_or_else(unloaded)?;
            let mut fitting = keys.iter().filter(|key| key.fits(header)).peekable();
            fitting
                .peek()
                .ok_or_else(|| AuthError::invalid("The token's key and algorithm match none of its issuer's keys"))?;
            fitting
                .find(|key| has_signed(key))
                .cloned()
                .ok_or_else(|| AuthError::invalid("The token's signature is wrong"))
        };
        if let Ok(answer) = among_known() {
            return Ok(answer);
        }
        // A wrong signature counts too, since a new key may have no id, or the id of the one that it replaces.
        // In a task of its own: a caller that hangs up must not cancel the fetch and skip the cool-down.
        let issuer = self.clone();
        tokio::spawn(async move { issuer.refresh().await }).await.ok();
        among_known()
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
        let keep =
            |key: SigningKey| old.iter().find(|old| old.jwk == key.jwk).cloned().unwrap_or_else(|| Arc::new(key));
        self.keys.store(Some(Arc::new(found.into_iter().map(keep).collect())));
        Ok(())
    }

    async fn read(&self) -> Result<Vec<SigningKey>, BoxError> {
        #[derive(Deserialize)]
        struct Set {
            keys: Vec<serde_json::Value>,
        }
        let set: Set = match &self.config.jwks_file {
            Some(file) => config::read_yaml(file)?,
            None => serde_json::from_slice(&fetch::key_set(&self.config).await?)?,
        };
        let listed = set.keys.len();
        let keys: Vec<_> = set.keys.into_iter().filter_map(SigningKey::from_json).collect();
        if listed > 0 && keys.is_empty() {
            return Err("none of them is a signing key of RSA (2,048 to 8,192 bits), P-256, P-384 or Ed25519".into());
        }
        Ok(keys)
    }
}
