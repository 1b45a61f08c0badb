//! How the answers of several policies combine.

use sandgate_model::{
    Layer::{Platform, Tenant},
    Mode::{Enforce, Monitor},
    Outcome, PolicyMarks,
};

use super::*;

// The addresses of the fields of an answer.
const VERDICT: usize = 256;
const MARKS: usize = 280;
const EGRESS_TERMS: usize = 292;

/// The text that rules and marks are cut from.
const LETTERS: &str = r#"(data (i32.const 2048) "abcdefghijklmnopqrstuvwxyz")"#;

fn deny() -> String {
    store(VERDICT, &[1, 2048, 1])
}

fn ask() -> String {
    store(VERDICT, &[2, 2048, 1])
}

fn grant() -> String {
    store(EGRESS_TERMS, &[1])
}

/// Returns the marks `a`, `b` and so on, each with a value of `length` bytes.
fn set_marks(count: usize, length: usize) -> String {
    let pairs: Vec<_> = (0..count).flat_map(|index| [2048 + index, 1, 2048, length]).collect();
    store(1024, &pairs) + &store(MARKS, &[1, 1024, count])
}

/// Denies if the context holds any mark.
fn deny_if_marked() -> String {
    format!("(if (i32.load offset=68 (local.get $arguments)) (then {}))", deny())
}

async fn chain_for(actions: u16, members: &[(Layer, Mode, String)]) -> Chain {
    let mut policies = Vec::new();
    for (index, (layer, mode, check)) in members.iter().enumerate() {
        let module = component(actions, LETTERS, check);
        policies.push(load_as(module, &format!("p{index}"), *layer, *mode, json!({})).await.unwrap());
    }
    Chain::new(policies, SlowCallQueue::default())
}

async fn run(members: &[(Layer, Mode, String)], marks: &Marks) -> Decision {
    decide(&chain_for(EXECUTE, members).await, &Operation::script("true"), marks).await
}

fn egress(path: &str) -> Operation {
    operation(json!({ "action": "egress", "host": "example.com", "port": 443, "method": "GET", "path": path }))
}

#[tokio::test]
async fn a_later_denial_beats_a_question() {
    let decision = run(&[(Platform, Enforce, ask()), (Tenant, Enforce, deny())], Marks::NONE).await;
    assert!(matches!(decision.outcome(), Outcome::Deny(denial) if denial.policy == "p1"));
}

#[tokio::test]
async fn each_enforced_question_goes_to_its_own_approvers() {
    let delegated = ask() + &store(VERDICT + 20, &[1]);
    let members = [
        (Platform, Enforce, ask()),
        (Platform, Enforce, delegated),
        (Platform, Monitor, ask()),
        (Tenant, Enforce, ask()),
    ];
    let decision = run(&members, Marks::NONE).await;
    assert_eq!(decision.questions().map(|it| it.approvers).collect::<Vec<_>>(), [Platform, Tenant, Tenant]);
}

#[tokio::test]
async fn a_policy_sees_only_its_own_marks() {
    let marks = run(&[(Tenant, Enforce, set_marks(1, 1))], Marks::NONE).await.marks.unwrap();
    let same_name_in_other_layer = (Platform, Enforce, deny_if_marked());
    let other_name = (Tenant, Enforce, deny_if_marked());
    assert_eq!(rule(&run(&[same_name_in_other_layer, other_name], &marks).await), None);
    assert_eq!(rule(&run(&[(Tenant, Enforce, deny_if_marked())], &marks).await), Some("a"));
}

#[tokio::test]
async fn marks_are_reported_only_when_they_change() {
    let first = run(&[(Tenant, Enforce, set_marks(1, 2))], Marks::NONE).await;
    let marks = first.marks.unwrap();
    assert_eq!(marks.of(&first.policies[0]), Some(&PolicyMarks::from([("a".into(), "ab".into())])));
    assert_eq!(run(&[(Tenant, Enforce, set_marks(1, 2))], &marks).await.marks, None);
    assert_eq!(run(&[(Tenant, Enforce, set_marks(0, 0))], Marks::NONE).await.marks, None);
    assert_eq!(run(&[(Tenant, Enforce, set_marks(0, 0))], &marks).await.marks.as_ref(), Some(Marks::NONE));
}

#[tokio::test]
async fn a_denial_changes_no_marks_but_a_question_or_a_monitored_policy_does() {
    let cases = [
        (vec![(Tenant, Enforce, set_marks(1, 1) + &deny())], false),
        (vec![(Tenant, Monitor, set_marks(1, 1) + &deny())], false),
        (vec![(Tenant, Enforce, set_marks(1, 1)), (Tenant, Enforce, deny())], false),
        (vec![(Tenant, Enforce, set_marks(1, 1) + &ask())], true),
        (vec![(Tenant, Monitor, set_marks(1, 1))], true),
    ];
    for (index, (members, changes)) in cases.iter().enumerate() {
        assert_eq!(run(members, Marks::NONE).await.marks.is_some(), *changes, "case {index}");
    }
}

#[tokio::test]
async fn marks_are_limited_in_number_and_size() {
    for (count, length, fits) in [(16, 1, true), (17, 1, false), (1, 1023, true), (1, 1024, false)] {
        let enforced = run(&[(Tenant, Enforce, set_marks(count, length))], Marks::NONE).await;
        assert_eq!(rule(&enforced), (!fits).then_some("marks-limit"));
        let monitored = run(&[(Tenant, Monitor, set_marks(count, length))], Marks::NONE).await;
        assert_eq!((rule(&monitored), monitored.marks.is_some()), (None, fits));
    }
}

#[tokio::test]
async fn egress_needs_a_grant() {
    let allow = String::new;
    let cases = [
        (vec![], Some("unlisted-host")),
        (vec![(Platform, Enforce, allow())], Some("unlisted-host")),
        (vec![(Platform, Enforce, ask())], Some("unlisted-host")),
        (vec![(Platform, Enforce, grant())], None),
        (vec![(Platform, Enforce, grant()), (Tenant, Enforce, deny())], Some("a")),
        (vec![(Platform, Monitor, deny())], None),
        (vec![(Platform, Monitor, "unreachable".into())], None),
        (vec![(Tenant, Enforce, grant())], Some("unlisted-host")),
        (vec![(Platform, Enforce, allow()), (Tenant, Enforce, grant())], None),
        (vec![(Platform, Enforce, allow()), (Tenant, Monitor, grant())], Some("unlisted-host")),
        (vec![(Platform, Enforce, deny()), (Tenant, Enforce, grant())], Some("a")),
    ];
    for (index, (members, expected)) in cases.iter().enumerate() {
        let decision = decide(&chain_for(EGRESS, members).await, &egress("/"), Marks::NONE).await;
        assert_eq!(rule(&decision), *expected, "case {index}");
    }
}

#[tokio::test]
async fn a_credential_in_a_url_does_not_open_egress() {
    let request = egress(concat!("/?key=AKIA", "QYLPMN5HHHFPZAM2"));
    for members in
        [vec![(Platform, Monitor, deny())], vec![(Platform, Enforce, String::new()), (Tenant, Enforce, grant())]]
    {
        let decision = decide(&chain_for(0, &members).await, &request, Marks::NONE).await;
        assert_ne!(decision.operation[0], sandgate_model::Verdict::Skipped);
        assert_eq!(rule(&decision), Some("unlisted-host"));
    }
}

#[tokio::test]
async fn a_tenants_monitored_policy_cannot_turn_on_inspection() {
    for (mode, inspects) in [(Enforce, true), (Monitor, false)] {
        let members = [(Platform, Enforce, grant()), (Tenant, mode, store(EGRESS_TERMS, &[2]))];
        assert_eq!(decide(&chain_for(EGRESS, &members).await, &egress("/"), Marks::NONE).await.inspect, inspects);
    }
}
