//! How a record becomes a line. These parts have fixed places, so they can be read without parsing the JSON:
//!
//! ```text
//! {"v":1,"type":"…","time":"…",…,"replica":"…","chain":"…","seq":1,"prev":"…"[,"signature":"…"],"hash":"…"}
//! ```
//!
//! The signature and the hash each cover all the bytes before their own comma.

use std::{
    cell::Cell,
    io::Write,
    time::{SystemTime, UNIX_EPOCH},
};

use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::{
    keys::CheckpointKey,
    record::{CommonFields, RecordBody, RecordKind},
};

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
pub struct ChainLink<'a> {
    pub replica: &'a str,
    pub chain: &'a str,
    pub seq: u64,
    pub prev: &'a Hash,
    pub hash: &'a Hash,
    /// The signed bytes, and their signature in hex.
    pub signed: Option<(&'a [u8], &'a [u8])>,
    hashed: &'a [u8],
}

impl<'a> ChainLink<'a> {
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
pub(crate) struct ChainEnd {
    /// The fields that name the replica and the chain, and the key of `seq`.
    names: String,
    pub seq: u64,
    hash: Hash,
}

impl ChainEnd {
    pub fn new(replica: &str, chain: &str, seq: u64, hash: Hash) -> Self {
        Self { names: format!(r#","replica":"{replica}","chain":"{chain}","seq":"#), seq, hash }
    }

    /// Links and closes the record that starts at `out[start]`.
    pub fn close(&mut self, out: &mut Vec<u8>, start: usize, key: Option<&CheckpointKey>) {
        self.seq += 1;
        out.extend_from_slice(self.names.as_bytes());
        push_json(out, &self.seq);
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
    for part in [b",\"", key.as_bytes(), b"\":\"", hex, b"\""] {
        out.extend_from_slice(part);
    }
}

/// A record that has no place in a chain yet.
pub(crate) struct UnlinkedRecord<'a> {
    pub common: CommonFields<'a>,
    pub body: RecordBody<'a>,
}

impl<'a> From<RecordBody<'a>> for UnlinkedRecord<'a> {
    fn from(body: RecordBody<'a>) -> Self {
        Self { common: CommonFields::default(), body }
    }
}

impl UnlinkedRecord<'_> {
    /// Appends the start of the record's line, with the present time. [`ChainEnd::close`] ends the line.
    pub fn write(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(br#"{"v":1"#);
        let start = out.len();
        out.extend_from_slice(br#","time":""#);
        push_time(out, SystemTime::now());
        out.push(b'"');
        push_fields(out, &self.common);
        // The body starts with its type, which belongs before the time.
        let type_bytes = r#","type":"""#.len() + RecordKind::from(&self.body).as_str().len();
        let type_end = out.len() + type_bytes;
        push_fields(out, &self.body);
        out[start..type_end].rotate_right(type_bytes);
    }
}

/// Adds the fields of `object` to the object that is open at the end of `out`.
fn push_fields(out: &mut Vec<u8>, object: &impl Serialize) {
    let start = out.len();
    push_json(out, object);
    out[start] = b',';
    let is_empty = out.len() == start + 2;
    out.truncate(if is_empty { start } else { out.len() - 1 });
}

/// Appends JSON in which every active character is escaped, so that the log is safe to `cat`.
pub(crate) fn push_json(out: &mut Vec<u8>, value: &impl Serialize) {
    let start = out.len();
    // This library escapes text with vector instructions, and so takes about half of serde_json's time.
    sonic_rs::to_writer(&mut *out, value).expect("records have only string keys");
    // Without an early exit, this loop is vectorised.
    if out[start..].iter().fold(0, |highest, byte| highest.max(*byte)) <= b'~' {
        return;
    }
    let json = out.split_off(start);
    for character in String::from_utf8_lossy(&json).chars() {
        if is_active(character) {
            write!(out, "\\u{:04x}", u32::from(character)).expect("a vector takes any bytes");
        } else {
            out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        }
    }
}

/// Whether a terminal, or a program that splits lines, may act on `character` instead of showing it.
pub fn is_active(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// RFC 3339 in UTC with six decimals, so that times sort as text. The date is worked out once a second.
fn push_time(out: &mut Vec<u8>, time: SystemTime) {
    thread_local!(static SECOND: Cell<(u64, [u8; TIME_BYTES])> = const { Cell::new((u64::MAX, [0; _])) });
    let since = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    let (second, mut text) = SECOND.get();
    if second != since.as_secs() {
        let time = jiff::Timestamp::try_from(time).unwrap_or_default();
        text.copy_from_slice(&format!("{time:.6}").as_bytes()[..TIME_BYTES]);
        SECOND.set((since.as_secs(), text));
    }
    let mut micros = since.subsec_micros();
    for digit in text[20..26].iter_mut().rev() {
        *digit = b'0' + (micros % 10) as u8;
        micros /= 10;
    }
    out.extend_from_slice(&text);
}
