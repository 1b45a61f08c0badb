//! Keeps credentials out of one record.

use std::borrow::Cow;

use aho_corasick::AhoCorasick;

use crate::effects::secrets;

/// A piece of a known credential is masked from this length on. Shorter ones are too common, and too little, to matter.
const PIECE: usize = 12;

/// Each credential of a command is searched for in every other text. This bounds the table that does it, at some
/// forty private keys' worth; past it, those texts are left out whole.
const MAX_KNOWN_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(super) struct Masker {
    known: Known,
    pub masked: bool,
}

/// The credentials in the command. Paths and messages repeat them in part, or without the words that gave them away.
#[derive(Default)]
enum Known {
    #[default]
    Nothing,
    Pieces(AhoCorasick),
    TooMany,
}

impl Masker {
    /// Masks a command or path, and looks for pieces of its credentials in all later text.
    pub fn source<'a>(&mut self, text: &'a str) -> Cow<'a, str> {
        let findings = secrets::find(text.as_bytes());
        if findings.is_empty() {
            return Cow::Borrowed(text);
        }
        let size: usize = findings.iter().map(|finding| finding.range.len()).sum();
        let pieces = findings.into_iter().flat_map(|finding| text.as_bytes()[finding.range].windows(PIECE));
        let table = (size <= MAX_KNOWN_BYTES).then(|| AhoCorasick::new(pieces).ok()).flatten();
        self.known = table.map_or(Known::TooMany, Known::Pieces);
        self.masked = true;
        secrets::mask(text)
    }

    pub fn text<'a>(&mut self, text: &'a str) -> Cow<'a, str> {
        let masked = if text.len() < PIECE { Cow::Borrowed(text) } else { secrets::mask(text) };
        self.masked |= matches!(masked, Cow::Owned(_));
        masked
    }

    /// Masks text that was worked out from the source, or may quote it.
    pub fn derived<'a>(&mut self, text: &'a str) -> Cow<'a, str> {
        let text = self.text(text);
        match &self.known {
            Known::Pieces(pieces) => without(pieces, &text).into(),
            Known::TooMany if text.len() >= PIECE => "[masked]".into(),
            _ => text,
        }
    }
}

fn without(pieces: &AhoCorasick, text: &str) -> String {
    let (mut kept, mut copied) = (String::new(), 0);
    for piece in pieces.find_overlapping_iter(text) {
        if piece.start() > copied || copied == 0 {
            kept.extend([&text[copied..text.floor_char_boundary(piece.start())], "[masked]"]);
        }
        copied = text.ceil_char_boundary(piece.end());
    }
    kept + &text[copied..]
}
