//! `$name` and `${…}`.

use super::expand::{self, Fields, Quoting};
use super::state::{Binding, PARAMETERS};
use super::{Shell, arithmetic, variables};
use crate::budget::STEP;
use crate::error::{Done, Error};
use crate::programs::Host;
use crate::syntax::lexical;
use crate::text::{ENVIRONMENT, GUESS, PLAIN, Text, UNKNOWN};

/// What a parameter holds.
struct ParameterValue {
    /// `None` when it is not even known whether it is set.
    words: Option<Vec<Text>>,
    /// Each word is a field of its own, as in `"$@"`.
    separate: bool,
}

/// Expands what follows a `$` without braces, and gives the length that it took.
pub fn bare_parameter(shell: &mut Shell, rest: &str, quoting: Quoting, fields: &mut Fields) -> Result<usize, Error> {
    let length = match rest.bytes().next() {
        Some(b'0'..=b'9' | b'@' | b'*' | b'#' | b'?' | b'!' | b'-') => 1,
        // bash drops the dollar of `$"…"`.
        Some(b'"') if !quoting.is_quoted() => return Ok(0),
        _ => lexical::name_length(rest),
    };
    if length == 0 {
        expand::value(shell, &Text::new("$"), Quoting::Quoted, fields)?;
    } else if rest[length..].starts_with("\\\n") && lexical::name_length(&rest[length + 2..]) > 0 {
        expand::value(shell, &Text::computed(), quoting, fields)?;
    } else {
        let held = value_of(shell, &rest[..length], None)?;
        push_held(shell, held, quoting, fields)?;
    }
    Ok(length)
}

/// Expands `${inside}`.
pub fn parameter(shell: &mut Shell, inside: &str, quoting: Quoting, fields: &mut Fields) -> Done {
    let inside = &inside.replace("\\\n", "");
    if inside.starts_with([' ', '\t', '\n', '|']) {
        shell.recorder.hide_unexplained("newer shells run `${ …; }` as a command");
    }
    let (mark, rest) = inside.split_at(usize::from(inside.len() > 1 && inside.starts_with(['#', '!'])));
    let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
    let special = usize::from(rest.starts_with(['@', '*', '#', '?', '!', '-', '$']));
    let (name, rest) = rest.split_at(lexical::name_length(rest).max(digits).max(special));
    let (subscript, operation) = match rest.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((subscript, operation)) => (Some(expand_subscript(shell, subscript)?), operation),
        None => (None, rest),
    };
    let mut held = value_of(shell, name, subscript.as_ref())?;
    if mark == "#" {
        held = ParameterValue { words: Some(vec![Text::new(PLAIN)]), separate: false };
    } else if mark == "!" {
        arithmetic::evaluate(shell, name)?;
        held.words = Some(vec![Text { may_split: held.separate, ..Text::computed() }]);
    }
    let conditional = operation.strip_prefix(':').unwrap_or(operation);
    match conditional.as_bytes() {
        [] => push_held(shell, held, quoting, fields),
        [operator @ (b'-' | b'=' | b'+' | b'?'), ..] => {
            let counts_empty = conditional.len() < operation.len();
            let is_set = held.words.as_deref().and_then(|words| is_set(words, counts_empty));
            let operand = &conditional[1..];
            let inner = if quoting.is_quoted() { Quoting::Quoted } else { Quoting::Operand };
            match (operator, is_set) {
                (b'-', Some(false)) | (b'+', Some(true)) => expand::pieces(shell, operand, inner, fields),
                _ => {
                    let other = expand::joined(shell, operand, inner)?;
                    let result = choose(shell, *operator, name, held, is_set, other)?;
                    push_held(shell, result, quoting, fields)
                }
            }
        }
        _ => {
            let result = transform(shell, held, operation)?;
            push_held(shell, result, quoting, fields)
        }
    }
}

fn expand_subscript(shell: &mut Shell, subscript: &str) -> Result<Text, Error> {
    if matches!(subscript, "@" | "*") { Ok(Text::new(subscript)) } else { arithmetic::arithmetic(shell, subscript) }
}

fn value_of(shell: &mut Shell, name: &str, subscript: Option<&Text>) -> Result<ParameterValue, Error> {
    let (key, index) = match name.parse::<usize>() {
        Ok(position @ 1..) => (PARAMETERS, Some(position - 1)),
        _ if matches!(name, "@" | "*") => (PARAMETERS, None),
        _ => (name, subscript.map_or(Some(0), |subscript| subscript.text.parse().ok())),
    };
    let selector = subscript.map_or(name, |subscript| &subscript.text);
    let words = shell.variables().get(key).map(|words| match index {
        None if matches!(selector, "@" | "*") => words.into_owned(),
        None => vec![Text::computed()],
        // Behind a word that may be many, any position may hold any of them.
        Some(index) => match words.iter().take(index.saturating_add(1)).position(|word| word.may_split || word.glob) {
            Some(last) if last + 1 == words.len() || last == index => vec![words[last].clone()],
            Some(_) => vec![Text::computed()],
            None => words.get(index).cloned().into_iter().collect(),
        },
    });
    let words: Option<Vec<_>> = words.map(|words| match index {
        Some(_) => words.into_iter().map(|word| Text { may_split: false, ..word }).collect(),
        None => words,
    });
    let copied: usize = words.iter().flatten().map(|word| STEP + word.text.len()).sum();
    shell.spend(copied + shell.state.texts(key).take(index.unwrap_or(0)).count())?;
    Ok(ParameterValue { words, separate: selector == "@" })
}

fn push_held(shell: &mut Shell, held: ParameterValue, quoting: Quoting, fields: &mut Fields) -> Done {
    let words = held.words.unwrap_or_else(|| vec![Text { may_split: held.separate, ..Text::from_environment() }]);
    if !held.separate && words.len() > 1 {
        let separator = shell.variables().field_separators().map(|all| all.chars().take(1).collect::<String>());
        let joined = separator.map_or_else(Text::computed, |separator| Text::join(&words, &separator));
        return expand::value(shell, &joined, quoting, fields);
    }
    words.iter().enumerate().try_for_each(|(index, word)| {
        if index > 0 {
            fields.next_word();
        }
        expand::value(shell, word, quoting, fields)
    })
}

/// The result of `-`, `=`, `+` or `?`, whose operand came to `other`.
fn choose(
    shell: &mut Shell,
    operator: u8,
    name: &str,
    held: ParameterValue,
    is_set: Option<bool>,
    other: Text,
) -> Result<ParameterValue, Error> {
    let result = match (operator, is_set) {
        // It is not empty, or the shell stops.
        (b'?', None) if held.words.is_none() => Text::new(UNKNOWN),
        (b'?', _) | (b'-' | b'=', Some(true)) | (b'+', Some(false)) => return Ok(held),
        (_, Some(_)) => other,
        (_, None) => {
            let mut guess = Text { sources: vec![ENVIRONMENT], ..Text::new(GUESS) };
            guess.push(&other);
            let own = Text::join(held.words.as_deref().unwrap_or_default(), " ");
            // The guess is all that a script made of it would be checked for.
            guess.is_computed |=
                held.words.is_some() && !own.text.starts_with(GUESS) || own.is_computed || operator == b'+';
            guess.is_computed |= other.text.contains(['#', '\'', '"', '\\', '<']);
            guess.add_sources(&own.sources);
            guess
        }
    };
    if operator == b'=' {
        let before = shell.state.get(name).to_vec();
        variables::assign(shell, name, result.clone())?;
        // The expansion may itself stand in an operand that is skipped.
        if before != [Binding::Inherited] {
            shell.state.allow(name, &before);
        }
    }
    Ok(ParameterValue { words: Some(vec![result]), separate: false })
}

/// Trims, replaces, slices or recases a value.
fn transform(shell: &mut Shell, held: ParameterValue, operation: &str) -> Result<ParameterValue, Error> {
    if operation.starts_with("@P") {
        shell.recorder.hide_unexplained("bash runs the substitutions in `${name@P}`");
    }
    let operators = ["##", "%%", "//", "/#", "/%", "^^", ",,", "#", "%", "/", "^", ",", ":"];
    let operator = operators.into_iter().find(|operator| operation.starts_with(operator)).unwrap_or_default();
    let operand = &operation[operator.len()..];
    let expanded =
        if operator == ":" { arithmetic::arithmetic(shell, operand)? } else { expand::single(shell, operand)? };
    let is_simple = !operand.contains(['\'', '"', '\\', '?', '[', '(', '&', '~']) && expanded.literal().is_some();
    let words = held.words.unwrap_or_else(|| vec![Text { may_split: held.separate, ..Text::from_environment() }]);
    if held.separate && operator == ":" {
        return Ok(ParameterValue { words: Some(vec![Text { may_split: true, ..Text::computed() }]), separate: true });
    }
    shell.spend(
        words.iter().map(|word| word.text.len() * (1 + expanded.text.len() * usize::from(operator == "//"))).sum(),
    )?;
    let transform = |word: &Text| {
        let exact = word.literal().filter(|_| is_simple && !word.glob);
        match exact.and_then(|value| apply(value, operator, &expanded.text)) {
            Some(result) => word.derive(result),
            None => approximate(word, operator, &expanded),
        }
    };
    Ok(ParameterValue { words: Some(words.iter().map(transform).collect()), ..held })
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
    let is_computed = word.is_computed || !trims || word.literal().is_some() && !word.glob;
    Text { text: format!("{folder}{UNKNOWN}"), is_computed, may_split: word.may_split, ..Text::from_environment() }
}
