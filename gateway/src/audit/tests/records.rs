use base64::{Engine, prelude::BASE64_STANDARD};
use sandgate_model::HttpRequest;
use serde_json::Value;

use super::*;
use crate::audit::{
    Event, PolicyChange, Session,
    encode::{MAX_EFFECTS, MAX_MESSAGE, MAX_SOURCE},
    record::Decided,
};

fn token() -> String {
    ["ghp", "_", "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"].concat()
}

async fn allowed(action: Operation) -> (Record, String) {
    record_of(&caller("acme", "alice"), action, &ruling(Mode::Enforce, None)).await
}

fn schema() -> Value {
    // The log leaves out what does not apply, and never writes null.
    fn without_null(schema: &mut schemars::Schema) {
        schemars::transform::transform_subschemas(&mut without_null, schema);
        schema.remove("default");
        if let Some(Value::Array(types)) = schema.get("type") {
            schema.insert("type".into(), types[0].clone());
        }
        if let Some(Value::Array(choices)) = schema.remove("anyOf") {
            schema.insert("$ref".into(), choices[0]["$ref"].clone());
        }
    }
    let mut schema = schemars::schema_for!(Record);
    without_null(&mut schema);
    schema.into()
}

#[test]
fn the_published_schema_is_current() {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/audit-record.schema.json");
    if std::env::var_os("UPDATE").is_some() {
        fs::write(&file, serde_json::to_string_pretty(&schema()).unwrap() + "\n").unwrap();
    }
    let published: Value = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
    assert!(published == schema(), "run this test with UPDATE=1");
}

#[tokio::test]
async fn every_field_that_is_written_is_in_the_schema() {
    let folder = Folder::new();
    let (log, caller) = (folder.open().await, caller("acme", "alice"));
    let command = Operation::script(format!("rm -r a; $x {}", token()));
    decide(&log, "r", &caller, &command, &ruling(Mode::Enforce, Some("not that"))).await.unwrap();
    let http = Operation::Http(HttpRequest { method: "GET".into(), path: "/ws?a".into(), port: 80, upgrade: true });
    decide(&log, "h", &caller, &http, &ruling(Mode::Monitor, Some("not that"))).await.unwrap();
    let some = Some("x");
    let outcome =
        Outcome { session: some, sandbox: some, claim_uid: some, error: some, caller_left: true, ..Outcome::default() };
    log.outcome(&Outcome { status: Some(200), exit_code: Some(-1), upload: Some((1, [0; 32])), ..outcome });
    let scope = &caller.scope.values();
    let session = || Session {
        tenant: "acme",
        issuer: some,
        subject: some,
        session: "s",
        sandbox: some,
        scope,
        claim: "c",
        claim_uid: "u",
    };
    log.event(Event::SessionOpened(session()));
    log.event(Event::SessionEnded { session: session(), reason: "expired" });
    log.event(Event::PolicyChanged(PolicyChange {
        subject: some,
        mode: some,
        module: some,
        settings: some,
        ..Default::default()
    }));
    log.event(Event::Config { digest: some, error: some });
    for _ in 0..40 {
        log.event(Event::AuthFailed { request: "r", peer: Some([10, 0, 0, 1].into()), reason: "bad key" });
        log.event(Event::Refused {
            request: "r",
            caller: &caller,
            session: some,
            sandbox: some,
            refusal: &Refusal::NotFound("no".into()),
        });
    }
    log.seal().await;

    let mut strict = schema();
    for object in ["", "/$defs/Denial", "/$defs/File", "/$defs/Verdict", "/$defs/Micros"] {
        strict.pointer_mut(object).unwrap()["additionalProperties"] = false.into();
    }
    let validator = jsonschema::validator_for(&strict).unwrap();
    for line in folder.lines() {
        validator.validate(&serde_json::from_str(&line).unwrap()).unwrap_or_else(|error| panic!("{error}: {line}"));
    }
    let decisions = of_kind(folder.records(), Kind::Decision);
    assert_eq!((decisions[1].asked(), decisions[1].decision), (Some(http), Some(Decided::Allow)));
    assert_eq!(decisions[1].monitored().count(), 1);
}

#[tokio::test]
async fn any_text_comes_back_as_it_went_in_on_one_inert_line() {
    let command =
        "echo '\"\\ \u{1b}[2J \u{9b}2J \u{7f} \u{2028} \u{85} \u{202e} é 🙂 ,\"hash\":\"0\"}\n{\"v\":1,\"type\":\"x\"'";
    let (record, text) = allowed(Operation::script(command)).await;
    assert_eq!(record.command.as_deref(), Some(command));
    assert!(!record.masked && !text.contains(|character| character != '\n' && crate::audit::is_active(character)));
    assert!(jiff::Timestamp::now().duration_since(record.time).as_secs() < 600);
}

#[tokio::test]
async fn a_credential_is_masked_wherever_it_stands() {
    let (token, plain) = (token(), caller("acme", "alice"));
    let encoded = BASE64_STANDARD.encode(format!("TOKEN={token}\n"));
    let cases = [
        (&plain, Operation::script(format!("curl -H 'Authorization: {token}' x")), None),
        (&plain, Operation::script(format!("echo {encoded} | base64 -d > .env")), None),
        (&plain, Operation::script(format!("touch {token}; ./{token}")), None),
        (&plain, Operation::script(format!("echo {token} )")), None),
        (&plain, Operation::Upload { path: format!("keys/{token}.txt") }, None),
        (&plain, Operation::script("true"), Some(format!("use {token} instead"))),
        (&plain, Operation::script(format!("echo {token}")), Some(format!("not with {}…", &token[2..30]))),
        (&caller("acme", &token), Operation::script("true"), None),
    ];
    for (caller, action, message) in cases {
        let (record, text) = record_of(caller, action, &ruling(Mode::Enforce, message.as_deref())).await;
        assert!(record.masked && text.contains("[masked"), "{text}");
        assert!(!text.contains(&token[8..22]) && !text.contains(&encoded[12..40]), "{text}");
    }
}

#[tokio::test]
async fn a_credential_is_masked_in_a_path_that_lacks_the_words_that_gave_it_away() {
    let secret = "q7Zr2Lm9Xw4Tb8Nc1Vd6Hs3Jk5Pf0Gy7Ua2Ei9Ox";
    let (record, text) =
        allowed(Operation::script(format!("AWS_SECRET_ACCESS_KEY={secret}; cat $AWS_SECRET_ACCESS_KEY"))).await;
    assert_eq!(record.files[0].path, "/workspace/[masked]");
    assert!(!text.contains(secret));
}

#[tokio::test]
async fn only_what_passes_a_limit_is_cut() {
    for (length, truncated) in [(MAX_SOURCE, false), (MAX_SOURCE + 1, true)] {
        let (record, _) = allowed(Operation::script(" ".repeat(length))).await;
        assert_eq!((record.command.unwrap().len(), record.truncated), (MAX_SOURCE, truncated));
    }
    for (paths, truncated) in [(200, false), (300, true)] {
        let names: String = (0..paths).map(|name| format!(" {name}")).collect();
        let (record, _) =
            allowed(Operation::script(format!("cd /{} && touch{names}", "d.".repeat(MAX_EFFECTS / 512)))).await;
        assert_eq!((record.files.len() < paths, record.truncated), (truncated, truncated));
    }
    let wordy = ruling(Mode::Enforce, Some(&"é".repeat(MAX_MESSAGE)));
    let (record, _) =
        record_of(&caller("acme", "a"), Operation::List { path: "/".into(), recursive: false }, &wordy).await;
    assert_eq!(record.denial.unwrap().message.len(), MAX_MESSAGE);
}
