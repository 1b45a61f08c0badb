//! What the host's tables say of programs.

include!("program_names.rs");

/// The usual name for the last word of `command`, when that word is not it.
///
/// The host reports only usual names, so a rule that used another would never match.
pub fn usual_name(command: &str) -> Option<&'static str> {
    let unversioned = command.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    let alias = ALIASES.binary_search_by_key(&command, |(alias, _)| alias).ok().map(|index| ALIASES[index].1);
    alias.or(VERSIONED.iter().copied().find(|name| *name == unversioned && unversioned != command))
}
