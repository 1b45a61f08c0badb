//! Modules that were built for interface 0.1.

use sandgate_effects::Site;
use sandgate_model::{Certainty, Effects, Hidden, Origin, Run, Word};

use super::*;
use crate::adapter::downgrade;

const SITE: Site = Site { workspace: "/workspace", home: "/home/sandbox" };

/// The released module. It denies changes below `vault`, and runs of `program`.
async fn guard(program: &str, layer: Layer, mode: Mode) -> Chain {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/0.1.0/policy/policy.wasm");
    let settings = json!({ "path": "vault", "program": program });
    Chain::of(load_as(std::fs::read(file).unwrap(), "guard", layer, mode, settings).await.unwrap())
}

#[tokio::test]
async fn no_operation_slips_past_a_rule_about_effects() {
    let chain = guard("curl", Layer::Tenant, Mode::Enforce).await;
    let cases = [
        (json!({ "action": "execute", "command": "touch a" }), None),
        (json!({ "action": "execute", "command": "curl a" }), Some("program")),
        (json!({ "action": "execute", "command": "ssh host curl a" }), None),
        (json!({ "action": "upload", "path": "vault/a" }), Some("write")),
        (json!({ "action": "delete", "path": "vault/a" }), Some("delete")),
        (json!({ "action": "delete", "path": "-a b'" }), None),
        (json!({ "action": "move", "path": "vault/a", "destination": "b" }), Some("delete")),
        (json!({ "action": "move", "path": "b", "destination": "vault/a" }), Some("write")),
        (json!({ "action": "copy", "path": "vault/a", "destination": "b" }), None),
        (json!({ "action": "copy", "path": "b", "destination": "vault/a" }), Some("write")),
        (json!({ "action": "make-folder", "path": "vault/a" }), Some("write")),
        (json!({ "action": "extract", "path": ".", "members": [{ "name": "vault/a" }] }), Some("write")),
        (json!({ "action": "input", "process": 1, "text": "curl a\n" }), Some("program")),
        (json!({ "action": "input", "process": 1, "text": "curl a\nit's text" }), Some("program")),
        (json!({ "action": "execute", "command": "touch a", "cwd": "/workspace/vault" }), Some("write")),
        (json!({ "action": "execute", "command": "sh", "stdin": { "text": "curl a" } }), Some("program")),
        (json!({ "action": "input", "process": 1, "text": "it's text" }), None),
        (json!({ "action": "signal", "process": 1, "signal": "SIGTERM" }), None),
        (json!({ "action": "egress", "host": "example.com", "port": 443 }), Some("program")),
    ];
    for (fields, expected) in cases {
        assert_eq!(rule(&decide(&chain, &operation(fields.clone()), Marks::NONE).await), expected, "{fields}");
    }
}

#[tokio::test]
async fn an_old_module_never_grants_egress() {
    let request = operation(json!({ "action": "egress", "host": "example.com", "port": 443 }));
    for (program, mode) in [("telnet", Mode::Enforce), ("curl", Mode::Monitor)] {
        let decision = decide(&guard(program, Layer::Platform, mode).await, &request, Marks::NONE).await;
        assert_eq!(rule(&decision), Some("unlisted-host"));
    }
}

#[test]
fn a_rule_about_actions_sees_each_new_operation_in_its_old_forms() {
    let command =
        json!({ "action": "execute", "command": "sh", "cwd": "/a b", "env": { "K": "v" }, "stdin": { "text": "ls" } });
    let cases = [
        (command, &["sh", "cd '/a b' && export K=v && printf %s ls | { sh\n}"][..]),
        (json!({ "action": "delete", "path": "-a", "recursive": true }), &["upload -a", "rm -rf ./-a"]),
        (
            json!({ "action": "move", "path": "a", "destination": "b" }),
            &["download a", "upload a", "upload b", "mv a b"],
        ),
        (json!({ "action": "copy", "path": "a", "destination": "b" }), &["download a", "upload b", "cp -r a b"]),
        (json!({ "action": "extract", "path": "a/", "members": [{ "name": "b" }] }), &["upload a/", "upload a/b"]),
        (json!({ "action": "signal", "process": 7, "signal": "SIGKILL" }), &["kill -KILL 7"]),
        (
            json!({ "action": "egress", "host": "a.example", "port": 80, "method": "PUT", "path": "/b?c;d" }),
            &["curl -X PUT 'http://a.example/b?c;d'"],
        ),
    ];
    for (fields, expected) in cases {
        let operation = operation(fields);
        assert!(downgrade::is_needed(&operation, &Effects::default()));
        let shown = |(form, _): (Operation, Effects)| match &form {
            Operation::Execute(command) => command.script.clone(),
            other => format!("{} {}", other.kind(), json!(other)["path"].as_str().unwrap()),
        };
        let forms = downgrade::old_forms(&operation, &Effects::default(), SITE).unwrap();
        assert_eq!(forms.into_iter().map(shown).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn remote_runs_and_guesses_about_stored_scripts_are_hidden_and_indices_follow() {
    let stored = Some(Origin { script: "/workspace/configure".into(), line: 1, stored: true });
    let run = |program: &str, piped_from: &[u32]| Run {
        program: program.into(),
        piped_from: piped_from.into(),
        ..Run::default()
    };
    let hidden = |sources: &[u32], origin| Hidden { reason: "eval".into(), sources: sources.into(), origin };
    let unknown = Word { text: String::new(), certainty: Certainty::AnyWords };
    let certain = Run { origin: stored.clone(), ..run("make", &[]) };
    let effects = Effects {
        runs: vec![
            Run { elsewhere: Some("ssh".into()), ..run("sudo", &[]) },
            run("ssh", &[]),
            Run { origin: stored.clone(), arguments: vec![unknown], ..run("rm", &[]) },
            run("sh", &[0, 1]),
            certain.clone(),
        ],
        hidden: vec![hidden(&[0, 3], None), hidden(&[], stored)],
        ..Effects::default()
    };
    let forms = downgrade::old_forms(&Operation::script("x"), &effects, SITE).unwrap();
    assert_eq!(forms[0].1.runs, [run("ssh", &[]), run("sh", &[0]), certain]);
    assert_eq!(forms[0].1.hidden, [hidden(&[1], None)]);
}
