//! Where words, quotes, substitutions and here-documents end.
//!
//! Each function takes the text and an offset inside a construct, and gives the offset just past it. `None` means that
//! it never ends, or that shells disagree on where.

use std::ops::Range;

use crate::effects::MAX_DEPTH;

pub fn is_separator(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b';' | b'&' | b'|' | b'<' | b'>' | b'(' | b')')
}

/// The length of the variable name that `text` starts with.
pub fn name_length(text: &str) -> usize {
    if text.starts_with(|first: char| first.is_ascii_digit()) {
        return 0;
    }
    text.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || *byte == b'_').count()
}

/// The end of the word that starts at `at`.
pub fn word_end(text: &str, at: usize) -> Option<usize> {
    Scanner::new(text).word(at)
}

/// The end of the quote, escape, substitution or single byte at `at`.
pub fn piece_end(text: &str, at: usize, quoted: bool) -> Option<usize> {
    Scanner::new(text).piece(at, quoted)
}

/// The end of the parentheses that open at `at`.
pub fn parentheses_end(text: &str, at: usize) -> Option<usize> {
    Scanner::new(text).parentheses(at)
}

/// Whether `text`, a whole `(…)`, is `((…))` with an expression inside.
pub fn is_arithmetic(text: &str) -> bool {
    text.starts_with("((") && Scanner::new(text).balanced(1, b'(', b')') == Some(text.len() - 1)
}

/// The words of `text`, whatever operators and comments stand between them.
pub fn words(text: &str) -> Option<Vec<&str>> {
    let mut words = Vec::new();
    let mut at = 0;
    while at < text.len() {
        let end = word_end(text, at)?;
        if text[at..end].starts_with('#') && text[at..].contains('\n') {
            at = line_end(text, at);
            continue;
        }
        words.extend(text.get(at..end).filter(|word| !word.is_empty() && *word != "\\\n"));
        at = end.max(at + 1);
    }
    Some(words)
}

pub fn line_end(text: &str, at: usize) -> usize {
    memchr::memchr(b'\n', &text.as_bytes()[at..]).map_or(text.len(), |length| at + length)
}

/// The `<<WORD` that opens a here-document.
pub struct HereDocument {
    delimiter: String,
    pub expands: bool,
    strips_tabs: bool,
}

impl HereDocument {
    pub fn new(word: &str, strips_tabs: bool) -> Option<Self> {
        // dash keeps the dollar of `$'E'`, and bash drops it.
        if word.contains(['$', '`', '\n']) {
            return None;
        }
        let [delimiter] = <[String; 1]>::try_from(shlex::split(word)?).ok()?;
        Some(Self { expands: delimiter == word, delimiter, strips_tabs })
    }

    /// The body that starts at `start`, and the end of its closing line.
    pub fn body(&self, text: &str, start: usize) -> Option<(Range<usize>, usize)> {
        let mut at = start;
        while at < text.len() {
            let mut end = line_end(text, at);
            let first_end = end;
            let continues = |end: usize| text[at..end].bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 1;
            while self.expands && end < text.len() && continues(end) {
                end = line_end(text, end + 1);
            }
            let line = if self.strips_tabs { text[at..end].trim_start_matches('\t') } else { &text[at..end] };
            if line == self.delimiter {
                return Some((start..at, text.len().min(end + 1)));
            }
            // Only bash ends the body at a delimiter that is split over lines, or that closes a substitution.
            let split = end > first_end && line.replace("\\\n", "").trim_start_matches('\t') == self.delimiter;
            let closes = line.strip_prefix(&self.delimiter).is_some_and(|rest| rest.trim_start().starts_with(')'));
            if split || closes {
                return None;
            }
            at = end + 1;
        }
        Some((start..text.len(), text.len()))
    }
}

#[derive(Clone, Copy)]
struct Scanner<'a> {
    text: &'a str,
    depth: usize,
}

impl<'a> Scanner<'a> {
    fn new(text: &'a str) -> Self {
        Self { text, depth: 0 }
    }

    fn deeper(self) -> Option<Self> {
        (self.depth < 2 * MAX_DEPTH).then_some(Self { depth: self.depth + 1, ..self })
    }

    fn rest(self, at: usize) -> &'a [u8] {
        self.text.as_bytes().get(at..).unwrap_or_default()
    }

    fn word(self, start: usize) -> Option<usize> {
        let mut at = start;
        loop {
            at = match self.rest(at) {
                // A process substitution, an array or an extended glob.
                [b'<' | b'>' | b'=' | b'?' | b'*' | b'+' | b'@' | b'!', b'(', ..] => self.parentheses(at + 1)?,
                [b'\\' | b'\'' | b'"' | b'`' | b'$', ..] => self.piece(at, false)?,
                [byte, ..] if !is_separator(*byte) => at + 1,
                _ => return Some(at),
            };
        }
    }

    fn piece(self, at: usize, quoted: bool) -> Option<usize> {
        match self.rest(at) {
            [] => None,
            [b'\\', _, ..] => Some(self.text.ceil_char_boundary(at + 2)),
            [b'\'', rest @ ..] if !quoted => memchr::memchr(b'\'', rest).map(|length| at + length + 2),
            [b'$', b'\'', ..] if !quoted => self.escaped_until(at + 2, b'\''),
            [b'"', ..] => self.deeper()?.double_quotes(at + 1),
            [b'`', ..] => self.escaped_until(at + 1, b'`'),
            [b'$', b'(', ..] => self.parentheses(at + 1),
            [b'$', b'{', ..] => self.deeper()?.braces(at + 2, quoted),
            [b'$', b'[', ..] => self.deeper()?.balanced(at + 1, b'[', b']'),
            [b'$', b'$', ..] => Some(at + 2),
            // Shells join the lines first, and then see a substitution.
            [b'$', b'\\', b'\n', ..] => None,
            _ => Some(at + 1),
        }
    }

    fn escaped_until(self, mut at: usize, close: u8) -> Option<usize> {
        loop {
            at += memchr::memchr2(close, b'\\', self.rest(at))?;
            if self.rest(at)[0] == close {
                return Some(at + 1);
            }
            at += 2;
        }
    }

    fn double_quotes(self, mut at: usize) -> Option<usize> {
        loop {
            at += self.rest(at).iter().position(|byte| matches!(byte, b'"' | b'\\' | b'$' | b'`'))?;
            if self.rest(at)[0] == b'"' {
                return Some(at + 1);
            }
            at = self.piece(at, true)?;
        }
    }

    fn braces(self, mut at: usize, quoted: bool) -> Option<usize> {
        loop {
            at = match self.rest(at) {
                [b'}', ..] => return Some(at + 1),
                // Whether single quotes quote here depends on the shell and on the operator.
                [b'\'', ..] if quoted => {
                    self.piece(at, false).filter(|end| !self.text[at..*end].contains(['}', '"', '$', '`']))?
                }
                _ => self.piece(at, quoted)?,
            };
        }
    }

    fn balanced(self, mut at: usize, open: u8, close: u8) -> Option<usize> {
        let mut depth = 0;
        loop {
            let byte = *self.rest(at).first()?;
            depth = depth + usize::from(byte == open) - usize::from(byte == close);
            at = self.piece(at, true)?;
            if depth == 0 {
                return Some(at);
            }
        }
    }

    fn parentheses(self, open: usize) -> Option<usize> {
        let inner = self.deeper()?;
        let doubled = self.rest(open).starts_with(b"((");
        inner.commands(if doubled { inner.balanced(open + 1, b'(', b')')? } else { open + 1 })
    }

    /// Past the parenthesis that closes a list of commands.
    fn commands(self, mut at: usize) -> Option<usize> {
        let mut documents = Vec::new();
        let mut open_cases = 0_usize;
        let mut starts_command = true;
        loop {
            let rest = self.rest(at);
            at = match rest {
                [] => return None,
                [b')', ..] if open_cases == 0 => return documents.is_empty().then_some(at + 1),
                [b'(', ..] if open_cases > 0 && self.follows_case_branch(at) => at + 1,
                [b'(', ..] => self.parentheses(at)?,
                [b'#', ..] => line_end(self.text, at),
                [b'\\', b'\n', ..] => at + 2,
                [b'<', b'<', b'<', ..] => at + 3,
                [b'<', b'<', after @ ..] => {
                    let strips_tabs = after.starts_with(b"-");
                    let start = at + 2 + usize::from(strips_tabs);
                    let start = start + self.rest(start).iter().position(|byte| !matches!(byte, b' ' | b'\t'))?;
                    let end = self.word(start)?;
                    documents.push(HereDocument::new(&self.text[start..end], strips_tabs)?);
                    end
                }
                [b'\n', ..] => {
                    documents.drain(..).try_fold(at + 1, |at, document| Some(document.body(self.text, at)?.1))?
                }
                [byte, ..] if is_separator(*byte) => at + 1,
                _ => {
                    let end = self.word(at)?;
                    let word = &self.text[at..end];
                    match word {
                        "case" if starts_command => open_cases += 1,
                        "esac" if starts_command => open_cases = open_cases.saturating_sub(1),
                        _ => {}
                    }
                    starts_command &=
                        matches!(word, "if" | "then" | "elif" | "else" | "while" | "until" | "do" | "{" | "!");
                    end
                }
            };
            starts_command |= matches!(rest[0], b'\n' | b';' | b'&' | b'|' | b'(' | b')');
        }
    }

    /// Whether a pattern starts at `at`. Its parenthesis is optional.
    fn follows_case_branch(self, at: usize) -> bool {
        let before = self.text[..at].trim_end();
        before.ends_with(";;") || before.ends_with(" in")
    }
}
