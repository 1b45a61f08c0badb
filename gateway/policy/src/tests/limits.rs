//! Limits on time, and limits that no compiler's output reaches.

use sandgate_model::Verdict;
use tokio::time::sleep;

use super::*;
use crate::{labels::SessionLabels, wasm::ModuleError};

/// The rule that denies a command, or the reason why the module does not load.
async fn outcome(declarations: &str, check: &str) -> Result<Option<String>, String> {
    let policy = load(component(EXECUTE, declarations, check)).await.map_err(|error| error.to_string())?;
    Ok(rule(&decide(&Chain::of(policy), &Operation::script("true"), Marks::NONE).await).map(String::from))
}

#[tokio::test]
async fn a_slow_call_waits_ten_seconds_for_its_turn() {
    let policy = load(component(EXECUTE, "", "")).await.unwrap();
    let command = Operation::script("true");
    tokio::time::pause();
    for (milliseconds, is_busy) in [(9900, false), (10_100, true)] {
        let queue = SlowCallQueue::default();
        let turn = queue.enforced.clone().acquire_owned().await.unwrap();
        let earlier_call = async move {
            sleep(Duration::from_millis(milliseconds)).await;
            drop(turn);
        };
        let chain = Chain::new([policy.with_new_instances()], queue);
        let (decision, ()) = tokio::join!(decide(&chain, &command, Marks::NONE), earlier_call);
        assert_eq!(matches!(&decision.operation[0], Verdict::Failed(it) if it.rule == BUSY_RULE), is_busy);
        assert_eq!(decision.denial().is_some(), is_busy);
    }
}

#[tokio::test]
async fn the_time_of_an_offloaded_call_is_reported() {
    let policy = load(component(EXECUTE, "", "(loop (br 0))")).await.unwrap();
    let decision = decide(&Chain::of(policy), &Operation::script("true"), Marks::NONE).await;
    assert_eq!(rule(&decision), Some("time-limit"));
    assert!(decision.offloaded_time >= LIMITS.call_time);
}

#[tokio::test]
async fn a_panic_during_a_call_fails_only_that_call() {
    let policy = load(component(EXECUTE, "", "")).await.unwrap();
    let result = policy.pool.call_inline::<()>(|_, _| panic!("a fault in the host"));
    assert!(matches!(result, Some(Err(ModuleError::Panic))));
    assert_eq!(rule(&decide(&Chain::of(policy), &Operation::script("true"), Marks::NONE).await), None);
}

#[tokio::test]
async fn wasi_interfaces_that_the_host_lacks_still_link() {
    let imports = r#"(component
        (import "wasi:io/poll@0.2.0" (instance $poll (export "pollable" (type (sub resource)))))
        (alias export $poll "pollable" (type $pollable))
        (import "wasi:http/types@0.2.0" (instance
            (export "pollable" (type (eq $pollable)))
            (export "fields" (type (sub resource)))
            (export "send" (func)))))"#;
    let error = load(wat::parse_str(imports).unwrap()).await.err().unwrap().to_string();
    assert!(error.contains("exports no function `check`"), "{error}");
}

#[tokio::test]
async fn a_growing_table_counts_as_memory() {
    let grow = |elements: u32| format!("(drop (table.grow $table (ref.null func) (i32.const {elements})))");
    assert_eq!(outcome("", &grow(100_000)).await, Ok(None));
    assert_eq!(outcome("", &grow(9_000_000)).await, Ok(Some("memory-limit".into())));
}

#[tokio::test]
async fn memories_count_together() {
    let grow = |pages: u32| format!("(drop (memory.grow (i32.const {pages})))");
    assert_eq!(outcome("(memory 512)", &grow(511)).await, Ok(None));
    assert_eq!(outcome("(memory 512)", &grow(512)).await, Ok(Some("memory-limit".into())));
}

#[tokio::test]
async fn memories_and_tables_are_limited_in_number() {
    for (declaration, most) in [("(memory 0)", 3), ("(table 0 funcref)", 31)] {
        assert_eq!(outcome(&declaration.repeat(most), "").await, Ok(None));
        assert!(outcome(&declaration.repeat(most + 1), "").await.unwrap_err().contains("count too high"));
    }
}

#[tokio::test]
async fn core_instances_are_limited_in_number() {
    // Sections of a component, which has one core module and one instance of it already.
    let with_instances = |count: usize| {
        let empty_module = b"\x01\x08\0asm\x01\0\0\0";
        let instance_of_it = b"\x02\x04\x01\0\x01\0";
        [&component(EXECUTE, "", "")[..], empty_module, &instance_of_it.repeat(count - 1)].concat()
    };
    load(with_instances(256)).await.unwrap();
    let error = load(with_instances(257)).await.err().unwrap().to_string();
    assert!(error.contains("count too high"), "{error}");
}

#[tokio::test]
async fn a_rules_name_is_truncated_past_its_limit() {
    let deny = |length: usize| {
        format!(
            "(memory.fill (i32.const 512) (i32.const 97) (i32.const {length})) (i32.store (i32.const 256) (i32.const 1))
             (i32.store (i32.const 260) (i32.const 512)) (i32.store (i32.const 264) (i32.const {length}))"
        )
    };
    assert_eq!(outcome("", &deny(63)).await, Ok(Some("a".repeat(63))));
    assert_eq!(outcome("", &deny(64)).await, Ok(Some("a".repeat(62) + "…")));
}

#[tokio::test]
async fn a_loop_while_starting_is_stopped() {
    let error = outcome("(func $spin (loop (br 0))) (start $spin)", "").await.unwrap_err();
    assert!(error.contains("CPU time"), "{error}");
}

#[tokio::test]
async fn an_import_outside_wasi_is_named() {
    let component = wat::parse_str(r#"(component (import "acme:db/sql" (instance (export "query" (func)))))"#).unwrap();
    let error = load(component).await.err().unwrap().to_string();
    assert!(error.contains("imports acme:db/sql"), "{error}");
}

#[test]
fn a_schema_cannot_refer_to_a_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "{}").unwrap();
    let schema = json!({ "$ref": format!("file://{}", file.path().display()) }).to_string();
    let error = child::Job::Settings.run(json!([schema, {}]).to_string().as_bytes()).unwrap_err();
    assert!(error.contains("schema is not valid"), "{error}");
}

#[test]
fn a_tenants_labels_keep_out_of_the_platforms() {
    let pair = |key: &str, value: &str| (key.to_owned(), value.to_owned());
    let mut labels = SessionLabels::new("cognition.io");
    labels.add(vec![pair("corp.example/cost", "1"), pair("tier", "a")], Layer::Platform);
    let cases = [
        ("corp.example/cost", "1", true),
        ("mycorp.example/cost", "2", true),
        ("team", "", true),
        ("team", &"a".repeat(63), true),
        ("team", &"a".repeat(64), false),
        ("team", "a@b", false),
        ("tier", "b", false),
        ("corp.example/other", "1", false),
        ("eu.corp.example/cost", "1", false),
        ("Cognition.io/user", "a", false),
        ("a/b/c", "a", false),
    ];
    for (key, value, is_taken) in cases {
        assert_eq!(labels.check(&[pair(key, value)], Layer::Tenant).is_ok(), is_taken, "{key}={value}");
    }
    let many: Vec<_> = (0..65).map(|number| pair(&format!("k{number}"), "v")).collect();
    assert!(labels.check(&many[..64], Layer::Tenant).is_ok());
    assert!(labels.check(&many, Layer::Tenant).is_err());
}
