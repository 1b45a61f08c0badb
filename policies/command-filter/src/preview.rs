//! Flags with which a program only shows help or a preview.

use sandgate_policy::{Flag, Run, Word};

/// Values that turn a flag off again, as in `--dry-run=none`.
const OFF: [&str; 7] = ["false", "f", "none", "no", "n", "off", "0"];

/// Whether the flag is certainly on. Its last use decides, and `--no-dry-run` undoes `--dry-run`.
///
/// A letter in a cluster is easy to misread, so it counts only where the rule lists the short flag itself.
pub fn is_on(run: &Run, name: &str) -> bool {
    let Some(flag) = run.flags(name).last() else { return false };
    let is_off = |value: &Word| value.literal().is_none_or(|text| OFF.iter().any(|off| off.eq_ignore_ascii_case(text)));
    let mut negations = flag.names.iter().filter_map(|name| Some(format!("--no-{}", name.strip_prefix("--")?)));
    !flag.value.as_ref().is_some_and(is_off)
        && negations.all(|negation| run.flags(&negation).next().is_none())
        && (!name.starts_with("--") || run.arguments.iter().any(|word| spells(word, flag)))
}

/// Whether the word is this flag alone, in full or abbreviated.
fn spells(word: &Word, flag: &Flag) -> bool {
    let written = word.text.split('=').next().unwrap_or_default();
    let is_abbreviation = written.len() > 2 && written.starts_with("--");
    flag.names.iter().any(|name| name == written || (is_abbreviation && name.starts_with(written)))
}
