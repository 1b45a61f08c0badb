//! Here-documents.

use super::lexical::{self, Fault};

/// A here-document whose body has not been read yet.
pub struct HereDocument {
    delimiter: String,
    pub expands: bool,
    strips_tabs: bool,
}

impl HereDocument {
    /// Reads the `<<WORD` at `at`, and gives its end too.
    pub fn open(text: &str, at: usize) -> Result<(Self, usize), Fault> {
        let strips_tabs = text[at..].starts_with("<<-");
        let start = text.len() - text[at + 2 + usize::from(strips_tabs)..].trim_start_matches([' ', '\t']).len();
        let mut end = start;
        while let Some(&byte) = text.as_bytes().get(end).filter(|byte| !lexical::is_separator(**byte)) {
            end += match byte {
                // dash keeps the dollar of `$'E'`, and bash drops it.
                b'$' | b'`' => return Err(Fault::Ambiguous),
                b'\'' | b'"' => 2 + text[end + 1..].find(char::from(byte)).ok_or(Fault::Unclosed)?,
                b'\\' => 2,
                _ => 1,
            };
        }
        let word = text.get(start..end).filter(|word| !word.contains('\n')).ok_or(Fault::Ambiguous)?;
        let delimiter = shlex::split(word).and_then(|mut words| words.pop()).ok_or(Fault::Unclosed)?;
        Ok((Self { expands: delimiter == word, delimiter, strips_tabs }, end))
    }

    /// The body that starts at `start` as it is written, and the end of its closing line.
    pub fn body<'a>(&self, text: &'a str, start: usize) -> Result<(&'a str, usize), Fault> {
        let mut at = start;
        while at < text.len() {
            let first_end = lexical::line_end(text, at);
            let mut end = first_end;
            let continues = |end: usize| text[at..end].bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 1;
            while self.expands && end < text.len() && continues(end) {
                end = lexical::line_end(text, end + 1);
            }
            let line = if self.strips_tabs { text[at..end].trim_start_matches('\t') } else { &text[at..end] };
            if line == self.delimiter {
                return Ok((&text[start..at], text.len().min(end + 1)));
            }
            // Only bash ends the body at a delimiter that is split over lines, or that closes a substitution.
            let split = end > first_end && line.replace("\\\n", "").trim_start_matches('\t') == self.delimiter;
            let closes = line.strip_prefix(&self.delimiter).is_some_and(|rest| rest.trim_start().starts_with(')'));
            if split || closes {
                return Err(Fault::Ambiguous);
            }
            at = end + 1;
        }
        Ok((&text[start..], text.len()))
    }

    pub fn content(&self, body: &str) -> String {
        match self.strips_tabs {
            true => body.split_inclusive('\n').map(|line| line.trim_start_matches('\t')).collect(),
            false => body.into(),
        }
    }
}
