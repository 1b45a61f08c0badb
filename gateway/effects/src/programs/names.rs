//! Recognises the calls that print only names, such as branches, commits and URLs. A name is taken to be no option.

use super::Invocation;
use super::table::ArgumentRole;
use crate::text::Text;

/// The last parts of the JSON fields that hold such names in a code host's responses.
const NAME_FIELDS: [&str; 10] = ["name", "ref", "branch", "url", "oid", "sha", "id", "number", "login", "owner"];

/// The last parts of git's settings that hold such names.
const NAME_SETTINGS: [&str; 8] =
    ["url", "pushurl", "remote", "pushremote", "pushdefault", "merge", "defaultbranch", "name"];

pub fn prints_names(call: &Invocation) -> bool {
    let subcommand: Vec<_> = call.subcommand.iter().map(|word| word.text.as_str()).collect();
    let mut formats = call.values("--format").chain(call.values("--pretty")).peekable();
    let has_format = formats.peek().is_some();
    let formats_are_names = formats.all(|format| is_format_of_names(&format.text));
    let ends_in = |word: &Text, endings: &[&str]| {
        let word = word.text.to_lowercase();
        endings.iter().any(|ending| word.ends_with(ending))
    };
    match (call.name, subcommand.as_slice()) {
        ("git", ["log" | "show"]) => has_format && formats_are_names,
        ("git", ["branch" | "tag" | "for-each-ref" | "rev-list"]) => {
            formats_are_names && !["-v", "-n", "--verbose", "--oneline"].iter().any(|option| call.has(option))
                || subcommand == ["rev-list"] && !has_format && !call.has("--oneline")
        }
        (
            "git",
            ["remote"]
            | ["remote", "get-url"]
            | ["ls-remote" | "show-ref" | "name-rev" | "merge-base" | "describe" | "subtree"],
        ) => true,
        ("git", ["hash-object" | "write-tree" | "commit-tree"] | ["stash", "create"]) => true,
        ("git", ["config"]) => call.operands.last().is_some_and(|key| ends_in(key, &NAME_SETTINGS)),
        ("gh" | "glab", ["browse"] | [_, "create"]) => true,
        ("gh" | "glab", _) => call.values("--jq").next().is_some_and(|query| selects_names(query, &ends_in)),
        ("jq" | "yq", _) => call.operands.first().is_some_and(|query| selects_names(query, &ends_in)),
        _ => false,
    }
}

fn selects_names(query: &Text, ends_in: &impl Fn(&Text, &[&str]) -> bool) -> bool {
    let last_step = query.text.rsplit('|').next().unwrap_or_default().trim();
    let is_path = last_step.chars().all(|character| character.is_alphanumeric() || "._[]".contains(character));
    is_path && (ends_in(query, &NAME_FIELDS) || ends_in(query, &["version"]))
}

fn is_format_of_names(format: &str) -> bool {
    let format = format.trim_start_matches("tformat:").trim_start_matches("format:");
    let mut pieces = format.split('%');
    let is_text = |text: &str| text.chars().all(|character| character.is_alphanumeric() || "/:._".contains(character));
    pieces.next().is_some_and(is_text)
        && pieces.all(|piece| match piece.strip_prefix('(').and_then(|rest| rest.split_once(')')) {
            Some((field, rest)) => {
                ["refname", "objectname", "upstream", "push"].iter().any(|name| field.starts_with(name))
                    && is_text(rest)
            }
            None => piece.strip_prefix(['H', 'h', 'T', 't', 'P', 'p']).is_some_and(is_text),
        })
}

/// Whether a filter such as `cut` or `sed` cannot make an option or a forced refspec out of names.
pub fn keeps_names(call: &Invocation) -> bool {
    let adds_nothing =
        |word: &Text| word.literal().is_some_and(|text| !text.contains(['+', '-']) && !text.contains("\\0"));
    let only_removes = call.name == "cut" || call.name == "tr" && call.has("-d");
    only_removes || call.operands.iter().chain(call.values_of(ArgumentRole::Code)).all(adds_nothing)
}
