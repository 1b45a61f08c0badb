//! Limits on time, and those that no compiler's output reaches, on modules written as text.

use sandgate_model::{Layer, Mode, Operation, Scope};
use serde_json::json;
use tokio::{sync::Semaphore, time::sleep};
use wit_component::{ComponentEncoder, DecodedWasm, StringEncoding};

use super::{labels::Labels, *};
use crate::{
    config::{FilePath, Settings},
    testing::around,
};

/// A policy that is asked about every command, and allows it after running `check`.
fn module(declarations: &str, check: &str) -> Source {
    let text = format!(
        r#"(module
            (memory (export "memory") 1)
            ;; At 0 a description whose schema is at 128, at 32 a setup, and at 256 zeros.
            (data (i32.const 24) "\80\00\00\00\02") (data (i32.const 36) "\01") (data (i32.const 128) "{{}}")
            (table $table 0 funcref)
            {declarations}
            (func (export "cabi_realloc") (param i32 i32 i32 i32) (result i32) i32.const 1024)
            (func (export "describe") (result i32) i32.const 0)
            (func (export "configure") (param i32 i32) (result i32) i32.const 32)
            (func (export "check") (param i32) (result i32) {check} i32.const 256)
            (func (export "open-session") (param {}) (result i32) i32.const 256))"#,
        "i32 ".repeat(13),
    );
    let mut core = wat::parse_str(text).unwrap();
    let released = wit_component::decode(include_bytes!("../../builtin/secrets.wasm")).unwrap();
    let DecodedWasm::Component(resolve, world) = released else { panic!("a built-in is a component") };
    wit_component::embed_component_metadata(&mut core, &resolve, world, StringEncoding::UTF8).unwrap();
    Source::of(ComponentEncoder::default().module(&core).unwrap().encode().unwrap())
}

async fn load(source: Source, settings: &Settings) -> Result<Trial, LoadError> {
    let cache = tempfile::tempdir().unwrap();
    let config = Config { cache_dir: Some(FilePath(cache.path().into())), ..Config::default() };
    Trial::load(&config, &"test".parse().unwrap(), &source, settings).await
}

/// The rule that denies a command, or the reason why the module does not load.
async fn outcome(declarations: &str, check: &str) -> Result<Option<String>, String> {
    let trial = load(module(declarations, check), &Settings::new()).await.map_err(|error| error.to_string())?;
    let tenant = Tenant::named(&"acme".parse().unwrap());
    let scope = Scope::default();
    let request = Request {
        context: tenant.context("agent", None, &scope),
        operation: &Operation::script("true"),
        opening: None,
    };
    Ok(trial.reused().decide_offline(&request, &[]).await.denial().map(|denial| denial.rule.clone()))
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
        Source::of([&module("", "").bytes[..], empty_module, &instance_of_it.repeat(count - 1)].concat())
    };
    load(with_instances(256), &Settings::new()).await.unwrap();
    let error = load(with_instances(257), &Settings::new()).await.err().unwrap().to_string();
    assert!(error.contains("count too high"), "{error}");
}

#[tokio::test]
async fn a_rules_name_is_cut_past_its_limit() {
    let deny = |length: usize| {
        format!(
            "(memory.fill (i32.const 512) (i32.const 97) (i32.const {length})) (i32.store (i32.const 256) (i32.const 1))
             (i32.store (i32.const 260) (i32.const 512)) (i32.store (i32.const 264) (i32.const {length}))"
        )
    };
    assert_eq!(outcome("", &deny(63)).await, Ok(Some("a".repeat(63))));
    assert_eq!(outcome("", &deny(64)).await, Ok(Some("a".repeat(62) + "…")));
}

#[tokio::test(start_paused = true)]
async fn a_slow_call_waits_ten_seconds_for_its_turn() {
    let cache = tempfile::tempdir().unwrap();
    let loader = Loader::new(&Config { cache_dir: Some(FilePath(cache.path().into())), ..Config::default() });
    let (name, settings, memory) = (&"test".parse().unwrap(), &Settings::new(), &wasm::Allowance::new(usize::MAX));
    let binding = load::Binding { name, layer: Layer::Tenant, mode: Mode::Enforce, settings, memory };
    let (policy, _) = loader.load(&module("", ""), binding).await.unwrap();
    for (delay, in_time) in around(10.0) {
        let turns = Arc::new(Semaphore::new(0));
        let other_call = async {
            sleep(delay).await;
            turns.add_permits(1);
        };
        let (called, ()) = tokio::join!(policy.pool.clone().call_aside(&turns, |_, _| Ok(())), other_call);
        assert_eq!(called.is_ok(), in_time);
    }
}

#[tokio::test(start_paused = true)]
async fn a_tenant_that_is_still_loading_keeps_the_replica_unready_for_a_minute() {
    let off = ["command-filter", "egress", "protected-paths", "scope-labels", "secrets"]
        .map(|name| json!({ "name": name, "mode": "off" }));
    let config = serde_json::from_value(json!({ "policies": off, "tenants": [{ "name": "acme" }] })).unwrap();
    for (delay, waits) in around(60.0) {
        let (log, folder) = Log::temporary();
        let policies = Policies::start(&config, Some(folder::store(folder.path().into())), Some(log)).await.unwrap();
        let load = |tenancy: &Arc<Tenancy>| tenancy.update(|standing| standing.progress = Progress::Loading);
        policies.with_tenancy(&"acme".parse().unwrap(), load).unwrap();
        sleep(delay).await;
        assert_eq!(policies.is_ready(), !waits);
    }
}

#[tokio::test]
async fn a_loop_while_starting_is_stopped() {
    let error = outcome("(func $spin (loop (br 0))) (start $spin)", "").await.unwrap_err();
    assert!(error.contains("CPU time"), "{error}");
}

#[tokio::test]
async fn an_import_outside_wasi_is_named() {
    let component = wat::parse_str(r#"(component (import "acme:db/sql" (instance (export "query" (func)))))"#).unwrap();
    let error = load(Source::of(component), &Settings::new()).await.err().unwrap().to_string();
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
    let mut labels = Labels::new("cognition.io");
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
