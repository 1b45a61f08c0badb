//! The fixed parts of a line, which are read without parsing its JSON:
//!
//! ```text
//! {"v":1,"type":"…","time":"…",…,"replica":"…","chain":"…","seq":1,"prev":"…"[,"signature":"…"],"hash":"…"}
//! ```
//!
//! The signature and the hash each cover all the bytes before their own comma.

use sha2::{Digest, Sha256};

use super::{fields::Fields, keys::SigningKey};

pub const START: &str = r#"{"v":1,"type":""#;
pub(super) const TIME: &str = r#"","time":""#;
pub(super) const TIME_BYTES: usize = 27;

/// A SHA-256 digest in hex.
pub type Hash = [u8; 64];

/// The `prev` of a chain's first record.
pub const NO_HASH: Hash = [b'0'; 64];

fn hash(bytes: &[u8]) -> Hash {
    let mut text = NO_HASH;
    hex::encode_to_slice(Sha256::digest(bytes), &mut text).expect("32 bytes make 64 digits");
    text
}

/// A line's type and time, and the fields that follow them.
pub struct Header<'a> {
    pub kind: &'a [u8],
    pub time: &'a [u8],
    rest: &'a [u8],
}

impl<'a> Header<'a> {
    pub fn of(line: &'a [u8]) -> Option<Self> {
        let line = line.strip_prefix(START.as_bytes())?;
        let (kind, line) = line.split_at(line.iter().position(|byte| *byte == b'"')?);
        let (time, rest) = line.strip_prefix(TIME.as_bytes())?.split_at_checked(TIME_BYTES)?;
        Some(Self { kind, time, rest })
    }

    /// The request's id, as JSON spells it.
    pub fn request(&self) -> Option<&'a [u8]> {
        let id = self.rest.strip_prefix(br#"","request":""#)?;
        Some(&id[..memchr::memchr(b'"', id)?])
    }
}

/// The line's time as text, which sorts. A line without one sorts first.
pub fn time_of(line: &[u8]) -> &[u8] {
    Header::of(line).map_or(&[], |header| header.time)
}

/// A line's place in its chain.
pub struct Link<'a> {
    pub replica: &'a str,
    pub chain: &'a str,
    pub seq: u64,
    pub prev: &'a Hash,
    pub hash: &'a Hash,
    /// The signed bytes, and their signature in hex.
    pub signed: Option<(&'a [u8], &'a [u8])>,
    hashed: &'a [u8],
}

impl<'a> Link<'a> {
    pub fn of(line: &'a [u8]) -> Option<Self> {
        let (hashed, hash) = last_field::<64>(line.strip_suffix(b"}")?, br#","hash":""#)?;
        let signed = last_field::<128>(hashed, br#","signature":""#).map(|(signed, hex)| (signed, &hex[..]));
        let (rest, prev) = last_field::<64>(signed.map_or(hashed, |(signed, _)| signed), br#","prev":""#)?;
        let (rest, seq) = rest.split_at(rest.iter().rposition(|byte| *byte == b':')? + 1);
        let (rest, chain) = last_field::<16>(rest.strip_suffix(br#","seq":"#)?, br#","chain":""#)?;
        let replica = rest.strip_suffix(b"\"")?.rsplit(|byte| *byte == b'"').next()?;
        let text = |bytes: &'a [u8]| str::from_utf8(bytes).ok();
        Some(Self {
            replica: text(replica)?,
            chain: text(chain)?,
            seq: text(seq)?.parse().ok()?,
            prev,
            hash,
            signed,
            hashed,
        })
    }

    /// Whether the line still has the hash that it states.
    pub fn is_intact(&self) -> bool {
        hash(self.hashed) == *self.hash
    }
}

fn last_field<'a, const WIDTH: usize>(line: &'a [u8], opening: &[u8]) -> Option<(&'a [u8], &'a [u8; WIDTH])> {
    let (rest, value) = line.strip_suffix(b"\"")?.split_last_chunk()?;
    Some((rest.strip_suffix(opening)?, value))
}

/// The end of a chain that is being written.
pub(super) struct Chain {
    /// The fields that name the replica and the chain.
    names: String,
    pub seq: u64,
    hash: Hash,
}

impl Chain {
    pub fn new(replica: &str, chain: &str, seq: u64, hash: Hash) -> Self {
        Self { names: format!(r#","replica":"{replica}","chain":"{chain}""#), seq, hash }
    }

    /// Links and closes the record that starts at `out[start]`.
    pub fn close(&mut self, out: &mut Vec<u8>, start: usize, key: Option<&SigningKey>) {
        self.seq += 1;
        Fields(out).raw(&self.names).value("seq", self.seq);
        push_hex(out, "prev", &self.hash);
        if let Some(key) = key {
            let signature = key.sign(&out[start..]);
            push_hex(out, "signature", signature.as_bytes());
        }
        self.hash = hash(&out[start..]);
        push_hex(out, "hash", &self.hash);
        out.extend_from_slice(b"}\n");
    }
}

#[inline]
fn push_hex(out: &mut Vec<u8>, key: &str, hex: &[u8]) {
    Fields(out).key(key).raw("\"");
    out.extend_from_slice(hex);
    out.push(b'"');
}
