//! Labels a session's claim with its id and scope, and refuses a scope that is incomplete or not allowed.

use std::collections::BTreeMap;

use sandgate_policy::{Actions, Context, Denial, Glob, Interests, Pair, Policy, Request, ScopeEntry, excerpt};
use serde::Deserialize;
use sha2::{Digest, Sha256};

/// Kubernetes' limit on a label's name and on its value.
const LABEL_LENGTH: usize = 63;
/// 96 bits: nobody finds a second value with a given value's label.
const DIGEST_DIGITS: usize = 24;
const DIGEST_MARK: &str = "-h";

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ScopeLabels {
    prefix: String,
    required: Vec<String>,
    allowed: BTreeMap<String, Vec<Glob>>,
}

impl Default for ScopeLabels {
    fn default() -> Self {
        Self { prefix: "cognition.io".into(), required: Vec::new(), allowed: BTreeMap::new() }
    }
}

impl Policy for ScopeLabels {
    const NAME: &str = env!("CARGO_PKG_NAME");
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    const SUMMARY: &str = "Labels each claim with its session and scope";
    const SETTINGS_SCHEMA: &str = include_str!("../settings.schema.json");

    type Settings = Self;

    fn new(settings: Self) -> Result<Self, String> {
        Ok(settings)
    }

    fn interests(&self) -> Interests {
        // A claim that an SDK made is never opened here, so conditions are checked on each request.
        let unconditional = self.required.is_empty() && self.allowed.is_empty();
        // A connection that leaves the sandbox belongs to a command that has been checked already.
        let actions = if unconditional { Actions::empty() } else { Actions::all() - Actions::EGRESS };
        Interests { actions, sessions: true, ..Interests::default() }
    }

    fn check(&self, request: &Request) -> Result<(), Denial> {
        self.check_scope(&request.context)
    }

    fn open_session(&self, context: &Context) -> Result<Vec<Pair>, Denial> {
        self.check_scope(context)?;
        let session = context.session.iter().map(|id| (String::from("session"), id));
        let scope = context.scope.iter().map(|ScopeEntry { key, value, .. }| {
            // A scope key must not pass for the session's own label.
            (if key == "session" || key.is_empty() { with_digest(key) } else { label(key) }, value)
        });
        let pair =
            |(name, value): (String, &String)| Pair { key: format!("{}/{name}", self.prefix), value: label(value) };
        Ok(session.chain(scope).map(pair).collect())
    }
}

impl ScopeLabels {
    fn check_scope(&self, context: &Context) -> Result<(), Denial> {
        // A required key only attributes the request, so a claim's own label is enough. An allowed value must be proved.
        if let Some(key) = self.required.iter().find(|key| context.claimed_scope(key).is_none_or(str::is_empty)) {
            let message =
                format!("This caller has no {key} in its scope. Ask the operator to supply one; no command can.");
            return Err(Denial::new("missing-scope", message));
        }
        for (key, allowed) in &self.allowed {
            let value = context.scope(key);
            if !value.is_some_and(|value| allowed.iter().any(|glob| glob.matches(value))) {
                let reason = match value {
                    Some(value) => format!("Sandboxes are not open to {key} {}.", excerpt(value)),
                    None => format!("This caller's credential does not prove its {key}."),
                };
                let message = format!("{reason} Ask the operator for access.");
                return Err(Denial::new("scope-not-allowed", message));
            }
        }
        Ok(())
    }
}

/// `text` itself when it is a valid label, and otherwise a stable label that no other text gets.
fn label(text: &str) -> String {
    let valid = text.len() <= LABEL_LENGTH && text.chars().all(is_label_character) && trimmed(text) == text;
    // Text that imitates a digest gets one too, or it could take another value's label.
    let imitates = text.rsplit_once(DIGEST_MARK).is_some_and(|(_, digits)| digits.len() == DIGEST_DIGITS);
    if valid && !imitates { text.into() } else { with_digest(text) }
}

fn with_digest(text: &str) -> String {
    let room = LABEL_LENGTH - DIGEST_MARK.len() - DIGEST_DIGITS;
    let readable: String = text.chars().take(room).map(|c| if is_label_character(c) { c } else { '-' }).collect();
    let stem = Some(trimmed(&readable)).filter(|stem| !stem.is_empty()).unwrap_or("x");
    format!("{stem}{DIGEST_MARK}{:.DIGEST_DIGITS$x}", Sha256::digest(text))
}

fn is_label_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.')
}

fn trimmed(text: &str) -> &str {
    text.trim_matches(|c: char| !c.is_ascii_alphanumeric())
}

sandgate_policy::export!(ScopeLabels);
