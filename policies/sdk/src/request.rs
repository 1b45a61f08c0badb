//! A request, and the answers to it.

use std::borrow::Cow;

use crate::{Action, Actions, Context, Denial, Effects, Interests};

pub struct Request {
    pub context: Context,
    pub action: Action,
    pub effects: Effects,
}

impl Context {
    /// The value of one scope key.
    pub fn scope(&self, key: &str) -> Option<&str> {
        self.scope.iter().find(|pair| pair.key == key).map(|pair| pair.value.as_str())
    }
}

impl Denial {
    /// The message should say what to do instead. Some clients keep only its first 200 characters.
    pub fn new(rule: impl Into<String>, message: impl Into<String>) -> Self {
        Self { rule: rule.into(), message: message.into() }
    }
}

/// No request at all.
impl Default for Interests {
    fn default() -> Self {
        Self {
            actions: Actions::empty(),
            programs: Vec::new(),
            accesses: Vec::new(),
            hidden: false,
            secrets: false,
            sessions: false,
        }
    }
}

/// The caller's text, cut so that a message that quotes it still has room for its advice.
pub fn excerpt(text: &str) -> Cow<'_, str> {
    const CHARACTERS: usize = 60;
    match text.char_indices().nth(CHARACTERS) {
        Some((end, _)) => format!("{}…", &text[..end]).into(),
        None => text.into(),
    }
}
