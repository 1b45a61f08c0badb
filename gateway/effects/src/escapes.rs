//! Backslash escapes, as in `$'…'`, `printf` and `echo -e`.

use crate::text::{UNKNOWN, is_known};

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// `\101`, and quotes can be escaped.
    C,
    /// `\0101`.
    Echo,
}

/// `text` with its escapes replaced. One that is not followed becomes unknown.
pub fn unescape(text: &str, style: Style) -> String {
    let mut plain = String::with_capacity(text.len());
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('\\') {
        plain.push_str(before);
        let (character, length) = escape(after, style).unwrap_or(('\\', 0));
        plain.push(character);
        rest = &after[length..];
    }
    plain + rest
}

/// The character that the text after a backslash stands for, and how much of that text it takes.
fn escape(text: &str, style: Style) -> Option<(char, usize)> {
    let number = |skip: usize, most: usize, radix: u32| {
        let digits = text[skip..].chars().take(most).take_while(|digit| digit.is_digit(radix)).count();
        let code = u32::from_str_radix(&text[skip..skip + digits], radix).ok();
        let character = code.and_then(char::from_u32).filter(|character| character.is_ascii() || most > 3);
        let character =
            character.map(|it| if is_known(it.encode_utf8(&mut [0; 4])) { it } else { char::REPLACEMENT_CHARACTER });
        Some((character.unwrap_or(UNKNOWN), skip + digits))
    };
    let character = match text.bytes().next()? {
        b'0' if style == Style::Echo => {
            return number(1, 3, 8).map(|(it, length)| (if length == 1 { '\0' } else { it }, length));
        }
        b'0'..=b'7' => return number(0, 3, 8),
        b'x' => return number(1, 2, 16),
        b'u' => return number(1, 4, 16),
        b'U' => return number(1, 8, 16),
        b'a' => '\x07',
        b'b' => '\x08',
        b'c' => UNKNOWN,
        b'e' | b'E' => '\x1b',
        b'f' => '\x0c',
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        b'v' => '\x0b',
        b'\\' => '\\',
        quote @ (b'\'' | b'"' | b'?') if style == Style::C => quote.into(),
        _ => return None,
    };
    Some((character, 1))
}
