//! Keeps credentials out of one record.

use std::borrow::Cow;

use sandgate_effects::secrets;

/// A piece of a known credential is masked from this length on. Shorter ones are too common, and too little, to matter.
const PIECE: usize = 12;

#[derive(Default)]
pub(super) struct Masker<'s> {
    /// Of the source's credentials. Paths and messages repeat them in part, or without the words that gave them away.
    pieces: Option<foldhash::HashSet<&'s [u8]>>,
    pub masked: bool,
}

impl<'s> Masker<'s> {
    /// Masks a command or path, and looks for pieces of its credentials in all derived text.
    pub fn source(&mut self, text: &'s str) -> Cow<'s, str> {
        let masked = self.text(text);
        if let Cow::Owned(_) = masked {
            let credentials = secrets::find(text.as_bytes()).into_iter().map(|finding| &text.as_bytes()[finding.range]);
            self.pieces = Some(credentials.flat_map(|credential| credential.windows(PIECE)).collect());
        }
        masked
    }

    #[inline]
    pub fn text<'a>(&mut self, text: &'a str) -> Cow<'a, str> {
        let masked = if text.len() < PIECE { Cow::Borrowed(text) } else { secrets::mask(text) };
        self.masked |= matches!(masked, Cow::Owned(_));
        masked
    }

    /// Masks text that was worked out from the source, or may quote it.
    pub fn derived<'a>(&mut self, text: &'a str) -> Cow<'a, str> {
        let text = self.text(text);
        let Some(pieces) = &self.pieces else { return text };
        let (mut kept, mut copied) = (String::new(), 0);
        for (start, _) in text.as_bytes().windows(PIECE).enumerate().filter(|(_, window)| pieces.contains(window)) {
            if start > copied || copied == 0 {
                kept.extend([&text[copied..text.floor_char_boundary(start)], "[masked]"]);
            }
            copied = text.ceil_char_boundary(start + PIECE);
        }
        (kept + &text[copied..]).into()
    }
}
