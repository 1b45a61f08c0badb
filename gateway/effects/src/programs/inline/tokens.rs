//! Splits the code of any scripting language into names, strings and punctuation.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Token<'a> {
    Name(&'a str),
    /// Without its quotes, and with its escapes as written.
    String(&'a str),
    /// Between backticks.
    Backticks(&'a str),
    Mark(u8),
}

/// `comment` starts a comment that runs to the end of its line.
pub fn tokens<'a>(code: &'a str, comment: &str) -> Vec<Token<'a>> {
    let bytes = code.as_bytes();
    let is_name = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_' || !byte.is_ascii();
    let mut tokens = Vec::with_capacity(code.len() / 4);
    let mut at = 0;
    while let Some(&byte) = bytes.get(at) {
        let rest = &bytes[at..];
        at += match byte {
            b' ' | b'\t' | b'\r' | b'\n' => 1,
            b'\'' | b'"' | b'`' => {
                let quote = &rest[..if rest.starts_with(&[byte; 3]) { 3 } else { 1 }];
                let length = string_length(&rest[quote.len()..], quote);
                let text = &code[at + quote.len()..at + quote.len() + length];
                tokens.push(if byte == b'`' { Token::Backticks(text) } else { Token::String(text) });
                length + 2 * quote.len()
            }
            _ if is_name(&byte) => {
                let length = rest.iter().take_while(|byte| is_name(byte)).count();
                // Python's `r'…'` and `f'…'`.
                let is_prefix = length <= 2 && matches!(rest.get(length), Some(b'\'' | b'"'));
                tokens.extend((!is_prefix).then(|| Token::Name(&code[at..at + length])));
                length
            }
            _ if byte == comment.as_bytes()[0] && rest.starts_with(comment.as_bytes()) => {
                memchr::memchr(b'\n', rest).unwrap_or(rest.len())
            }
            _ => {
                tokens.push(Token::Mark(byte));
                1
            }
        };
    }
    tokens
}

fn string_length(text: &[u8], quote: &[u8]) -> usize {
    let mut at = 0;
    while let Some(skipped) = text.get(at..).and_then(|rest| memchr::memchr2(quote[0], b'\\', rest)) {
        at += skipped;
        if text[at..].starts_with(quote) {
            return at;
        }
        at += if text[at] == b'\\' { 2 } else { 1 };
    }
    text.len()
}
