//! Reading text files, and making other people's text safe to show.

use std::{io, path::Path};

/// Decodes UTF-8 or, after a byte-order mark, UTF-16. The mark is dropped, and invalid bytes become U+FFFD.
pub fn decode(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// Reads a file that a person may have saved with any editor.
pub fn read(file: &Path) -> io::Result<String> {
    Ok(decode(&std::fs::read(file)?).into_owned())
}

/// `text` on one line without control characters, truncated to `limit` characters.
pub fn one_line(text: &str, limit: usize) -> String {
    let mut characters = text.chars().map(|character| if character.is_control() { ' ' } else { character });
    let mut line: String = characters.by_ref().take(limit).collect();
    if characters.next().is_some() {
        line.pop();
        line.push('…');
    }
    line
}

/// An error followed by its causes, on one line.
pub fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
