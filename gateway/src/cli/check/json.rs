//! A verdict as JSON. Effects have the names that they have in `wit/effects.wit`.

use sandgate_model::{Certainty, Decision, Effects, File, Run, Word};
use serde_json::{Value, json};

pub fn verdict(judgement: &Decision, with_effects: bool) -> Value {
    let denial = judgement.denial();
    let mut line = json!({
        "decision": if denial.is_some() { "deny" } else { "allow" },
        "policy": denial.map(|denial| &denial.policy),
        "rule": denial.map(|denial| &denial.rule),
        "message": denial.map(|denial| &denial.message),
    });
    if with_effects {
        line["effects"] = judgement.effects.as_ref().map_or(Value::Null, effects);
    }
    line
}

fn effects(effects: &Effects) -> Value {
    json!({
        "runs": list(&effects.runs, run),
        "files": list(&effects.files, file),
        "hidden": list(&effects.hidden, |hidden| json!({"reason": hidden.reason, "sources": hidden.sources})),
        "secrets": effects.secrets,
    })
}

fn run(run: &Run) -> Value {
    json!({
        "program": run.program,
        "arguments": list(&run.arguments, word),
        "subcommand": list(&run.subcommand, word),
        "options": list(&run.options, |flag| json!({"names": flag.names, "value": flag.value.as_ref().map(word)})),
        "operands": list(&run.operands, word),
        "variables": list(&run.variables, |variable| json!({"name": variable.name, "value": word(&variable.value)})),
        "directory": run.directory,
        "piped-from": run.piped_from,
    })
}

fn file(file: &File) -> Value {
    json!({
        "path": file.path,
        "access": super::access_name(file.access),
        "recursive": file.recursive,
        "pattern": file.pattern,
        "includes": file.includes,
        "excludes": file.excludes,
        "excluded-folders": file.excluded_folders,
    })
}

fn word(word: &Word) -> Value {
    let certainty = match word.certainty {
        Certainty::Literal => "literal",
        Certainty::Plain => "plain",
        Certainty::OneWord => "one-word",
        Certainty::AnyWords => "any-words",
    };
    json!({"text": word.text, "certainty": certainty})
}

fn list<T>(items: &[T], item: impl Fn(&T) -> Value) -> Value {
    items.iter().map(item).collect()
}
