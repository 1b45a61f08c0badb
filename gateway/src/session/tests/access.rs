use std::sync::Arc;

use futures_util::future::join_all;
use jiff::Timestamp;

use super::{Rig, memory::READY, sandbox, session};
use crate::{
    refusal::Refusal,
    session::{Change, Claim, Opening, Origin, State, ledger::READS_PER_SECOND},
};

fn clients_claim(name: &str, sandbox: &str, state: State) -> Claim {
    Claim {
        name: name.into(),
        uid: name.into(),
        version: 0,
        origin: Origin::Client { session: None },
        scope: Arc::default(),
        created: Timestamp::now(),
        expires: None,
        sandbox: sandbox.parse().ok(),
        state,
    }
}

#[tokio::test]
async fn the_same_subject_of_another_issuer_is_a_stranger() {
    let rig = Rig::new().await;
    let own = rig.lease(session("a")).await.unwrap().route().clone();
    let mut stranger = rig.clone();
    stranger.caller.principal.issuer = "other".into();
    assert!(matches!(stranger.lease(sandbox(own.sandbox.as_str())).await, Err(Refusal::NotFound(_))));
    assert_ne!(stranger.visit("a").await.unwrap(), own.claim_uid);
    assert_eq!(*rig.lease(sandbox(own.sandbox.as_str())).await.unwrap().route(), own);
}

#[tokio::test]
async fn policies_see_the_sandboxs_scope_and_the_callers_together() {
    let rig = Rig::new().await;
    rig.scoped(&[("user", "alice"), ("org", "x")]).visit("a").await.unwrap();
    let seen = async |scope| {
        let place = rig.sessions.look_up(&rig.scoped(scope).caller, &session("a")).await?;
        Ok::<_, Refusal>(place.scope().values().into_values().collect::<Vec<_>>())
    };
    assert_eq!(seen(&[]).await.unwrap(), ["x", "alice"]);
    assert_eq!(seen(&[("project", "p")]).await.unwrap(), ["x", "p", "alice"]);
    assert_eq!(seen(&[("project", "p"), ("user", "alice"), ("org", "x")]).await.unwrap(), ["x", "p", "alice"]);
    assert!(matches!(seen(&[("user", "bob"), ("org", "x")]).await, Err(Refusal::Forbidden(_))));
}

#[tokio::test]
async fn the_loser_of_a_race_never_runs_under_a_scope_that_was_not_decided() {
    let rig = Rig::new().await;
    let (bob, nobody) = (rig.scoped(&[("user", "bob")]).caller, &rig.caller);
    let bobs = rig.sessions.look_up(&bob, &session("a")).await.unwrap();
    let nobodys = rig.sessions.look_up(nobody, &session("a")).await.unwrap();
    rig.scoped(&[("user", "alice")]).visit("a").await.unwrap();
    assert!(matches!(rig.sessions.open(&bob, bobs, Opening::default()).await, Err(Refusal::Forbidden(_))));
    assert!(matches!(rig.sessions.open(nobody, nobodys, Opening::default()).await, Err(Refusal::Unavailable(_))));
}

#[tokio::test]
async fn a_claim_that_squats_on_a_sessions_name_is_not_used() {
    let rig = Rig::new().await;
    rig.visit("a").await.unwrap();
    let name = rig.backend.store.lock().only().name;
    rig.end("a").await;
    rig.backend.store.lock().put(clients_claim(&name, "box", READY));
    assert!(matches!(rig.visit("a").await, Err(Refusal::Conflict(_))));
}

#[tokio::test]
async fn a_dead_claim_does_not_hide_the_sandbox_of_a_live_one() {
    let rig = Rig::new().await;
    rig.backend.store.lock().put(clients_claim("live", "box", READY));
    rig.backend.store.lock().put(clients_claim("dead", "box", State::Expired));
    assert_eq!(&*rig.lease(sandbox("box")).await.unwrap().route().claim_uid, "live");
    rig.backend.store.lock().remove("dead");
    assert_eq!(&*rig.lease(sandbox("box")).await.unwrap().route().claim_uid, "live");
}

#[tokio::test]
async fn whoever_names_a_sandbox_is_never_sent_to_its_replacement() {
    let rig = Rig::new().await;
    rig.backend.store.lock().put(clients_claim("claim", "old", READY));
    let place = rig.sessions.look_up(&rig.caller, &sandbox("old")).await.unwrap();
    rig.backend.store.lock().put(clients_claim("claim", "new", READY));
    assert!(matches!(rig.sessions.open(&rig.caller, place, Opening::default()).await, Err(Refusal::NotFound(_))));
}

#[tokio::test]
async fn a_pod_ip_is_used_only_while_the_watch_is_current() {
    let rig = Rig::new().await;
    let pod_ip = "192.0.2.7".parse().ok();
    rig.backend.store.lock().put(clients_claim("a", "by-ip", State::Ready { pod_ip }));
    rig.backend.store.lock().put(clients_claim("b", "by-name", READY));
    rig.backend.store.lock().tell(Change::Stale("it is down".into()));
    assert!(
        matches!(rig.lease(sandbox("by-ip")).await, Err(Refusal::Unavailable(text)) if text.contains("it is down"))
    );
    assert_eq!(rig.lease(sandbox("by-name")).await.unwrap().route().pod_ip, None);
    rig.backend.store.lock().tell(Change::Current);
    assert_eq!(rig.lease(sandbox("by-ip")).await.unwrap().route().pod_ip, pod_ip);
}

#[tokio::test]
async fn direct_reads_are_made_up_to_their_limit_and_no_further() {
    let limit = READS_PER_SECOND.get() as usize;
    for (asked, reads) in [(limit, limit..=limit), (limit * 50, limit..=limit * 5)] {
        let rig = Rig::new().await;
        let answers = join_all((0..asked).map(|n| rig.lease(sandbox(&format!("unknown-{n}"))))).await;
        assert!(answers.iter().all(|answer| matches!(answer, Err(Refusal::NotFound(_)))));
        assert!(reads.contains(&rig.backend.count("get")));
    }
}
