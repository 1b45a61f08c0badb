use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use jiff::SignedDuration;

use super::{Rig, from_now, memory::READY, session, until};
use crate::{
    refusal::Refusal,
    session::{Change, Claim, Milestone, Opening, Owner, State, ending::Reason, keeper::WRITES},
};

#[test]
fn claim_names_are_stable_and_keep_their_parts_apart() {
    let name = |issuer: &str, subject: &str| {
        let owner = Owner { issuer: issuer.into(), subject: subject.into(), session: "s".parse().unwrap() };
        owner.claim_name(&"acme".parse().unwrap())
    };
    assert_eq!(&*name("corp", "agent"), "sg-07a4c2839ca23580635a551040ef8536");
    assert_ne!(name("corp", "agent"), name("corpa", "gent"));
}

#[tokio::test]
async fn a_live_session_makes_no_call() {
    let rig = Rig::new().await;
    let uid = rig.visit("a").await.unwrap();
    assert_eq!(rig.visit("a").await.unwrap(), uid);
    assert_eq!(rig.backend.store.lock().calls, ["create"]);
}

#[tokio::test]
async fn one_create_serves_all_who_wait_even_if_its_caller_leaves() {
    let rig = Rig::new().await;
    let gate = rig.backend.gate.write().await;
    let first = rig.spawn_visit("a");
    until(|| rig.backend.count("create") == 1).await;
    let others: Vec<_> = (0..20).map(|_| rig.spawn_visit("a")).collect();
    tokio::task::yield_now().await;
    first.abort();
    drop(gate);
    assert!(try_join_all(others).await.unwrap().iter().all(Result::is_ok));
    assert_eq!(rig.backend.count("create"), 1);
    assert_eq!(*rig.milestones.lock(), [Milestone::Opened]);
}

#[tokio::test]
async fn claims_still_being_made_count_against_the_cap() {
    let rig = Rig::with(|tenant| tenant.limits.sessions = 2).await;
    let gate = rig.backend.gate.write().await;
    let within = [rig.spawn_visit("a"), rig.spawn_visit("b")];
    until(|| rig.backend.count("create") == 2).await;
    assert!(matches!(rig.visit("c").await, Err(Refusal::OverQuota(text)) if text.contains("limits.sessions")));
    drop(gate);
    assert!(try_join_all(within).await.unwrap().iter().all(Result::is_ok));
    rig.end("a").await;
    rig.visit("c").await.unwrap();
}

#[tokio::test]
async fn old_news_from_the_watch_never_brings_back_an_ended_sandbox() {
    let rig = Rig::new().await;
    rig.backend.store.lock().lag = Some(Vec::new());
    let first = rig.visit("a").await.unwrap();
    rig.end("a").await;
    let second = rig.visit("a").await.unwrap();
    assert_ne!(first, second);
    let news = rig.backend.store.lock().lag.take().unwrap();
    for change in news {
        rig.backend.store.lock().tell(change);
        assert_eq!(rig.visit("a").await.unwrap(), second);
    }
    assert_eq!(*rig.milestones.lock(), [Milestone::Opened, Milestone::Ended(Reason::Deleted), Milestone::Opened]);
}

#[tokio::test]
async fn a_slow_answer_never_brings_back_a_removed_claim() {
    let rig = Rig::new().await;
    rig.visit("a").await.unwrap();
    let answer = rig.backend.store.lock().only();
    rig.backend.store.lock().remove(&answer.name);
    assert!(rig.sessions.ledger(&rig.caller).unwrap().learn(answer).is_none());
    assert_eq!(rig.sessions.live(), 0);
}

#[tokio::test]
async fn a_listing_drops_what_it_lacks_but_keeps_what_is_newer() {
    let rig = Rig::new().await;
    rig.visit("old").await.unwrap();
    let version = rig.backend.store.lock().only().version;
    rig.visit("new").await.unwrap();
    rig.backend.store.lock().tell(Change::Listed { claims: Vec::new(), version });
    let needs_claim = async |id| rig.sessions.look_up(&rig.caller, &session(id)).await.unwrap().needs_claim();
    assert!(needs_claim("old").await);
    assert!(!needs_claim("new").await);
}

#[tokio::test]
async fn a_claim_that_looks_expired_is_spared_if_another_replica_renewed_it() {
    let rig = Rig::new().await;
    let uid = rig.visit("a").await.unwrap();
    {
        let mut store = rig.backend.store.lock();
        store.change(|claim| claim.expires = from_now(-1));
        store.lag = Some(Vec::new());
        store.change(|claim| claim.expires = from_now(3600));
    }
    assert_eq!(rig.visit("a").await.unwrap(), uid);
    assert_eq!(*rig.milestones.lock(), [Milestone::Opened]);
}

#[tokio::test]
async fn an_end_takes_the_claim_that_the_watch_has_not_shown_yet() {
    let rig = Rig::new().await;
    rig.visit("a").await.unwrap();
    {
        let mut store = rig.backend.store.lock();
        let first = store.only();
        store.lag = Some(Vec::new());
        store.remove(&first.name);
        store.put(Claim { uid: "next".into(), ..first });
    }
    rig.end("a").await;
    assert!(rig.backend.store.lock().claims.is_empty());
}

#[tokio::test]
async fn an_expired_claim_is_deleted_where_no_controller_does_it() {
    let rig = Rig::new().await;
    rig.visit("a").await.unwrap();
    rig.backend.store.lock().change(|claim| claim.expires = from_now(-10));
    until(|| rig.backend.store.lock().claims.is_empty()).await;
    assert_eq!(*rig.milestones.lock(), [Milestone::Opened, Milestone::Ended(Reason::Expired)]);
}

#[tokio::test]
async fn a_held_lease_keeps_a_whole_ttl_on_the_claim_and_never_passes_the_lifetime() {
    let rig = Rig::with(|tenant| tenant.max_lifetime_seconds = 5000).await;
    let _lease = rig.lease(session("a")).await.unwrap();
    let expires = || rig.backend.store.lock().only().expires;
    rig.backend.store.lock().change(|claim| claim.expires = from_now(3900));
    tokio::time::sleep(Duration::from_millis(1200)).await;
    assert_eq!(rig.backend.count("extend"), 0);

    rig.backend.store.lock().change(|claim| claim.expires = from_now(3590));
    until(|| expires() > from_now(3800)).await;

    rig.backend.store.lock().change(|claim| {
        claim.created -= SignedDuration::from_secs(4000);
        claim.expires = from_now(100);
    });
    until(|| expires() > from_now(900)).await;
    tokio::time::sleep(Duration::from_millis(1200)).await;
    assert!(expires() < from_now(1002));
    assert_eq!(rig.backend.count("extend"), 2);
}

#[tokio::test]
async fn renewals_past_the_limit_wait_their_turn() {
    let rig = Rig::new().await;
    for n in 0..=WRITES {
        rig.visit(&n.to_string()).await.unwrap();
    }
    let gate = rig.backend.gate.write().await;
    let claims = rig.backend.store.lock().claims.clone();
    for claim in claims.into_values() {
        rig.backend.store.lock().put(Claim { expires: from_now(100), ..claim });
    }
    until(|| rig.backend.count("extend") >= WRITES).await;
    tokio::time::sleep(Duration::from_millis(600)).await;
    assert_eq!(rig.backend.count("extend"), WRITES);
    drop(gate);
    until(|| rig.backend.store.lock().claims.values().all(|claim| claim.expires > from_now(3000))).await;
}

#[tokio::test]
async fn a_ttl_is_at_least_a_second_and_at_most_the_lifetime() {
    let rig = Rig::with(|tenant| tenant.max_lifetime_seconds = 600).await;
    let open = async |ttl_seconds| {
        let place = rig.sessions.look_up(&rig.caller, &session("a")).await.unwrap();
        rig.sessions.open(&rig.caller, place, Opening { ttl_seconds, ..Opening::default() }).await
    };
    assert!(matches!(open(Some(0)).await, Err(Refusal::BadRequest(_))));
    open(Some(u32::MAX)).await.unwrap();
    let expires = rig.backend.store.lock().only().expires;
    assert!(from_now(500) < expires && expires < from_now(602));
}

#[tokio::test]
async fn all_who_wait_hear_why_a_claim_failed_and_the_next_request_starts_afresh() {
    let rig = Rig::new().await;
    rig.backend.store.lock().born = Some(State::Pending("starting".into()));
    let waiting: Vec<_> = (0..5).map(|_| rig.spawn_visit("a")).collect();
    until(|| rig.sessions.live() == 1).await;
    rig.backend.store.lock().change(|claim| claim.state = State::Failed("PodFailed".into()));
    for answer in join_all(waiting).await {
        assert!(matches!(answer.unwrap(), Err(Refusal::Gone(text)) if text.contains("PodFailed")));
    }
    assert_eq!(rig.backend.count("delete"), 1);
    rig.backend.store.lock().born = None;
    rig.visit("a").await.unwrap();
}

#[tokio::test]
async fn a_passing_failure_does_not_end_a_session() {
    let rig = Rig::new().await;
    rig.backend.store.lock().born = Some(State::Failing("no pod".into()));
    let waiting = rig.spawn_visit("a");
    until(|| rig.sessions.live() == 1).await;
    rig.backend.store.lock().change(|claim| claim.state = READY);
    waiting.await.unwrap().unwrap();
    assert_eq!(rig.backend.count("delete"), 0);
}

#[tokio::test]
async fn readiness_is_found_behind_a_stuck_watch_with_one_read_for_all() {
    let rig = Rig::new().await;
    rig.backend.store.lock().born = Some(State::Pending("starting".into()));
    let waiting: Vec<_> = (0..20).map(|_| rig.spawn_visit("a")).collect();
    until(|| rig.sessions.live() == 1).await;
    rig.backend.store.lock().lag = Some(Vec::new());
    rig.backend.store.lock().change(|claim| claim.state = READY);
    assert!(try_join_all(waiting).await.unwrap().iter().all(Result::is_ok));
    assert!(rig.backend.count("get") < 5);
    rig.backend.store.lock().catch_up();
    assert_eq!(rig.sessions.live(), 1);
}

#[tokio::test]
async fn a_session_that_ends_while_policies_decide_is_not_reopened_without_them() {
    let rig = Rig::new().await;
    rig.visit("a").await.unwrap();
    let place = rig.sessions.look_up(&rig.caller, &session("a")).await.unwrap();
    rig.end("a").await;
    let opened = rig.sessions.open(&rig.caller, place, Opening::default()).await;
    assert!(matches!(opened, Err(Refusal::Unavailable(_))));
    assert_eq!(rig.backend.count("create"), 1);
}
