//! The host reports a program or subcommand by its usual name. A rule that used another would silently be idle.

/// Pairs such as `("nodejs", "node")` and `("npm i", "install")`, from the host's tables.
const ALIASES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/aliases.rs"));

/// Programs that are often installed with a version in their name, as `pip3.12` is.
const VERSIONED: [&str; 6] = ["lua", "perl", "php", "pip", "python", "ruby"];

/// The usual name for the last word of `command`, when that word is not it.
pub fn usual_name(command: &str) -> Option<&'static str> {
    let unversioned = command.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    let alias = ALIASES.iter().find(|(alias, _)| *alias == command).map(|(_, usual)| *usual);
    alias.or(VERSIONED.into_iter().find(|name| *name == unversioned && unversioned != command))
}
