//! `$name` and `${…}`.

use super::expand::{Context, Fields};
use super::state::{PARAMETERS, Value};
use crate::Error;
use crate::analysis::{Analysis, Done, STEP};
use crate::syntax::lexical;
use crate::text::{ELSEWHERE, GUESS, PLAIN, Text, UNKNOWN};

/// What a parameter holds.
struct Held {
    /// `None` when it is not even known whether it is set.
    words: Option<Vec<Text>>,
    /// Each word is a field of its own, as in `"$@"`.
    separate: bool,
}

impl Analysis<'_> {
    /// Expands what follows a `$` without braces, and gives the length that it took.
    pub(super) fn bare_parameter(&mut self, rest: &str, context: Context, fields: &mut Fields) -> Result<usize, Error> {
        let length = match rest.bytes().next() {
            Some(b'0'..=b'9' | b'@' | b'*' | b'#' | b'?' | b'!' | b'-') => 1,
            // bash drops the dollar of `$"…"`.
            Some(b'"') if !context.is_quoted() => return Ok(0),
            _ => lexical::name_length(rest),
        };
        if length == 0 {
            self.value(&Text::new("$"), Context::Quoted, fields)?;
        } else if rest[length..].starts_with("\\\n") && lexical::name_length(&rest[length + 2..]) > 0 {
            self.value(&Text::wild(), context, fields)?;
        } else {
            let held = self.held(&rest[..length], None)?;
            self.push_held(held, context, fields)?;
        }
        Ok(length)
    }

    /// Expands `${inside}`.
    pub(super) fn parameter(&mut self, inside: &str, context: Context, fields: &mut Fields) -> Done {
        let inside = &inside.replace("\\\n", "");
        if inside.starts_with([' ', '\t', '\n', '|']) {
            self.hide_unexplained("newer shells run `${ …; }` as a command");
        }
        let (mark, rest) = inside.split_at(usize::from(inside.len() > 1 && inside.starts_with(['#', '!'])));
        let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
        let special = usize::from(rest.starts_with(['@', '*', '#', '?', '!', '-', '$']));
        let (name, rest) = rest.split_at(lexical::name_length(rest).max(digits).max(special));
        let (subscript, operation) = match rest.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            Some((subscript, operation)) => (Some(self.subscript(subscript)?), operation),
            None => (None, rest),
        };
        let mut held = self.held(name, subscript.as_ref())?;
        if mark == "#" {
            held = Held { words: Some(vec![Text::new(PLAIN)]), separate: false };
        } else if mark == "!" {
            self.evaluate(name)?;
            held.words = Some(vec![Text { spread: held.separate, ..Text::wild() }]);
        }
        let conditional = operation.strip_prefix(':').unwrap_or(operation);
        match conditional.as_bytes() {
            [] => self.push_held(held, context, fields),
            [operator @ (b'-' | b'=' | b'+' | b'?'), ..] => {
                let counts_empty = conditional.len() < operation.len();
                let is_set = held.words.as_deref().and_then(|words| is_set(words, counts_empty));
                let operand = &conditional[1..];
                let inner = if context.is_quoted() { Context::Quoted } else { Context::Operand };
                match (operator, is_set) {
                    (b'-', Some(false)) | (b'+', Some(true)) => self.pieces(operand, inner, fields),
                    _ => {
                        let other = self.joined(operand, inner)?;
                        let result = self.choose(*operator, name, held, is_set, other)?;
                        self.push_held(result, context, fields)
                    }
                }
            }
            _ => {
                let result = self.transform(held, operation)?;
                self.push_held(result, context, fields)
            }
        }
    }

    fn subscript(&mut self, subscript: &str) -> Result<Text, Error> {
        if matches!(subscript, "@" | "*") { Ok(Text::new(subscript)) } else { self.arithmetic(subscript) }
    }

    fn held(&mut self, name: &str, subscript: Option<&Text>) -> Result<Held, Error> {
        let (key, index) = match name.parse::<usize>() {
            Ok(position @ 1..) => (PARAMETERS, Some(position - 1)),
            _ if matches!(name, "@" | "*") => (PARAMETERS, None),
            _ => (name, subscript.map_or(Some(0), |subscript| subscript.text.parse().ok())),
        };
        let selector = subscript.map_or(name, |subscript| &subscript.text);
        let words = self.variable(key).map(|words| match index {
            None if matches!(selector, "@" | "*") => words.into_owned(),
            None => vec![Text::wild()],
            // Behind a word that may be many, any position may hold any of them.
            Some(index) => match words.iter().take(index.saturating_add(1)).position(|word| word.spread || word.glob) {
                Some(last) if last + 1 == words.len() || last == index => vec![words[last].clone()],
                Some(_) => vec![Text::wild()],
                None => words.get(index).cloned().into_iter().collect(),
            },
        });
        let words: Option<Vec<_>> = words.map(|words| match index {
            Some(_) => words.into_iter().map(|word| Text { spread: false, ..word }).collect(),
            None => words,
        });
        let copied: usize = words.iter().flatten().map(|word| STEP + word.text.len()).sum();
        self.spend(copied + self.shell.state.texts(key).take(index.unwrap_or(0)).count())?;
        Ok(Held { words, separate: selector == "@" })
    }

    fn push_held(&mut self, held: Held, context: Context, fields: &mut Fields) -> Done {
        let words = held.words.unwrap_or_else(|| vec![Text { spread: held.separate, ..Text::ambient() }]);
        if !held.separate && words.len() > 1 {
            let separator = self.field_separators().map(|all| all.chars().take(1).collect::<String>());
            let joined = separator.map_or_else(Text::wild, |separator| Text::join(&words, &separator));
            return self.value(&joined, context, fields);
        }
        words.iter().enumerate().try_for_each(|(index, word)| {
            if index > 0 {
                fields.next_word();
            }
            self.value(word, context, fields)
        })
    }

    /// The result of `-`, `=`, `+` or `?`, whose operand came to `other`.
    fn choose(
        &mut self,
        operator: u8,
        name: &str,
        held: Held,
        is_set: Option<bool>,
        other: Text,
    ) -> Result<Held, Error> {
        let result = match (operator, is_set) {
            // It is not empty, or the shell stops.
            (b'?', None) if held.words.is_none() => Text::new(UNKNOWN),
            (b'?', _) | (b'-' | b'=', Some(true)) | (b'+', Some(false)) => return Ok(held),
            (_, Some(_)) => other,
            (_, None) => {
                let mut guess = Text { sources: vec![ELSEWHERE], ..Text::new(GUESS) };
                guess.push(&other);
                let own = Text::join(held.words.as_deref().unwrap_or_default(), " ");
                // The guess is all that a script made of it would be checked for.
                guess.wild |= held.words.is_some() && !own.text.starts_with(GUESS) || own.wild || operator == b'+';
                guess.wild |= other.text.contains(['#', '\'', '"', '\\', '<']);
                guess.add_sources(&own.sources);
                guess
            }
        };
        if operator == b'=' {
            let before = self.shell.state.get(name).to_vec();
            self.assign(name, result.clone())?;
            // The expansion may itself stand in an operand that is skipped.
            if before != [Value::Ambient] {
                self.shell.state.allow(name, &before);
            }
        }
        Ok(Held { words: Some(vec![result]), separate: false })
    }

    /// Trims, replaces, slices or recases a value.
    fn transform(&mut self, held: Held, operation: &str) -> Result<Held, Error> {
        if operation.starts_with("@P") {
            self.hide_unexplained("bash runs the substitutions in `${name@P}`");
        }
        let operators = ["##", "%%", "//", "/#", "/%", "^^", ",,", "#", "%", "/", "^", ",", ":"];
        let operator = operators.into_iter().find(|operator| operation.starts_with(operator)).unwrap_or_default();
        let operand = &operation[operator.len()..];
        let expanded = if operator == ":" { self.arithmetic(operand)? } else { self.single(operand)? };
        let is_simple = !operand.contains(['\'', '"', '\\', '?', '[', '(', '&', '~']) && expanded.literal().is_some();
        let words = held.words.unwrap_or_else(|| vec![Text { spread: held.separate, ..Text::ambient() }]);
        if held.separate && operator == ":" {
            return Ok(Held { words: Some(vec![Text { spread: true, ..Text::wild() }]), separate: true });
        }
        self.spend(
            words.iter().map(|word| word.text.len() * (1 + expanded.text.len() * usize::from(operator == "//"))).sum(),
        )?;
        let transform = |word: &Text| {
            let exact = word.literal().filter(|_| is_simple && !word.glob);
            match exact.and_then(|value| apply(value, operator, &expanded.text)) {
                Some(result) => word.derive(result),
                None => approximate(word, operator, &expanded),
            }
        };
        Ok(Held { words: Some(words.iter().map(transform).collect()), ..held })
    }
}

fn is_set(words: &[Text], counts_empty: bool) -> Option<bool> {
    match words {
        [] => Some(false),
        [word] if word.text.is_empty() => Some(!counts_empty),
        [word] if word.text.contains(GUESS) || word.text.chars().all(|character| character == UNKNOWN) => None,
        _ => Some(true),
    }
}

/// Applies an operator whose pattern is literal, or has one star at the end where it matters.
fn apply(value: &str, operator: &str, pattern: &str) -> Option<String> {
    let starred = match operator {
        "#" | "##" => pattern.strip_prefix('*'),
        "%" | "%%" => pattern.strip_suffix('*'),
        _ => None,
    };
    let pattern = Some(starred.unwrap_or(pattern)).filter(|pattern| !pattern.contains('*'))?;
    let (from, to) = pattern.split_once('/').unwrap_or((pattern, ""));
    let kept = match (operator, starred.is_some()) {
        ("#" | "##", false) => value.strip_prefix(pattern),
        ("%" | "%%", false) => value.strip_suffix(pattern),
        ("#", true) => value.split_once(pattern).map(|(_, after)| after),
        ("##", true) => value.rsplit_once(pattern).map(|(_, after)| after),
        ("%", true) => value.rsplit_once(pattern).map(|(before, _)| before),
        ("%%", true) => value.split_once(pattern).map(|(before, _)| before),
        ("/", _) if !from.is_empty() => return Some(value.replacen(from, to, 1)),
        ("//", _) if !from.is_empty() => return Some(value.replace(from, to)),
        (",,", _) if pattern.is_empty() => return Some(value.to_lowercase()),
        ("^^", _) if pattern.is_empty() => return Some(value.to_uppercase()),
        _ => return None,
    };
    Some(kept.unwrap_or(value).into())
}

/// Trimming adds nothing of the command's own making, and trimming an extension keeps the folder.
fn approximate(word: &Text, operator: &str, pattern: &Text) -> Text {
    let trims = matches!(operator, "#" | "##" | "%" | "%%");
    let folder = match word.text.rsplit_once('/') {
        Some((folder, _)) if operator == "%" && pattern.text.starts_with('.') => format!("{GUESS}{folder}/"),
        _ => String::new(),
    };
    let wild = word.wild || !trims || word.literal().is_some() && !word.glob;
    Text { text: format!("{folder}{UNKNOWN}"), wild, spread: word.spread, ..Text::ambient() }
}
