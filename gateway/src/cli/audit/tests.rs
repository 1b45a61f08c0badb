use super::requests::Window;
use crate::audit::{Log, Record, record::Kind, tests::run};

/// The decision and the outcome of one command.
pub async fn request(command: &str) -> (Record, Record) {
    let (log, folder) = Log::temporary();
    run(&log, "r", command).await;
    log.seal().await;
    let find = |kind| Log::records_in(&folder).into_iter().find(|record| record.kind == kind).unwrap();
    (find(Kind::Decision), find(Kind::Outcome))
}

#[tokio::test]
async fn a_decision_waits_for_its_outcome_until_the_window_is_full() {
    let (decision, outcome) = request("true").await;
    for (queued, joined) in [(10, true), (11, false)] {
        let mut window = Window::new(100);
        window.push(decision.clone(), 90);
        window.push(Record { kind: Kind::Config, ..outcome.clone() }, queued);
        let early = window.pop();
        window.push(outcome.clone(), 10);
        let entries: Vec<_> = early.into_iter().chain(std::iter::from_fn(|| window.pop())).collect();
        assert_eq!((entries[0].outcome.is_some(), entries.len()), (joined, if joined { 2 } else { 3 }));
    }
}

#[tokio::test]
async fn a_timeline_tells_effects_in_place_of_long_commands() {
    let blob = "cHJpbnQoMSkK".repeat(10);
    let cases = [
        ("pytest -q", "ran `pytest -q`"),
        ("rm -rf build", "deleted build; ran `rm -rf build`"),
        (&format!("mkdir -p src && echo {blob} | base64 -d > src/app.py"), "wrote src/app.py; ran mkdir, echo, base64"),
        (&format!("cat /etc/hosts 2>/dev/null # {blob}"), "read /etc/hosts; ran cat"),
        (&format!("touch a b c d e f # {blob}"), "wrote a, b, c, d and 2 more; ran touch"),
    ];
    for (command, expected) in cases {
        let ((record, outcome), mut out) = (request(command).await, Vec::new());
        let entry = super::requests::Entry { record, outcome: Some(outcome) };
        super::timeline::Timeline::new(jiff::tz::TimeZone::UTC).write(&mut out, &entry).unwrap();
        let told = String::from_utf8(out).unwrap();
        assert!(told.ends_with(&format!("  {expected}\n")) && told.contains("session s1, user alice"), "{told}");
    }
}
