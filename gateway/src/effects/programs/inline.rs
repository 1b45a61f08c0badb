//! Inline code, as in `python3 -c`. It reads the paths that it names, and writes them if it can write at all.

use std::borrow::Cow;

use super::Invocation;
use super::calls::{Call, Use};
use super::table::{self, Role, Trait};
use super::tokens::Token::{self, Mark, Name};
use super::tokens::tokens;
use crate::effects::analysis::{Analysis, Done, STEP};
use crate::effects::shell::escapes::{Style, unescape};
use crate::effects::shell::unless_unparsable;
use crate::effects::text::{self, PLAIN, Selection, Text};
use crate::effects::{Access, secrets};

/// Linux's limit on a path.
const LONGEST_PATH: usize = 4096;

/// What a piece of code does, as a whole.
#[derive(Default)]
struct Survey<'a> {
    strings: Vec<(Use, Cow<'a, str>)>,
    commands: Vec<Vec<Text>>,
    writes: bool,
    reads: bool,
    walks: bool,
    evaluates: bool,
    decodes: bool,
}

impl Analysis<'_> {
    pub(super) fn interpreter(&mut self, call: &Invocation) -> Done {
        if let Some(module) = call.values_of(Role::Module).next() {
            return self.module(module, &call.operands);
        }
        let inline: Vec<_> = call.values_of(Role::Code).cloned().collect();
        let (code, arguments) = match call.operands.split_first() {
            _ if !inline.is_empty() => (Some(Text::join(&inline, "\n")), call.operands.as_slice()),
            _ if call.name == "php" && call.trailing == Some(0) => (self.shell.input.take(), &[][..]),
            Some((file, rest)) if file.text == "-" => (self.shell.input.take(), rest),
            Some((file, rest)) => (self.streamed_script(file), rest),
            None => (self.shell.input.take(), &[][..]),
        };
        let Some(code) = code else { return Ok(()) };
        self.refuse_download(&code);
        self.inline(&code.text, call.name, arguments)
    }

    /// `python -m pip` is pip.
    fn module(&mut self, module: &Text, arguments: &[Text]) -> Done {
        let name = module.derive(module.text.trim_end_matches(".__main__"));
        let program = table::look_up(&name.text);
        if name.literal().is_some() && (program.names.is_empty() || program.is(Trait::Module)) {
            return self.touch_operands(&Invocation::parse(&name.text, program, arguments));
        }
        self.start(&[&[name], arguments].concat())
    }

    /// awk names files after `>` and `<`, and commands next to `|` and in `system`.
    pub(super) fn awk(&mut self, call: &Invocation) -> Done {
        let operand = call.roles().filter(|(role, _)| *role == Role::Code).map(|(_, code)| code);
        for code in call.values_of(Role::Code).chain(operand).filter(|code| code.text.contains('"')) {
            let mut prints = false;
            let tokens = [&[Mark(b';'); 2], tokens(&code.text, "#").as_slice(), &[Mark(b';'); 2]].concat();
            for window in tokens.windows(5) {
                match window {
                    [_, _, Name("print" | "printf"), ..] => prints = true,
                    [_, _, Mark(b';' | b'}'), ..] => prints = false,
                    [_, Mark(b'>'), Token::String(path), ..] if prints => {
                        self.touch(&Text::new(*path), Access::Write)?
                    }
                    [_, Mark(b'<'), Token::String(path), ..] => self.touch(&Text::new(*path), Access::Read)?,
                    [Name("system"), Mark(b'('), Token::String(script), next, _] => {
                        self.script_of_code(&continued(script, next))?
                    }
                    [_, _, Token::String(script), Mark(b'|'), Name("getline")] => self.script_of_code(script)?,
                    [_, Mark(b'|'), Token::String(script), ..] if prints => {
                        let input = self.any_input();
                        let outer = self.shell.input.replace(input);
                        self.script_of_code(script)?;
                        self.shell.input = outer;
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }

    /// Unknown code for an interpreter is like a script file, unless it is a download.
    fn refuse_download(&mut self, code: &Text) {
        let downloads = |index: &u32| table::look_up(&self.effects.runs[*index as usize].program).is(Trait::Downloads);
        if code.wild && code.runs().iter().any(downloads) {
            self.hide("an interpreter runs a download", code);
        }
    }

    fn script_of_code(&mut self, script: &str) -> Done {
        let script = Text::new(unescape(script, Style::C));
        unless_unparsable(self.capture(|this| this.start_script(&script)).map(drop))
    }

    fn inline(&mut self, code: &str, language: &str, arguments: &[Text]) -> Done {
        self.spend(code.len())?;
        let mut survey = Survey::of(code, language);
        if let Some(input) = self.shell.input.clone() {
            if survey.evaluates {
                self.refuse_download(&input);
            }
            survey.decoded(Use::Open, input.literal().filter(|_| survey.decodes).unwrap_or_default().trim());
        }
        let everything = Selection::default();
        let walked = (survey.walks && survey.reads).then_some(&everything);
        for argument in arguments.iter().filter(|_| survey.writes && code.to_lowercase().contains("argv")) {
            self.touch(argument, Access::Write)?;
        }
        if survey.writes && survey.strings.iter().all(|(used, _)| *used == Use::Read) {
            self.write_into(&Text::new("."))?;
        }
        for (used, string) in &survey.strings {
            self.spend(STEP)?;
            let path = match string.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/')) {
                Some(rest) => Text::new(format!("{}{rest}", self.site.home)),
                None => Text {
                    glob: survey.walks && string.contains('*'),
                    ..Text::new(string.trim_start_matches(['<', '>', '+', ' ']))
                },
            };
            match used {
                Use::Data => {}
                Use::Script => self.script_of_code(string)?,
                Use::Code => self.nested(|this| this.inline(string, language, arguments))?,
                Use::DeleteTree => self.touch_below(&path, Access::Delete, Some(&everything))?,
                Use::Write => self.touch(&path, Access::Write)?,
                Use::Read | Use::Open => self.touch_below(&path, Access::Read, walked.filter(|_| !path.glob))?,
            }
            if *used == Use::Open && survey.writes {
                self.touch(&path, Access::Write)?;
            }
        }
        survey.commands.iter().try_for_each(|words| self.capture(|this| this.run(words)).map(drop))
    }
}

impl<'a> Survey<'a> {
    fn of(code: &'a str, language: &str) -> Self {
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
            self.commands.extend(is_list.then(|| words.collect()));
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
    fn decoded(&mut self, used: Use, base64: &str) {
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
fn continued<'a>(string: &'a str, next: &Token) -> Cow<'a, str> {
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
