//! A command, from the caller's JSON to a form that means the same on every runtime.

use std::borrow::Cow;

use sandgate_effects as effects;
use sandgate_effects::MAX_COMMAND;
use serde::{Deserialize, Serialize};

use super::body::Limit;
use crate::{config::Runtime, refusal::Refusal};

const ADVICE: &str = "upload the content as a file and run a shorter command";

/// JSON spends up to six bytes on one byte of a command.
pub const BODY_LIMIT: Limit = Limit { bytes: 1 << 20, advice: ADVICE };

#[derive(Serialize, Deserialize)]
#[serde(expecting = "an object with a command")]
struct Json<'a> {
    #[serde(borrow)]
    command: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timeout_seconds: Option<serde_json::Number>,
}

/// What goes upstream for a script.
#[derive(Debug)]
pub struct Command {
    pub json: Vec<u8>,
}

/// The script that would run, and the request that runs exactly that.
///
/// `meaning` is what the caller expects of the command; `runtime` is what will run it.
pub fn decode(body: &[u8], meaning: Runtime, runtime: Runtime) -> Result<(String, Command), Refusal> {
    let Json { command, timeout_seconds } = super::body::json(body)?;
    if command.contains('\0') {
        return Err(Refusal::BadRequest("The command holds a NUL byte, which no program can be given".into()));
    }
    let (script, line) = match (effects::unwrap_shell(&command).map(Cow::into_owned), meaning) {
        (Some(script), _) => in_shell(script),
        (None, Runtime::Shell) => in_shell(command.into_owned()),
        (None, Runtime::Argv) => {
            let line = join(&split(&command)?);
            (line.clone(), line)
        }
    };
    // A shell runtime passes the whole line, quotes and all, as one argument.
    let argument = if runtime == Runtime::Shell { line.len() } else { script.len() };
    if argument > MAX_COMMAND {
        return Err(Refusal::TooLarge(format!(
            "The command needs an argument of {argument} bytes and Linux allows {MAX_COMMAND}; {ADVICE}"
        )));
    }
    let mut json = Vec::with_capacity(line.len() + line.len() / 8 + 64);
    serde_json::to_writer(&mut json, &Json { command: line.into(), timeout_seconds }).expect("writing to memory");
    Ok((script, Command { json }))
}

fn in_shell(mut script: String) -> (String, String) {
    // `sh` would take it for an option.
    if script.starts_with(['-', '+']) {
        script.insert(0, ' ');
    }
    let mut line = String::with_capacity(script.len() + script.len() / 8 + 16);
    line.push_str("sh -c ");
    quote(&script, &mut line);
    (script, line)
}

/// Single quotes alone mean the same to `sh` and to Python's `shlex`, which differ inside double quotes.
fn quote(word: &str, line: &mut String) {
    line.push('\'');
    for (index, part) in word.split('\'').enumerate() {
        if index > 0 {
            line.push_str(r"'\''");
        }
        line.push_str(part);
    }
    line.push('\'');
}

fn join(words: &[String]) -> String {
    let mut line = String::new();
    for (index, word) in words.iter().enumerate() {
        if index > 0 {
            line.push(' ');
        }
        // A bare `a=b` in front would be an assignment to a shell.
        let plain = |b: u8| b.is_ascii_alphanumeric() || b"_-./:,+@".contains(&b) || (b == b'=' && index > 0);
        if !word.is_empty() && word.bytes().all(plain) {
            line.push_str(word);
        } else {
            quote(word, &mut line);
        }
    }
    line
}

/// Splits as the argv runtimes do, with Python's `shlex.split`. Unlike a shell and the `shlex` crate, that knows no
/// comments, and inside double quotes a backslash escapes only a quote or another backslash.
fn split(command: &str) -> Result<Vec<String>, Refusal> {
    let unfinished = || Refusal::BadRequest("The command ends inside a quotation or after a backslash".into());
    let (mut words, mut word, mut open) = (Vec::new(), None::<String>, None);
    let mut characters = command.chars();
    while let Some(character) = characters.next() {
        match (open, character) {
            (None, ' ' | '\t' | '\r' | '\n') => words.extend(word.take()),
            (None, '\'' | '"') => {
                open = Some(character);
                word.get_or_insert_default();
            }
            (Some(quote), _) if quote == character => open = None,
            (None | Some('"'), '\\') => {
                let escaped = characters.next().ok_or_else(unfinished)?;
                let kept = (open.is_some() && !matches!(escaped, '"' | '\\')).then_some('\\');
                word.get_or_insert_default().extend(kept.into_iter().chain([escaped]));
            }
            _ => word.get_or_insert_default().push(character),
        }
    }
    if open.is_some() {
        return Err(unfinished());
    }
    words.extend(word);
    Ok(words)
}
