//! Recognises the `sh -c '…'` that clients put around a script.

use std::borrow::Cow;

/// The script, when `command` is exactly `sh -c <literal>` both to a shell and to Python's `shlex.split`.
pub fn unwrap_shell(command: &str) -> Option<Cow<'_, str>> {
    let mut rest = command.strip_prefix("sh -c ").filter(|word| !word.is_empty())?;
    let mut script = Cow::Borrowed("");
    while !rest.is_empty() {
        let (piece, after) = literal_piece(rest)?;
        script += piece;
        rest = after;
    }
    // The shell would take these for more options.
    (!script.starts_with(['-', '+'])).then_some(script)
}

fn literal_piece(text: &str) -> Option<(&str, &str)> {
    match text.as_bytes() {
        [b'\'', ..] => text[1..].split_once('\''),
        [b'"', ..] => text[1..].split_once('"').filter(|(quoted, _)| !quoted.contains(['$', '`', '\\'])),
        [b'\\', b'\'', ..] => Some(text[1..].split_at(1)),
        _ => {
            let plain = text.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || b"@%+=:,./-_".contains(byte));
            Some(text.split_at(plain.count())).filter(|(piece, _)| !piece.is_empty())
        }
    }
}
