//! Text from modules, made fit for answers, logs and terminals.

/// A few sentences. Every denial carries its message into the audit log.
pub(super) const MAX_MESSAGE: usize = 2048;

/// As long as a Kubernetes name.
pub(super) const MAX_RULE: usize = 63;

/// `text` on one line without control characters, cut to `limit` characters.
pub fn line(text: &str, limit: usize) -> String {
    let mut characters = text.chars().map(|character| if character.is_control() { ' ' } else { character });
    let mut line: String = characters.by_ref().take(limit).collect();
    if characters.next().is_some() {
        line.pop();
        line.push('…');
    }
    line
}
