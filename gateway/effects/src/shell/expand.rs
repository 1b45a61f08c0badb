//! Word expansion: quotes, tildes, substitutions and field splitting.

use std::mem;
use std::rc::Rc;

use super::UNFAITHFUL;
use super::escapes::{self, Style};
use crate::Error;
use crate::analysis::{Analysis, Done, STEP};
use crate::syntax::lexical;
use crate::text::{self, GUESS, Origin, PLAIN, Text, UNKNOWN};

/// The fields that one word expands to.
#[derive(Default)]
pub(super) struct Fields {
    done: Vec<Text>,
    current: Text,
    /// The current field exists even if it is empty, because something in it was quoted.
    started: bool,
    /// Unset in assignments and the like, where a word stays one field.
    splits: bool,
}

impl Fields {
    fn end(&mut self) {
        let field = mem::take(&mut self.current);
        if mem::take(&mut self.started) || !field.text.is_empty() {
            self.done.push(field);
        }
    }

    /// Starts the next of the words of `"$@"`.
    pub(super) fn next_word(&mut self) {
        if self.splits { self.end() } else { self.current.push_str(" ") }
    }
}

/// Where a piece of a word stands.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Context {
    Unquoted,
    /// After the operator of an unquoted `${…}`, where blanks split.
    Operand,
    Quoted,
    HereDocument,
}

impl Context {
    pub(super) fn is_quoted(self) -> bool {
        matches!(self, Self::Quoted | Self::HereDocument)
    }
}

impl Analysis<'_> {
    /// Adds the fields that the argument `word` expands to.
    pub(super) fn fields(&mut self, word: &str, into: &mut Vec<Text>) -> Done {
        if is_verbatim(word) {
            into.push(Text { glob: text::has_glob(word), ..Text::new(word) });
            return self.spend(STEP + word.len());
        }
        let mut fields = Fields { done: mem::take(into), splits: true, ..Fields::default() };
        let mut expand = |this: &mut Self, word: &str| {
            this.pieces(word, Context::Unquoted, &mut fields)?;
            fields.end();
            Ok(())
        };
        match word.contains('{') && (word.contains(',') || word.contains("..")) {
            true => self.expand_braces(word)?.iter().try_for_each(|word| expand(self, word))?,
            false => expand(self, word)?,
        }
        *into = fields.done;
        Ok(())
    }

    /// Expands a word that is neither split nor matched against files.
    pub(super) fn single(&mut self, word: &str) -> Result<Text, Error> {
        self.joined(word, Context::Unquoted)
    }

    pub(super) fn here_document(&mut self, body: &str) -> Result<Text, Error> {
        self.joined(body, Context::HereDocument)
    }

    /// dash leaves a redirect's braces and globs alone, and the dollar of `$'…'`. bash does not.
    pub(super) fn redirect_targets(&mut self, word: &str) -> Result<Vec<Text>, Error> {
        if is_verbatim(word) {
            let mut targets = Vec::new();
            return self.fields(word, &mut targets).map(|()| targets);
        }
        let mut target = self.single(word)?;
        target.glob |= text::has_glob(&target.text) && !word.ends_with(['\'', '"']);
        let mut targets = vec![target];
        if word.contains("..") && word.contains('{') {
            self.fields(word, &mut targets)?;
        }
        if !self.shell.is_bash && (word.contains("$'") || word.contains("$\"")) {
            targets.push(self.single(&word.replace("$'", "\\$'").replace("$\"", "\\$\""))?);
        }
        Ok(targets)
    }

    pub(super) fn joined(&mut self, text: &str, context: Context) -> Result<Text, Error> {
        let mut fields = Fields::default();
        self.pieces(text, context, &mut fields)?;
        Ok(Text { spread: false, ..fields.current })
    }

    pub(super) fn pieces(&mut self, word: &str, context: Context, fields: &mut Fields) -> Done {
        self.spend(STEP + word.len())?;
        let quoted = context.is_quoted();
        let mut at = if quoted { 0 } else { self.tilde(word, fields) };
        loop {
            let is_special = |byte: u8| match byte {
                b'\\' | b'$' | b'`' => true,
                b'"' => context != Context::HereDocument,
                b'\'' | b'(' => !quoted,
                _ => false,
            };
            let start = word[at..].bytes().position(is_special).map_or(word.len(), |length| at + length);
            self.literal(&word[at..start], context, fields)?;
            if start == word.len() {
                return Ok(());
            }
            let end = match word.as_bytes()[start] {
                b'(' => lexical::parentheses_end(word, start),
                _ => lexical::piece_end(word, start, quoted),
            };
            let Ok(end) = end else {
                self.hide_unexplained(UNFAITHFUL);
                return self.value(&Text::wild(), context, fields);
            };
            at = match &word[start..end] {
                "$" => end + self.bare_parameter(&word[end..], context, fields)?,
                piece => self.nested(|this| this.piece(piece, context, fields)).map(|()| end)?,
            };
        }
    }

    fn piece(&mut self, piece: &str, context: Context, fields: &mut Fields) -> Done {
        let inside = |skip: usize| &piece[skip..piece.len() - 1];
        match piece.as_bytes() {
            [b'\\', b'\n'] => {}
            [b'\\', b'"'] if context == Context::HereDocument => fields.current.push_str(piece),
            [b'\\', next, ..] if !context.is_quoted() || b"$`\"\\".contains(next) => {
                fields.current.push_str(&piece[1..])
            }
            [b'\\', ..] => fields.current.push_str(piece),
            [b'\'', ..] => {
                fields.started = true;
                fields.current.push_str(inside(1));
            }
            [b'$', b'\'', ..] => {
                self.shell.dash.saw_escaped_quote |= piece.contains("\\'");
                let text = escapes::unescape(inside(2), Style::C);
                fields.started = true;
                fields.current.wild |= !text::is_known(&text);
                fields.current.push_str(text.split('\0').next().unwrap_or_default());
            }
            [b'"', ..] => {
                // `"$@"` may be no word at all.
                fields.started |=
                    !(matches!(inside(1), "$@" | "${@}") || piece.starts_with("\"${") && piece.ends_with("[@]}\""));
                self.pieces(inside(1), Context::Quoted, fields)?;
            }
            [b'`', ..] => self.substitute(&unescape_backticks(inside(1), context), context, fields)?,
            [b'$', b'(', ..] if lexical::arithmetic_end(piece, 1) == Ok(Some(piece.len())) => {
                self.arithmetic(&piece[3..piece.len() - 2])?;
                fields.current.push(&Text::new(PLAIN));
            }
            [b'$', b'(', ..] => self.substitute(inside(2), context, fields)?,
            [b'$', b'[', ..] => {
                if !context.is_quoted() {
                    self.dash_old_arithmetic(inside(2));
                }
                self.arithmetic(inside(2))?;
                fields.current.push(&Text::new(PLAIN));
            }
            [b'$', b'{', ..] => self.parameter(inside(2), context, fields)?,
            [b'(', ..] => self.parenthesised(inside(1), fields)?,
            _ => fields.current.push(&Text::new(PLAIN)),
        }
        Ok(())
    }

    fn literal(&mut self, text: &str, context: Context, fields: &mut Fields) -> Done {
        if context == Context::Operand {
            return self.value(&Text::new(text), context, fields);
        }
        fields.current.push_str(text);
        if fields.splits && context == Context::Unquoted {
            fields.current.glob |= text::has_glob(text) || text.contains(']') && fields.current.text.contains('[');
        }
        Ok(())
    }

    /// Adds the result of an expansion.
    pub(super) fn value(&mut self, value: &Text, context: Context, fields: &mut Fields) -> Done {
        self.spend(value.text.len() + value.sources.len())?;
        if context.is_quoted() || !fields.splits {
            fields.started |= context.is_quoted();
            fields.current.push(value);
            return Ok(());
        }
        let Some(separators) = self.field_separators() else {
            fields.current.push(&Text { spread: true, ..Text::wild() });
            return Ok(());
        };
        for (index, part) in value.text.split(|character| separators.contains(character)).enumerate() {
            if index > 0 {
                fields.end();
            }
            self.spend(STEP + value.sources.len())?;
            let mut part = value.derive(part);
            part.glob = text::has_glob(&part.text);
            part.spread |= part.text.contains([UNKNOWN, GUESS]);
            fields.current.push(&part);
        }
        Ok(())
    }

    fn substitute(&mut self, script: &str, context: Context, fields: &mut Fields) -> Done {
        let mut output = self.capture(|this| this.script(script))?;
        // bash reads the file of `$(<file)`.
        if script.trim_start().starts_with('<') && output.text.is_empty() {
            output = Text::wild();
        }
        output.text.retain(|character| character != '\0');
        output.text.truncate(output.text.trim_end_matches('\n').len());
        self.value(&output, context, fields)
    }

    /// A process substitution, an extended glob or an array, as the character before the parenthesis says.
    fn parenthesised(&mut self, inside: &str, fields: &mut Fields) -> Done {
        let content = match fields.current.text.pop() {
            Some('<') => self.capture(|this| this.script(inside))?,
            Some('>') => {
                self.start_reader(inside)?;
                Text::wild()
            }
            mark => {
                let alternatives = self.single(inside)?;
                fields.current.push(&match mark {
                    Some('=') => Text { text: format!("={UNKNOWN}"), ..Text::wild() },
                    Some('@') if !inside.contains('|') => Text { glob: true, ..alternatives },
                    _ => Text { glob: true, ..Text::new("*") },
                });
                return Ok(());
            }
        };
        let sources = content.sources.clone();
        fields.current.push(&Text { sources, origin: Some(Rc::new(Origin::Pipe(content))), ..Text::new("/dev/fd/63") });
        Ok(())
    }

    /// Expands a leading `~`, also that of `name=~/x`, and gives the length that it took.
    fn tilde(&mut self, word: &str, fields: &mut Fields) -> usize {
        let name = lexical::name_length(word);
        let start = if name > 0 && word[name..].starts_with('=') { name + 1 } else { 0 };
        let Some(rest) = word[start..].strip_prefix('~') else { return 0 };
        let user = rest.split(['/', ':']).next().unwrap_or_default();
        let home = match user {
            "" => self.scalar("HOME"),
            "+" => self.scalar("PWD"),
            "-" => self.scalar("OLDPWD"),
            "root" => Text::new("/root"),
            _ if lexical::name_length(user) == user.len() => Text::new(format!("/home/{user}")),
            _ => return 0,
        };
        fields.current.push_str(&word[..start]);
        fields.current.push(&home);
        start + 1 + user.len()
    }
}

/// Whether `word` has nothing to expand and no quotes to remove.
fn is_verbatim(word: &str) -> bool {
    !word.bytes().any(|byte| matches!(byte, b'\'' | b'"' | b'\\' | b'$' | b'`' | b'(' | b'~' | b'{'))
}

fn unescape_backticks(script: &str, context: Context) -> String {
    let mut plain = String::with_capacity(script.len());
    let mut characters = script.chars().peekable();
    while let Some(character) = characters.next() {
        let is_escaped = |next: &char| matches!(next, '$' | '`' | '\\') || *next == '"' && context == Context::Quoted;
        plain.push(if character == '\\' { characters.next_if(is_escaped).unwrap_or(character) } else { character });
    }
    plain
}
