//! JSON written field by field, straight into a buffer.

use std::{
    cell::Cell,
    io,
    time::{SystemTime, UNIX_EPOCH},
};

use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

use super::{line, record::Kind};

/// Appends to an object that is already open. Keys need no escapes.
pub(super) struct Fields<'a>(pub &'a mut Vec<u8>);

impl<'a> Fields<'a> {
    /// Opens a record with its version, type and time. The writer closes it.
    pub fn record(out: &'a mut Vec<u8>, kind: Kind) -> Self {
        let mut fields = Self(out);
        fields.raw(line::START).raw(kind.as_str()).raw(line::TIME);
        push_time(fields.0, SystemTime::now());
        fields.raw("\"");
        fields
    }

    #[inline]
    pub fn raw(&mut self, json: &str) -> &mut Self {
        self.0.extend_from_slice(json.as_bytes());
        self
    }

    /// Starts the next member of an array or object.
    #[inline]
    pub fn next(&mut self) -> &mut Self {
        if !matches!(self.0.last(), Some(b'{' | b'[')) {
            self.0.push(b',');
        }
        self
    }

    #[inline]
    pub fn key(&mut self, key: &str) -> &mut Self {
        self.next().raw("\"").raw(key).raw("\":")
    }

    /// A string that is known to need no escapes, such as a digest.
    #[inline]
    pub fn word(&mut self, key: &str, word: &str) -> &mut Self {
        self.key(key).raw("\"").raw(word).raw("\"")
    }

    #[inline]
    pub fn text(&mut self, key: &str, text: &str) -> &mut Self {
        self.key(key).string(text)
    }

    #[inline]
    pub fn maybe(&mut self, key: &str, text: Option<&str>) -> &mut Self {
        match text {
            Some(text) => self.text(key, text),
            None => self,
        }
    }

    /// A field that is present only when true.
    #[inline]
    pub fn flag(&mut self, key: &str, set: bool) -> &mut Self {
        if set { self.key(key).raw("true") } else { self }
    }

    #[inline]
    pub fn value(&mut self, key: &str, value: impl Serialize) -> &mut Self {
        self.key(key).serialize(value)
    }

    pub fn string(&mut self, text: &str) -> &mut Self {
        if is_plain(text) { self.raw("\"").raw(text).raw("\"") } else { self.serialize(text) }
    }

    fn serialize(&mut self, value: impl Serialize) -> &mut Self {
        value.serialize(&mut Serializer::with_formatter(&mut *self.0, Inert)).expect("a vector takes any JSON");
        self
    }
}

/// Whether `text` is printable ASCII that JSON spells as it is.
pub(super) fn is_plain(text: &str) -> bool {
    // With no early exit, this is vectorised.
    text.bytes().fold(true, |plain, byte| plain & matches!(byte, b' '..=b'~') & (byte != b'"') & (byte != b'\\'))
}

/// Whether a terminal, or a program that splits lines, may act on `character` instead of showing it.
pub fn is_active(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes the active characters that JSON allows as they are, so that the log is safe to `cat`.
struct Inert;

impl Formatter for Inert {
    fn write_string_fragment<W: ?Sized + io::Write>(&mut self, out: &mut W, mut fragment: &str) -> io::Result<()> {
        if !is_plain(fragment) {
            while let Some((at, active)) = fragment.char_indices().find(|(_, character)| is_active(*character)) {
                write!(out, "{}\\u{:04x}", &fragment[..at], u32::from(active))?;
                fragment = &fragment[at + active.len_utf8()..];
            }
        }
        out.write_all(fragment.as_bytes())
    }
}

/// RFC 3339 in UTC with six decimals, so that times sort as text. The calendar is consulted once a second.
fn push_time(out: &mut Vec<u8>, time: SystemTime) {
    thread_local!(static SECOND: Cell<(u64, [u8; line::TIME_BYTES])> = const { Cell::new((u64::MAX, [0; _])) });
    let since = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    let (second, mut text) = SECOND.get();
    if second != since.as_secs() {
        let time = jiff::Timestamp::try_from(time).unwrap_or_default();
        text.copy_from_slice(&format!("{time:.6}").as_bytes()[..line::TIME_BYTES]);
        SECOND.set((since.as_secs(), text));
    }
    let mut micros = since.subsec_micros();
    for digit in text[20..26].iter_mut().rev() {
        *digit = b'0' + (micros % 10) as u8;
        micros /= 10;
    }
    out.extend_from_slice(&text);
}
