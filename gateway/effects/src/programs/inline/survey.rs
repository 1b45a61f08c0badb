//! What inline code does with its strings, judged by the calls around them.

use std::borrow::Cow;

use super::calls::{Call, Use};
use super::tokens::Token::{self, Mark, Name};
use super::tokens::tokens;
use crate::secrets;
use crate::shell::escapes::{Style, unescape};
use crate::text::{self, PLAIN, Text};

/// Linux's limit on a path.
const LONGEST_PATH: usize = 4096;

/// What a piece of code does, as a whole.
#[derive(Default)]
pub struct Survey<'a> {
    pub strings: Vec<(Use, Cow<'a, str>)>,
    pub commands: Vec<Vec<Text>>,
    pub writes: bool,
    pub reads: bool,
    pub walks: bool,
    pub evaluates: bool,
    pub decodes: bool,
    /// It has a bare `exec` or `eval`, which is not a method such as `model.eval()`.
    pub runs_text: bool,
    pub downloads: bool,
}

impl<'a> Survey<'a> {
    pub fn of(code: &'a str, language: &str) -> Self {
        let tokens = tokens(code, if matches!(language, "node" | "bun" | "deno") { "//" } else { "#" });
        let is_python = language == "python";
        let mut survey = Self::default();
        let mut calls: Vec<Call> = Vec::new();
        for (at, token) in tokens.iter().enumerate() {
            match *token {
                Mark(b'(' | b'[' | b'{') => {
                    calls.push(Call::after(if *token == Mark(b'(') { &tokens[..at] } else { &[] }))
                }
                Mark(b')' | b']' | b'}') => drop(calls.pop()),
                Mark(b',') => calls.last_mut().into_iter().for_each(|call| call.argument += 1),
                // Perl and Ruby call without parentheses.
                Name(name) if is_python && tokens.get(at + 1) != Some(&Mark(b'(')) => {
                    survey.writes |=
                        matches!(name, "O_WRONLY" | "O_RDWR" | "O_CREAT" | "inplace" | "unlink" | "rmtree");
                }
                Name(_) => survey.note(&Call::after(&tokens[..=at]), &tokens, is_python),
                Token::Backticks(script) if matches!(language, "perl" | "ruby" | "php") => {
                    survey.strings.push((Use::Script, script.into()))
                }
                Token::String(string) | Token::Backticks(string) => {
                    survey.string(string, at, &calls, &tokens, is_python)
                }
                Mark(_) => {}
            }
        }
        survey
    }

    fn note(&mut self, call: &Call, tokens: &[Token], is_python: bool) {
        self.reads |= call.reads();
        self.walks |= call.walks();
        self.decodes |= call.decodes_base64();
        self.evaluates |= matches!(call.name, "exec" | "eval");
        self.runs_text |=
            call.owner.is_empty() && matches!(call.name, "exec" | "eval") && !call.starts_programs(is_python);
        self.downloads |= call.downloads();
        self.writes |= call.writes() || call.opens() && call.opens_to_write(tokens);
        if call.starts_programs(is_python) {
            let rest = tokens.get(call.opened + 1..).unwrap_or_default();
            let is_list = matches!(
                rest,
                [Mark(b'['), Token::String(_), ..] | [Token::String(_), Mark(b','), Mark(b'[') | Token::String(_), ..]
            );
            self.writes |= !is_list && matches!(rest, [Name(_), ..]);
            let words =
                rest.iter().take_while(|token| !matches!(token, Mark(b']' | b')' | b'(' | b'{'))).filter_map(|token| {
                    match token {
                        Token::String(word) => Some(Text::new(*word)),
                        Name(_) => Some(Text::new(PLAIN)),
                        _ => None,
                    }
                });
            self.commands.extend(is_list.then(|| words.skip(usize::from(call.repeats_program())).collect()));
        }
    }

    fn string(&mut self, string: &'a str, at: usize, calls: &[Call], tokens: &[Token], is_python: bool) {
        let (before, after) = (&tokens[..at], &tokens[at + 1..]);
        let wrappers = calls.iter().rev().take(4).take_while(|call| call.is_transparent()).count();
        let outer = calls.len().checked_sub(wrappers + 1).map(|index| &calls[index]);
        let start = calls.get(calls.len() - wrappers).map_or(at, |wrapper| wrapper.opened);
        let used = match (before, after) {
            (_, [Name("in") | Mark(b'='), ..]) | ([.., Mark(b'=' | b'!'), Mark(b'=')], _) => Use::Data,
            (_, [Mark(b')'), Mark(b'.'), Name("read_text" | "read_bytes" | "exists" | "iterdir"), ..]) => Use::Read,
            ([.., Name(_)], _) => Call::after(before).use_of_string(tokens, is_python),
            _ if is_assigned_as_data(&tokens[..start]) => Use::Data,
            _ if calls.iter().rev().take(2).any(|call| call.starts_programs(is_python))
                && outer.is_some_and(|call| call.name.is_empty()) =>
            {
                Use::Data
            }
            _ => outer.map_or(Use::Open, |call| call.use_of_string(tokens, is_python)),
        };
        match used {
            Use::Data => {}
            _ if calls.last().is_some_and(Call::decodes_base64) => self.decoded(used, string),
            Use::Script => self.strings.push((used, continued(string, after.first().unwrap_or(&Mark(b')'))))),
            Use::Code => self.strings.push((used, unescape(string, Style::C).into())),
            // A lone slash or dot is a separator, unless a variable is given it.
            Use::Open if string.trim_matches(['/', '.']).is_empty() && !matches!(before, [.., Mark(b'=')]) => {}
            Use::Open if !string.contains(['/', '.']) || string.contains(' ') && !string.starts_with(['/', '.']) => {}
            _ if outer.is_some_and(|call| call.opens() && call.argument > 0) && !string.contains(['/', '.']) => {}
            _ if matches!(after, [Mark(b'+'), ..]) && is_path(string) => {
                self.strings.push((used, continued(string, &after[0])))
            }
            _ => self.strings.extend(is_path(string).then(|| (used, string.into()))),
        }
    }

    /// Takes in a base64 literal, which may be a path, code, or JSON with paths among its fields.
    pub fn decoded(&mut self, used: Use, base64: &str) {
        let Some(text) = secrets::decode_base64(base64.as_bytes()).and_then(|bytes| String::from_utf8(bytes).ok())
        else {
            return;
        };
        let text = text::without_markers(&text).into_owned();
        if let Ok(serde_json::Value::Object(fields)) = serde_json::from_str(&text) {
            let paths = fields.iter().filter(|(key, _)| names_a_path(key)).filter_map(|(_, value)| value.as_str());
            self.strings.extend(
                paths
                    .filter(|path| is_path(path))
                    .map(|path| (Use::Open, text::without_markers(path).into_owned().into())),
            );
        } else if matches!(used, Use::Script | Use::Code) || is_path(&text) {
            self.strings.push((used, text.into()));
        }
    }
}

/// `string`, with a mark for whatever `next` goes on to add to it.
pub fn continued<'a>(string: &'a str, next: &Token) -> Cow<'a, str> {
    match next {
        Mark(b'+' | b'$') | Name(_) => format!("{string}{PLAIN}").into(),
        _ => string.into(),
    }
}

fn is_path(text: &str) -> bool {
    !text.is_empty()
        && text.len() <= LONGEST_PATH
        && !text.contains(['\n', '\0'])
        && !text.contains("\\n")
        && !text.contains("://")
}

fn names_a_path(name: &str) -> bool {
    ["path", "file", "dir", "target", "dest", "src", "source"].iter().any(|word| name.contains(word))
}

/// Whether `before` ends in `content = ` or the like, perhaps with the name of a call after it.
fn is_assigned_as_data(before: &[Token]) -> bool {
    let call = before.iter().rev().take(4).take_while(|token| matches!(token, Name(_) | Mark(b'.'))).count();
    let [.., Name(name), Mark(b'=')] = &before[..before.len() - call] else { return false };
    let is_data = |word: &str| {
        matches!(word, "content" | "text" | "old" | "new" | "pattern" | "pat" | "excluded" | "message" | "line")
    };
    name.split('_').any(is_data) && !names_a_path(name)
}
