use std::{path::Path, sync::Arc, time::Duration};

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{issuer::IssuerKeys, jwt};
use crate::testing::{SlowServer, around};

fn issuer(mut source: Value) -> Arc<IssuerKeys> {
    source.as_object_mut().unwrap().extend(["name", "issuer", "audience"].map(|key| (key.into(), json!("corp"))));
    IssuerKeys::start(serde_json::from_value(source).unwrap())
}

/// Puts a new key in the file, and gives a token that it has signed. Neither has a key id.
fn rotate(file: &Path) -> String {
    let key = Ed25519KeyPair::generate().unwrap();
    let public = json!({ "kty": "OKP", "crv": "Ed25519", "x": BASE64_URL_SAFE_NO_PAD.encode(key.public_key()) });
    std::fs::write(file, json!({ "keys": [public] }).to_string()).unwrap();
    let parts = [json!({ "alg": "EdDSA" }), json!({ "iss": "corp", "aud": "corp", "sub": "a", "exp": u32::MAX })];
    let message = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("{message}.{}", BASE64_URL_SAFE_NO_PAD.encode(key.sign(message.as_bytes())))
}

/// Whether the tokens of the old and the new key hold, `delay` after the old one was loaded and then replaced.
async fn after_a_rotation(delay: Duration) -> [bool; 2] {
    let file = tempfile::NamedTempFile::new().unwrap();
    let old = rotate(file.path());
    let issuers = [issuer(json!({ "jwksFile": file.path() }))];
    let cached = jwt::verify(old.as_bytes(), &issuers).await.unwrap().validity;
    let new = rotate(file.path());
    sleep(delay).await;
    [cached.holds(), jwt::verify(new.as_bytes(), &issuers).await.is_ok()]
}

#[tokio::test(start_paused = true)]
async fn a_token_that_no_key_has_signed_reloads_the_keys_once_in_two_seconds() {
    for (delay, too_soon) in around(2.0) {
        assert_eq!(after_a_rotation(delay).await, [true, !too_soon]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_withdrawn_key_is_trusted_for_a_minute_at_most() {
    for (delay, trusted) in around(60.0) {
        assert_eq!(after_a_rotation(delay).await, [trusted, true]);
    }
}

#[tokio::test(start_paused = true)]
async fn fetching_the_keys_may_take_five_seconds() {
    for (delay, in_time) in around(5.0) {
        let file = tempfile::NamedTempFile::new().unwrap();
        let token = rotate(file.path());
        let server = SlowServer::start(delay, std::fs::read(&file).unwrap()).await;
        let issuers = [issuer(json!({ "jwksUrl": server.url }))];
        assert_eq!(jwt::verify(token.as_bytes(), &issuers).await.is_ok(), in_time);
    }
}
