use std::{
    convert::Infallible,
    future::{Pending, pending},
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::future::join_all;
use kube::client::Body;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    calls::{Calls, IN_FLIGHT},
    join::{ByName, ClaimFacts, Join, SandboxFacts, Side},
    wire::{ClaimObject, SandboxObject},
};
use crate::{
    config::Tenant,
    session::{Change, Origin, State},
};

fn object(name: &str, reason: &str) -> Value {
    let status = if reason == "DependenciesReady" { "True" } else { "False" };
    json!({
        "metadata": { "name": name, "uid": name, "resourceVersion": "7", "creationTimestamp": "2026-01-01T00:00:00Z" },
        "status": { "conditions": [{ "type": "Ready", "status": status, "reason": reason, "message": "why" }] },
    })
}

fn claim(reason: &str, edit: impl FnOnce(&mut Value)) -> ClaimFacts {
    let mut claim = object("claim", reason);
    claim["status"]["sandbox"] = json!({ "name": "box" });
    edit(&mut claim);
    serde_json::from_value::<ClaimObject>(claim).unwrap().facts(&Tenant::named(&"acme".parse().unwrap()))
}

fn sandbox(edit: impl FnOnce(&mut Value)) -> Option<SandboxFacts> {
    let mut sandbox = object("box", "DependenciesReady");
    let owner = json!({ "kind": "SandboxClaim", "name": "claim", "uid": "claim", "controller": true });
    sandbox["metadata"]["ownerReferences"] = json!([owner]);
    sandbox["status"]["service"] = json!("box");
    sandbox["status"]["podIPs"] = json!(["192.0.2.7"]);
    edit(&mut sandbox);
    serde_json::from_value::<SandboxObject>(sandbox).unwrap().facts()
}

#[test]
fn the_controllers_reason_says_whether_to_wait() {
    for (reason, state) in [
        ("DependenciesReady", State::Ready { pod_ip: None }),
        ("ReconcilerError", State::Pending("ReconcilerError: why".into())),
        ("SomeFutureReason", State::Pending("SomeFutureReason: why".into())),
        ("WarmPoolNotFound", State::Failed("WarmPoolNotFound: why".into())),
        ("SandboxExpired", State::Expired),
        ("SandboxSuspended", State::Suspended),
    ] {
        assert_eq!(claim(reason, |_| {}).claim.state, state);
    }
}

#[test]
fn a_long_message_is_cut() {
    for (sent, kept) in [(400, 400), (401, 400)] {
        let facts = claim("PodFailed", |it| it["status"]["conditions"][0]["message"] = json!("é".repeat(sent)));
        assert_eq!(facts.claim.state, State::Failed(format!("PodFailed: {}", "é".repeat(kept)).into()));
    }
}

#[test]
fn a_claim_is_ready_only_with_a_ready_sandbox_that_it_controls() {
    let state = |edit: fn(&mut Value)| claim("DependenciesReady", |_| {}).with(sandbox(edit).as_ref()).state;
    assert_eq!(state(|_| {}), State::Ready { pod_ip: None });
    assert_eq!(state(|it| it["status"]["service"] = json!("")), State::Ready { pod_ip: "192.0.2.7".parse().ok() });
    let spoilers: [fn(&mut Value); 5] = [
        |it| it["metadata"]["ownerReferences"][0]["uid"] = json!("a namesake"),
        |it| it["metadata"]["ownerReferences"][0]["kind"] = json!("SandboxWarmPool"),
        |it| it["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z"),
        |it| it["status"]["conditions"][0]["status"] = json!("False"),
        |it| it["status"]["podIPs"] = json!([]),
    ];
    for spoil in spoilers {
        assert!(matches!(state(spoil), State::Pending(_)));
    }
}

#[test]
fn labels_give_scope_to_a_clients_claim_but_never_to_a_sessions() {
    let labels = json!({ "cognition.io/user": "mallory", "cognition.io/session": "s", "app": "x" });
    let clients = claim("DependenciesReady", |it| it["metadata"]["labels"] = labels.clone());
    assert_eq!(clients.claim.origin, Origin::Client { session: Some("s".into()) });
    assert_eq!(json!(clients.claim.scope), json!({ "user": "mallory" }));
    let sessions = claim("DependenciesReady", |it| {
        let note = json!({ "issuer": "i", "subject": "s", "id": "a", "scope": { "user": "alice" }, "ttlSeconds": 5 });
        it["metadata"]["annotations"] = json!({ "sandgate.dev/session": note.to_string() });
        it["metadata"]["labels"] = labels;
    });
    assert_eq!(json!(sessions.claim.scope), json!({ "user": "alice" }));
}

#[test]
fn a_damaged_session_annotation_opens_the_sandbox_to_nobody() {
    let facts = claim("DependenciesReady", |it| it["metadata"]["annotations"] = json!({ "sandgate.dev/session": "{" }));
    assert_eq!(facts.claim.sandbox, None);
}

#[test]
fn nothing_is_reported_before_both_listings_nor_current_before_both_watches() {
    let reports = Arc::new(Mutex::new(Vec::new()));
    let seen = reports.clone();
    let mut join = Join::new(Arc::new(move |change| seen.lock().push(change)));
    join.list_claims(ByName::default(), 3);
    join.set_current(Side::Claims);
    join.put_claim(claim("DependenciesReady", |_| {}));
    assert!(reports.lock().is_empty());
    join.list_sandboxes(ByName::default());
    join.set_current(Side::Sandboxes);
    assert!(
        matches!(&reports.lock()[..], [Change::Listed { claims, version: 7 }, Change::Current] if claims.len() == 1)
    );
}

#[test]
fn a_sandbox_is_labelled_once_and_only_if_it_lacks_a_label() {
    let labels = json!({ "cognition.io/user": "alice" });
    for (has, patches) in [(json!({}), 1), (labels.clone(), 0)] {
        let mut join = Join::new(Arc::new(|_| {}));
        join.put_claim(claim("DependenciesReady", |it| it["metadata"]["labels"] = labels.clone()));
        join.list_sandboxes(ByName::default());
        let mut sent = Vec::new();
        for _ in 0..3 {
            join.set_sandbox("box", sandbox(|it| it["metadata"]["labels"] = has.clone()));
            sent.extend(join.next_labelling().map(|(_, patch)| patch));
        }
        assert_eq!(sent, vec![json!({ "metadata": { "uid": "box", "labels": labels } }); patches]);
    }
}

/// An API server that counts requests and answers none.
struct Mute(Arc<Mutex<usize>>);

impl tower::Service<http::Request<Body>> for Mute {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = Pending<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: http::Request<Body>) -> Self::Future {
        *self.0.lock() += 1;
        pending()
    }
}

#[tokio::test]
async fn calls_past_the_limit_wait_their_turn() {
    let arrived = Arc::default();
    let calls = Calls::new(kube::Client::new(Mute(Arc::clone(&arrived)), "default"));
    let sent = join_all((0..=IN_FLIGHT).map(|_| calls.send::<Value>(Ok(http::Request::default()))));
    let settled = async {
        while *arrived.lock() < IN_FLIGHT {
            tokio::task::yield_now().await;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    };
    tokio::select! {
        _ = sent => panic!("the calls ended first"),
        () = settled => assert_eq!(*arrived.lock(), IN_FLIGHT),
    }
}
