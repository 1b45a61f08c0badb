//! Readiness and reloads, on tokio's paused clock.

use serde_json::json;
use tokio::time::sleep;

use super::*;
use crate::testing::around;

/// A replica with no policies, whose only tenant is still loading.
async fn loading() -> (Arc<Policies>, Config, tempfile::TempDir) {
    let off: Vec<_> = builtin::names().map(|name| json!({ "name": name, "mode": "off" })).collect();
    let config = serde_json::from_value(json!({ "policies": off, "tenants": [{ "name": "acme" }] })).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let log = Log::open(&sandgate_audit::LogOptions::single_file(folder.path().join("audit.jsonl"))).unwrap();
    let policies =
        Policies::start(&config, Isolation::InProcess, folder::store(folder.path().into()), log).await.unwrap();
    policies.of_tenant(&"acme".parse().unwrap()).unwrap().update(|state| state.phase = LoadPhase::Loading);
    (policies, config, folder)
}

#[tokio::test(start_paused = true)]
async fn a_tenant_that_is_still_loading_keeps_the_replica_unready_for_a_minute() {
    for (delay, waits) in around(60.0) {
        let (policies, _, _folder) = loading().await;
        sleep(delay).await;
        assert_eq!(policies.is_ready(), !waits);
    }
}

#[tokio::test(start_paused = true)]
async fn a_reload_does_not_wait_for_a_tenant_that_is_still_loading() {
    let (policies, config, _folder) = loading().await;
    let started = Instant::now();
    policies.reload(&config).await.unwrap();
    assert_eq!(started.elapsed(), Duration::ZERO);
}
