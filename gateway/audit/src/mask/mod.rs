//! Keeps credentials out of one record, without hiding what a command does.

mod positions;

use std::{borrow::Cow, ops::Range};

use sandgate_effects::secrets::{self, Finding};
use sandgate_model::Effects;

/// A part of a known credential is masked in other texts from this length on. Shorter parts are too common.
const PIECE: usize = 12;

/// A shorter credential is masked in other texts only as a whole word, and from this length on.
const SHORTEST_WORD: usize = 4;

/// A word of base64 from this length on is taken to be a line of a key.
const KEY_LINE: usize = 32;

#[derive(Default)]
pub struct Masker<'a> {
    effects: Option<&'a Effects>,
    /// The names of the programs that run. They are collected when the first credential is found.
    programs: Option<foldhash::HashSet<&'a str>>,
    /// The parts of the operation's credentials. Paths and messages repeat them without the words around them.
    pieces: foldhash::HashSet<[u8; PIECE]>,
    short_credentials: foldhash::HashSet<String>,
    masked: bool,
}

impl<'a> Masker<'a> {
    pub fn new(effects: Option<&'a Effects>) -> Self {
        Self { effects, ..Self::default() }
    }

    pub fn has_masked(&self) -> bool {
        self.masked
    }

    /// Masks a command's text. The analysis has already searched it for the issuers' formats.
    pub fn command<'t>(&mut self, text: &'t str) -> Cow<'t, str> {
        let may_hold_formats = self.effects.is_none_or(|effects| !effects.secrets.is_empty());
        let findings = self.find(text, may_hold_formats);
        self.remember_and_replace(text, findings)
    }

    /// Masks any other text of the operation.
    pub fn source<'t>(&mut self, text: &'t str) -> Cow<'t, str> {
        let findings = self.find(text, true);
        self.remember_and_replace(text, findings)
    }

    /// Masks the value of an environment variable.
    pub fn variable<'t>(&mut self, name: &str, value: &'t str) -> Cow<'t, str> {
        let is_command = value.contains(char::is_whitespace) && self.names_a_program(value);
        if !positions::is_secret_variable(name, value) || is_command {
            return self.source(value);
        }
        self.remember_and_replace(value, vec![Finding { kind: "password", range: 0..value.len() }])
    }

    /// Masks a name, such as a subject or a session, which can only hold a credential by its format.
    pub fn name<'t>(&mut self, text: &'t str) -> Cow<'t, str> {
        self.replace(text, secrets::find(text.as_bytes()))
    }

    /// Masks a program's name. A short password must not hide a program of the same name.
    pub fn program<'t>(&mut self, text: &'t str) -> Cow<'t, str> {
        let text = self.name(text);
        hide(self.pieces_in(&text), text)
    }

    /// Masks a path or another text that was worked out from the operation.
    pub fn derived<'t>(&mut self, text: &'t str) -> Cow<'t, str> {
        let text = self.name(text);
        self.without_known(text)
    }

    /// Masks a text that may quote the operation, or anything else.
    pub fn message<'t>(&mut self, text: &'t str) -> Cow<'t, str> {
        let findings = self.find(text, true);
        let text = self.replace(text, findings);
        self.without_known(text)
    }

    /// The credentials in `text`, in order of their starts.
    fn find(&mut self, text: &str, search_formats: bool) -> Vec<Finding> {
        let mut findings = if search_formats { secrets::find(text.as_bytes()) } else { Vec::new() };
        for finding in &mut findings {
            finding.range.end = finding.range.start + self.length_before_commands(text, finding.range.clone());
        }
        findings.retain(|finding| !finding.range.is_empty());
        findings.extend(positions::find(text, |value| self.names_a_program(value)));
        findings.sort_by_key(|finding| finding.range.start);
        findings
    }

    /// A private key or wrapped base64 spans lines, and the commands that follow can look like more of it. The mask ends
    /// at the first word that is a program, or that is short and shares its line with other words.
    fn length_before_commands(&mut self, text: &str, range: Range<usize>) -> usize {
        let found = &text[range.clone()];
        if !found.contains(char::is_whitespace) {
            return found.len();
        }
        let mut length = 0;
        let mut is_in_body = false;
        let mut offset = 0;
        for part in found.split_inclusive(char::is_whitespace) {
            let word = part.trim_end();
            let start = offset;
            offset += part.len();
            if word.is_empty() {
                continue;
            }
            let rest = text[range.start + start + word.len()..].trim_start_matches([' ', '\t']);
            let ends_line = rest.is_empty() || rest.starts_with(['\n', '\r', '\'', '"']) || rest.starts_with("-----");
            if self.is_program(word) || (is_in_body && word.len() < KEY_LINE && !ends_line) {
                break;
            }
            is_in_body |= word.len() >= KEY_LINE;
            length = start + word.len();
        }
        length
    }

    fn names_a_program(&mut self, text: &str) -> bool {
        text.split(|character: char| character.is_whitespace() || ";&|()`<>'\"".contains(character))
            .any(|word| self.is_program(word))
    }

    fn is_program(&mut self, word: &str) -> bool {
        let runs = self.effects.into_iter().flat_map(|effects| &effects.runs);
        let programs = self.programs.get_or_insert_with(|| runs.map(|run| run.program.as_str()).collect());
        word.rsplit('/').next().is_some_and(|name| !name.is_empty() && programs.contains(name))
    }

    fn remember_and_replace<'t>(&mut self, text: &'t str, findings: Vec<Finding>) -> Cow<'t, str> {
        for credential in findings.iter().map(|finding| &text[finding.range.clone()]) {
            self.pieces.extend(credential.as_bytes().array_windows::<PIECE>());
            if (SHORTEST_WORD..PIECE).contains(&credential.len()) {
                self.short_credentials.insert(credential.into());
            }
        }
        self.replace(text, findings)
    }

    fn replace<'t>(&mut self, text: &'t str, findings: Vec<Finding>) -> Cow<'t, str> {
        if findings.is_empty() {
            return text.into();
        }
        self.masked = true;
        let mut kept = String::with_capacity(text.len());
        let mut copied = 0;
        for Finding { kind, range } in findings {
            if range.start >= copied {
                kept.extend([&text[copied..range.start], "[masked ", kind, "]"]);
            }
            copied = copied.max(range.end);
        }
        (kept + &text[copied..]).into()
    }

    fn without_known<'t>(&self, text: Cow<'t, str>) -> Cow<'t, str> {
        let text = hide(self.pieces_in(&text), text);
        hide(self.short_credentials_in(&text), text)
    }

    fn pieces_in(&self, text: &str) -> Vec<Range<usize>> {
        if self.pieces.is_empty() {
            return Vec::new();
        }
        let known = text.as_bytes().array_windows().enumerate().filter(|(_, window)| self.pieces.contains(*window));
        known.map(|(start, _)| text.floor_char_boundary(start)..text.ceil_char_boundary(start + PIECE)).collect()
    }

    fn short_credentials_in(&self, text: &str) -> Vec<Range<usize>> {
        if self.short_credentials.is_empty() {
            return Vec::new();
        }
        let is_boundary = |at: usize| !text.as_bytes().get(at).is_some_and(u8::is_ascii_alphanumeric);
        // A password may follow a one-letter option directly, as in `-psecret`.
        let can_start = |at: usize| at == 0 || is_boundary(at - 1) || (at >= 2 && text.as_bytes()[at - 2] == b'-');
        let starts = (0..text.len()).filter(|start| can_start(*start));
        let ranges = starts.flat_map(|start| (SHORTEST_WORD..PIECE).map(move |length| start..start + length));
        let is_known =
            |range: &Range<usize>| text.get(range.clone()).is_some_and(|it| self.short_credentials.contains(it));
        ranges.filter(|range| is_boundary(range.end) && is_known(range)).collect()
    }
}

/// Replaces each run of overlapping `ranges` by one mask.
fn hide(ranges: Vec<Range<usize>>, text: Cow<'_, str>) -> Cow<'_, str> {
    if ranges.is_empty() {
        return text;
    }
    let mut kept = String::new();
    let mut copied = 0;
    for range in ranges {
        if range.start > copied || copied == 0 {
            kept.extend([&text[copied..range.start], "[masked]"]);
        }
        copied = copied.max(range.end);
    }
    (kept + &text[copied..]).into()
}
