//! Checks a tree against its source, since a clean parse is no proof that a shell reads it the same way.

use std::ops::Range;

use super::lexical::{self, HereDocument};

/// A stretch of source that the tree holds.
pub struct Leaf {
    pub range: Range<usize>,
    pub kind: LeafKind,
}

pub enum LeafKind {
    Word,
    /// `[[ … ]]` or `(( … ))`.
    Expression,
    /// The word after `<<`, and where the tree has the body.
    Delimiter(HereDocument, Range<usize>),
}

/// What the tree stands for by its shape.
const KEYWORDS: &[&str] = &[
    "if", "then", "elif", "else", "fi", "for", "select", "in", "while", "until", "do", "done", "case", "esac",
    "function", "time", "-p", "coproc", "{", "}", "!", "break", "continue", "return", "exit",
];

/// Whether each leaf is one whole word, and only keywords, operators, comments and here-documents lie between them.
pub fn is_complete(source: &str, mut leaves: Vec<Leaf>) -> bool {
    leaves.sort_by_key(|leaf| leaf.range.start);
    let mut leaves = leaves.into_iter().peekable();
    let mut documents = Vec::new();
    let mut step = |at: usize| {
        if let Some(Leaf { range, kind }) = leaves.next_if(|leaf| leaf.range.start == at) {
            let end = match kind {
                LeafKind::Expression => return Some(range.end),
                _ => lexical::word_end(source, at)?,
            };
            if let LeafKind::Delimiter(document, body) = kind {
                documents.push((document, body));
            }
            let same = source[at..end].trim_end_matches("\\\n") == source.get(range)?.trim_end_matches("\\\n");
            return (same && end > at && !source[at..].starts_with('#')).then_some(end);
        }
        match &source.as_bytes()[at..] {
            [b'\n', ..] => documents.drain(..).try_fold(at + 1, |at, (document, parsed)| {
                let (body, end) = document.body(source, at)?;
                (body == parsed).then_some(end)
            }),
            [b'#', ..] => Some(lexical::line_end(source, at)),
            [b'\\', b'\n', ..] => Some(at + 2),
            [b'<', b'<', b'-', ..] => Some(at + 3),
            [byte, ..] if lexical::is_separator(*byte) => Some(at + 1),
            _ => {
                let end = lexical::word_end(source, at)?;
                let word = source[at..end].trim_end_matches("\\\n");
                let descriptor = word.parse::<u32>().is_ok() || word.starts_with('{') && word.ends_with('}');
                (KEYWORDS.contains(&word) || descriptor && source[end..].starts_with(['<', '>'])).then_some(end)
            }
        }
    };
    let mut at = 0;
    while at < source.len() {
        match step(at) {
            Some(next) => at = next,
            None => return false,
        }
    }
    leaves.next().is_none()
}
