//! What follows from the script that a run or a file access comes from.

use sandgate_policy::{Context, Denial, Match, Origin};

/// Leaves room for the reason and the advice in the 200 characters that some clients keep.
const LONGEST_NAME: usize = 36;

/// Whether the script was read from the sandbox.
pub fn is_stored(origin: &Option<Origin>) -> bool {
    origin.as_ref().is_some_and(|origin| origin.stored)
}

/// Whether a match counts. A project's own scripts are full of unknown words, so there it must be certain.
pub fn counts(found: Match, origin: &Option<Origin>) -> bool {
    found == Match::Yes || (found == Match::Maybe && !is_stored(origin))
}

/// Starts the message with the script and the line, if there is a script.
pub fn locate(denial: Denial, origin: &Option<Origin>, context: &Context) -> Denial {
    let Some(Origin { script, line, .. }) = origin else { return denial };
    let name = script.strip_prefix(&context.workspace).and_then(|rest| rest.strip_prefix('/')).unwrap_or(script);
    let start = name.ceil_char_boundary(name.len().saturating_sub(LONGEST_NAME));
    let ellipsis = if start > 0 { "…" } else { "" };
    Denial::new(denial.rule, format!("{ellipsis}{}, line {line}: {}", &name[start..], denial.message))
}
