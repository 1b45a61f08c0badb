//! YAML and JSON as people save and type them.

use serde::de::DeserializeOwned;
use serde_saphyr::{
    Error,
    granit_parser::{Event, Parser, ScalarStyle},
};

/// Parses a document. A mistake is described with its line and its likely fix.
pub fn parse_yaml<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    let text = sandgate_model::text::decode(bytes);
    if text.contains(char::REPLACEMENT_CHARACTER) {
        return Err("it is not UTF-8 text; save it in that encoding".into());
    }
    if let Some(slip) = slip(&text) {
        return Err(slip);
    }
    serde_saphyr::from_str(&text).map_err(|error| explain(error.without_snippet(), &text))
}

/// What YAML accepts without quotes but nobody means. In a protected path, it would leave the real one open.
fn slip(text: &str) -> Option<String> {
    Parser::new_from_str(text).map_while(Result::ok).find_map(|(event, span)| {
        let Event::Scalar(value, ScalarStyle::Plain, ..) = event else { return None };
        let (line, lines) = (span.start.line(), span.end.line() - span.start.line() + 1);
        let edges = [value.chars().next(), value.chars().next_back()];
        let after_marks = value.split([':', '-']).filter_map(|part| part.chars().next());
        if let Some(character) = edges.into_iter().flatten().chain(after_marks).find(|it| is_invisible(*it)) {
            return Some(invisible(character, line));
        }
        if value.starts_with(['“', '‘']) && value.ends_with(['”', '’']) {
            return Some(format!("{value} at line {line} is in curly quotes; use straight ones"));
        }
        let is_run_on = lines > 1 && value.split(" - ").count() == lines && value.split(' ').count() == 2 * lines - 1;
        is_run_on.then(|| format!("the items after line {line} are indented further than the first; line them up"))
    })
}

/// Spaces and marks that come along with text copied from a page or a chat.
fn is_invisible(character: char) -> bool {
    let is_mark = matches!(character, '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2060}' | '\u{feff}');
    is_mark || character.is_whitespace() && !character.is_ascii()
}

fn invisible(character: char, line: usize) -> String {
    let name = if character == '\u{a0}' { "a non-breaking space" } else { "an invisible character" };
    format!("line {line} holds {name} (U+{:04X}); delete it or type a plain space", u32::from(character))
}

fn explain(error: &Error, text: &str) -> String {
    let line = error.location().map_or(0, |location| location.line() as usize);
    let mut nearby = (1..).zip(text.lines()).skip(line.saturating_sub(2)).take(2);
    let suspect = nearby.find_map(|(number, text)| Some(invisible(text.chars().find(|it| is_invisible(*it))?, number)));
    let problem = match error {
        Error::SerdeUnknownField { field, expected, .. } => unknown_key(field, expected, line),
        Error::UnknownAnchor { .. } => format!("{error}; a pattern that starts with * must be in quotes"),
        Error::MultipleDocuments { .. } => format!("a second document starts at line {line}; remove the `---`"),
        Error::Unexpected { expected: "mapping start", .. } => {
            format!("expected `key: value` at line {line}, with a space after the colon")
        }
        Error::Unexpected { expected: "sequence start", .. } => {
            format!("expected a list at line {line}: `[a, b]`, or lines that start with `- `")
        }
        Error::InvalidScalar { ty, .. } if ty.starts_with('u') => {
            format!("expected a whole number with no unit at line {line}, within the range of {ty}")
        }
        _ => error.to_string().replace("socket address syntax", "socket address (give one like 127.0.0.1:8080)"),
    };
    suspect.into_iter().fold(problem, |problem, suspect| format!("{problem}; {suspect}"))
}

fn unknown_key(field: &str, keys: &[&str], line: usize) -> String {
    let likeness = |key: &str| strsim::jaro_winkler(&key.to_lowercase(), &field.to_lowercase());
    let nearest = keys.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).filter(|key| likeness(key) > 0.7);
    let guess = nearest.map_or(".".into(), |key| format!("; did you mean `{key}`?"));
    format!("unknown key `{field}` at line {line}{guess} The keys here are {}", keys.join(", "))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::parse_yaml;
    use crate::config::Config;

    #[test]
    fn a_slip_that_yaml_would_accept_is_refused_with_its_line() {
        let cases = [
            ("a: 1\nb:\n  - vendor\u{a0}\n", "line 3 holds a non-breaking space"),
            ("a: [x,\u{a0}vendor]\n", "line 1 holds a non-breaking space"),
            ("a:\u{a0}1\n", "line 1 holds a non-breaking space"),
            ("a: 1\nb:\u{a0}2\nc: 3\n", "line 2 holds a non-breaking space"),
            ("a:\n\u{a0}\u{a0}- b: 1\n", "line 2 holds a non-breaking space"),
            ("a:\n  -\u{a0}b\n", "line 2 holds a non-breaking space"),
            ("a: [vendor\u{200b}]\n", "U+200B"),
            ("a: [“vendor”]\n", "curly quotes"),
            ("a:\n  - x\n    - vendor\n", "after line 2"),
        ];
        for (text, words) in cases {
            let said = parse_yaml::<Value>(text.as_bytes()).expect_err(text);
            assert!(said.contains(words), "{text:?}: {said}");
        }
    }

    #[test]
    fn prose_comments_and_quoted_text_keep_their_characters() {
        let text = "# Note\u{a0}:\na: \"x\u{a0}\"\nb: “sudo” is out\u{a0}!\nc: Ask first\n  - it is quick\n";
        let expected = json!({"a": "x\u{a0}", "b": "“sudo” is out\u{a0}!", "c": "Ask first - it is quick"});
        assert_eq!(parse_yaml::<Value>(text.as_bytes()), Ok(expected));
    }

    #[test]
    fn a_mistake_is_told_in_a_user_s_words() {
        let cases: [(&[u8], _); 6] = [
            (b"namespace: caf\xe9\n", "not UTF-8"),
            (b"listen:127.0.0.1:1\n", "space after the colon"),
            (b"listen: localhost:1\n", "like 127.0.0.1:8080"),
            (b"policies:\n  name: secrets\n", "a list at line 2"),
            (b"tenants: [{name: a, ttlSeconds: 1h}]\n", "no unit at line 1"),
            (b"tenants: []\n---\npolicies: []\n", "remove the `---`"),
        ];
        for (bytes, words) in cases {
            let said = parse_yaml::<Config>(bytes).expect_err(words);
            assert!(said.contains(words), "{said}");
        }
    }
}
