//! Finds credentials that have no issuer's format, by their shape or by the words before them.
//!
//! These are only masked. No policy denies a command for them, because a test's password looks the same as a real one.

use std::{ops::Range, sync::LazyLock};

use regex::bytes::{Regex, RegexBuilder, RegexSet, RegexSetBuilder};
use sandgate_effects::secrets::Finding;

/// How the name of a variable, an option or a field ends if its value is secret.
const SECRET_NAME: &str = r"(?:password|passwd|passphrase|_pass|_pwd|secret|token|credentials?|(?:api|access|secret|private|account|auth)[_-]?key)";

/// The rest of one simple command, up to the start of a word.
const ARGUMENTS: &str = r"\b[^\n;&|]*?[ \t]";

/// The most that a quoted value may hold. It keeps a text with many unclosed quotes linear.
const MAX_QUOTED: usize = 1024;

/// What an expression's match says about the credential.
#[derive(Clone, Copy, PartialEq)]
enum Shape {
    /// The match ends where a shell word with the credential starts.
    BeforeWord,
    /// The same, but the text may be a program's source, where the word is an expression and no credential.
    BeforeAssigned,
    /// The first group is the credential.
    Group,
}

struct Pattern {
    kind: &'static str,
    shape: Shape,
    regex: Regex,
}

/// Finds in one pass which patterns a text holds. Most commands hold none.
static ANY_PATTERN: LazyLock<RegexSet> = LazyLock::new(|| {
    let expressions = PATTERNS.iter().map(|pattern| pattern.regex.as_str());
    RegexSetBuilder::new(expressions).unicode(false).build().expect("the expressions are valid")
});

static PATTERNS: LazyLock<Vec<Pattern>> = LazyLock::new(|| {
    use Shape::*;
    let header = r"(?:authorization|x-[a-z-]*(?:key|token|secret|auth)|api-?key|private-token|job-token)";
    let scheme = r"(?:(?:bearer|basic|token|digest|negotiate|apikey|bot)[ \t]+)?";
    let patterns = [
        ("jwt", Group, r"\b(eyJ[\w-]{8,}\.[\w-]{2,}\.[\w-]*)".into()),
        ("authorization", BeforeWord, format!(r#"(?i)\b{header}\\?["']?:[ \t]*(?:\\?["'])?{scheme}"#)),
        ("authorization", Group, r"\bBearer ([\w.~+/=-]{16,})".into()),
        ("cookie", Group, r"(?i)\bcookie: *[\w.-]+=([\w.~+/=%-]+(?:; ?[\w.-]+=[\w.~+/=%-]+)*)".into()),
        ("password", Group, r#"://[^\s/:@'"`;&|<>()]*:([^\s/'"`;&|<>()]+)@"#.into()),
        ("password", BeforeWord, format!(r"(?i)\s--?(?:[a-z0-9-]*{SECRET_NAME}|pass)(?:=|[ \t]+)")),
        (
            "password",
            BeforeWord,
            format!(r#"\b(?:curl|wget){ARGUMENTS}(?:-[uU]|--(?:proxy-)?user)[ =]?["']?[\w.@-]*:"#),
        ),
        ("password", BeforeWord, format!(r"\b(?:mysql|mariadb)[a-z-]*{ARGUMENTS}-p")),
        ("password", BeforeWord, format!(r"\b(?:docker|podman|helm|az|oc|skopeo){ARGUMENTS}login{ARGUMENTS}-p[ \t]*")),
        ("password", BeforeWord, r"\bsshpass[ \t]+-p[ \t]*".into()),
        ("password", BeforeWord, format!(r"\bredis-cli{ARGUMENTS}-a[ \t]+")),
        ("password", BeforeWord, r"\s-(?:pass|passin|passout)[ \t]+pass:".into()),
        ("password", BeforeWord, r"(?i)\bset[ \t]+\S*(?:secret_access_key|session_token|_authtoken)[ \t]+".into()),
        ("password", BeforeAssigned, format!(r"(?i){SECRET_NAME}=")),
        ("password", Group, format!(r#"(?i){SECRET_NAME}\\?["']?(?: = |: ?)\\?["']([^\s'"`$;&|<>()\\]+)\\?["']"#)),
    ];
    patterns.map(|(kind, shape, regex): (_, _, String)| Pattern { kind, shape, regex: compile(&regex) }).into()
});

static AWS_KEY_ID: LazyLock<Regex> = LazyLock::new(|| compile(r"A[KS]IA[A-Z0-9]{16}\b"));
static BASE64_WORD: LazyLock<Regex> = LazyLock::new(|| compile(r"[A-Za-z0-9/+]{40,}"));
static SECRET_VARIABLE: LazyLock<Regex> = LazyLock::new(|| compile(&format!("(?i){SECRET_NAME}$")));

fn compile(regex: &str) -> Regex {
    RegexBuilder::new(regex).unicode(false).build().expect("the expression is valid")
}

pub(super) fn is_secret_variable(name: &str, value: &str) -> bool {
    SECRET_VARIABLE.is_match(name.as_bytes()) && may_be_secret(value)
}

/// The credentials in `text`, in any order. `names_a_program` says whether a text holds a program that would run.
pub(super) fn find(text: &str, mut names_a_program: impl FnMut(&str) -> bool) -> Vec<Finding> {
    let bytes = text.as_bytes();
    let mut findings = Vec::new();
    // `is_match` is the faster search, and allocates nothing.
    for index in ANY_PATTERN.is_match(bytes).then(|| ANY_PATTERN.matches(bytes)).into_iter().flatten() {
        let Pattern { kind, shape, regex } = &PATTERNS[index];
        let mut quotes = QuoteCounter::default();
        let mut from = 0;
        while let Some(found) = regex.find_at(bytes, from) {
            let range = match shape {
                Shape::Group => regex.captures_at(bytes, found.start()).and_then(|it| Some(it.get(1)?.range())),
                _ => Some(word_at(text, found.end(), &mut quotes, &mut names_a_program)),
            };
            let range = range.unwrap_or_default();
            from = found.end().max(range.end);
            let is_code = *shape == Shape::BeforeAssigned && is_expression(text, found.range(), range.clone());
            // An option that takes no value is followed by the next option, or by the command that it wraps.
            let value = &text[range.clone()];
            let is_separate = found.as_bytes().last().is_some_and(u8::is_ascii_whitespace);
            let is_next_word =
                is_separate && (value.starts_with('-') || (*kind == "password" && names_a_program(value)));
            if may_be_secret(value) && !is_code && !is_next_word {
                findings.push(Finding { kind, range });
            }
        }
    }
    if AWS_KEY_ID.is_match(bytes) {
        // A commit's hash has the same length, but no capitals.
        let is_key = |word: &[u8]| word.len() == 40 && word.iter().any(u8::is_ascii_uppercase);
        let keys = BASE64_WORD.find_iter(bytes).filter(|word| is_key(word.as_bytes()));
        findings.extend(keys.map(|key| Finding { kind: "aws-secret-key", range: key.range() }));
    }
    findings
}

/// Variables, paths and switches are no credentials, and a reader needs them to see what a command does.
fn may_be_secret(value: &str) -> bool {
    let is_switch =
        ["true", "false", "none", "null", "yes", "no", "0", "1"].iter().any(|it| value.eq_ignore_ascii_case(it));
    let is_reference = ["$", "/", "./", "../", "~/", "{", "=", "[masked"].iter().any(|start| value.starts_with(start));
    !value.is_empty() && !is_switch && !is_reference
}

/// Whether an assignment is like `connect(password=config.password)`, with a lowercase name and no quotes.
fn is_expression(text: &str, name: Range<usize>, value: Range<usize>) -> bool {
    let is_bare = value.start == name.end && text[name].contains(char::is_lowercase);
    is_bare && (text[value.end..].starts_with(['(', ')']) || text[value].ends_with([',', '[']))
}

/// The value that starts at `start`. It never includes text that a shell would run.
fn word_at(
    text: &str,
    start: usize,
    quotes: &mut QuoteCounter,
    names_a_program: &mut impl FnMut(&str) -> bool,
) -> Range<usize> {
    let bare = |start: usize| {
        let rest = &text[start..];
        let ends_word = |character: char| character.is_ascii_whitespace() || "'\"`;&|<>()\\".contains(character);
        let word = &rest[..rest.find(ends_word).unwrap_or(rest.len())];
        start..start + word.trim_end_matches('$').len()
    };
    let quote = match text.as_bytes()[start..] {
        [b'\\', b'"' | b'\'', ..] => return bare(start + 2),
        [quote @ (b'"' | b'\''), ..] => quote,
        _ => return bare(start),
    };
    let opens = quotes.opens(text.as_bytes(), start);
    let inner = start + 1;
    let length = text.as_bytes()[inner..].iter().take(MAX_QUOTED).position(|byte| *byte == quote);
    let is_data = |value: &&str| !value.contains(['\n', '`']) && !value.contains("$(");
    match length.map(|length| &text[inner..inner + length]).filter(is_data) {
        Some(value) if opens && !names_a_program(value) => inner..inner + value.len(),
        _ => bare(inner),
    }
}

/// Counts the quotes of a text from left to right.
#[derive(Default)]
struct QuoteCounter {
    counted: usize,
    inside_single: bool,
    inside_double: bool,
}

impl QuoteCounter {
    /// Whether the quote at `at` follows an even number of quotes of its kind.
    fn opens(&mut self, text: &[u8], at: usize) -> bool {
        for byte in &text[self.counted..at] {
            self.inside_single ^= *byte == b'\'';
            self.inside_double ^= *byte == b'"';
        }
        self.counted = at;
        !if text[at] == b'"' { self.inside_double } else { self.inside_single }
    }
}
