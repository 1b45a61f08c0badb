//! API keys. Only their hashes are stored.

use sha2::{Digest, Sha256};

/// A new secret of 256 bits, which is why an unsalted hash of it is enough.
pub fn generate() -> String {
    format!("sgk_{}", random_hex::<32>())
}

/// `N` unguessable bytes, in hexadecimal.
pub fn random_hex<const N: usize>() -> String {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has a source of randomness");
    hex::encode(bytes)
}

pub fn digest(key: &[u8]) -> [u8; 32] {
    Sha256::digest(key).into()
}

/// The form in which a key stands in the configuration.
pub fn hash(key: &str) -> String {
    format!("sha256:{}", hex::encode(digest(key.as_bytes())))
}

/// The digest in a configured hash.
pub fn parse_hash(hash: &str) -> Option<[u8; 32]> {
    hex::FromHex::from_hex(hash.strip_prefix("sha256:")?).ok()
}
