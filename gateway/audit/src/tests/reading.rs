use std::io::{Cursor, Write};

use flate2::{Compression, write::GzEncoder};

use super::*;
use crate::{
    Filter,
    filter::{MAX_AWAITED, Matcher},
    read::{Input, MAX_LINE, Merge},
    rotation, time,
};

fn stream(text: impl Into<Vec<u8>>) -> Input {
    Input::of_stream("stream", Cursor::new(text.into()), Arc::new(())).unwrap()
}

fn drain(input: &mut Input) -> Vec<String> {
    std::iter::from_fn(|| input.advance().unwrap().then(|| String::from_utf8(input.line().into()).unwrap())).collect()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn records_are_found_as_kubectl_and_editors_leave_them() {
    let folder = Folder::new();
    folder.write(2).await;
    let lines = folder.lines();
    let forms = [
        ("", "\r\n"),
        ("\u{feff}", "\n"),
        ("[pod/sandgate-0/gateway] ", "\n"),
        ("2027-01-02T09:20:29.123456789Z ", "\n"),
        ("[pod/sandgate-0/gateway] 2027-01-02T10:20:29.123456789+01:00 ", "\n"),
        ("2027-01-02T09:20:29.123456789Z stdout F ", "\n"),
    ];
    for (before, after) in forms {
        let noisy = |line| format!("{before}2027-01-02T09:20:29.1Z  WARN bad path {line}{after}{before}{line}{after}");
        let text: String = lines.iter().map(noisy).collect();
        assert_eq!(drain(&mut stream(text.trim_end())), lines, "{before}");
        let (start, rest) = text.as_bytes().split_at(999);
        assert_eq!(drain(&mut stream([gzip(start), gzip(rest)].concat())), lines, "{before}");
    }
}

#[tokio::test]
async fn a_line_past_the_limit_is_unreadable_and_the_next_is_not() {
    let folder = Folder::new();
    folder.write(0).await;
    let line = &folder.lines()[0];
    for (length, readable) in [(MAX_LINE, true), (MAX_LINE + 1, false)] {
        let long = line.replacen("\"version\":\"", &format!("\"version\":\"{}", "x".repeat(length - line.len())), 1);
        let found = drain(&mut stream(format!("{long}\n{line}\n")));
        assert_eq!((Record::parse(found[0].as_bytes()).is_ok(), &found[1]), (readable, line));
    }
}

#[tokio::test]
async fn rotated_files_are_read_once_and_in_order_however_they_are_named() {
    let mut folder = Folder::new();
    folder.options.rotate_bytes = 4000;
    let last = folder.write(20).await.seq;
    let oldest = rotation::closed(&folder.file()).unwrap().remove(0).path;
    fs::write(oldest.with_extension("jsonl.gz"), gzip(&fs::read(&oldest).unwrap())).unwrap();
    fs::remove_file(oldest).unwrap();
    let closed: Vec<_> =
        rotation::closed(&folder.file()).unwrap().into_iter().map(|closed| closed.path).rev().collect();
    let apart = tempfile::tempdir().unwrap();
    for (number, file) in [folder.file()].iter().chain(&closed).enumerate() {
        fs::copy(file, apart.path().join(format!("{number}.log"))).unwrap();
    }
    for names in
        [vec![folder.file()], vec![folder.path("")], [vec![folder.file()], closed].concat(), vec![apart.path().into()]]
    {
        let numbers: Vec<_> = read(&names).iter().map(|record| record.seq).collect();
        assert!(numbers.len() as u64 >= last && numbers.iter().copied().eq(1..=numbers.len() as u64), "{names:?}");
    }
}

#[tokio::test]
async fn a_follower_misses_nothing_across_rotations() {
    let mut folder = Folder::new();
    folder.options.rotate_bytes = 3000;
    let log = folder.open().await;
    let mut input = inputs(&[folder.file()]).remove(0);
    let mut seen = Vec::new();
    for number in 0..60 {
        run(&log, "r", "true").await;
        if number % 13 < 3 {
            seen.extend(drain(&mut input));
        }
    }
    log.seal().await;
    seen.extend(drain(&mut input));
    let records: Vec<_> = seen.iter().map(|line| Record::parse(line.as_bytes()).unwrap()).collect();
    assert!(records.iter().map(|record| record.seq).eq(1..=records.len() as u64));
    assert_eq!(of_kind(records, RecordKind::Outcome).len(), 60);
}

#[tokio::test]
async fn replicas_are_merged_by_time() {
    let folders = [Folder::new(), Folder::new()];
    let logs = [folders[0].open().await, folders[1].open().await];
    for number in 0..6 {
        run(&logs[number % 2], &number.to_string(), "true").await;
    }
    let mut merge = Merge::new(inputs(&[folders[1].file(), folders[0].file()]));
    let mut records = Vec::new();
    while let Some(input) = merge.advance().unwrap() {
        records.push(Record::parse(input.line()).unwrap());
    }
    assert_eq!(
        of_kind(records, RecordKind::Decision)
            .into_iter()
            .filter_map(|record| record.common.request)
            .collect::<String>(),
        "012345"
    );
}

#[tokio::test]
async fn each_filter_finds_its_records_and_no_mere_mention() {
    let folder = Folder::new();
    let log = folder.open().await;
    let requests = [
        ("a", "acme", "alice", "git add src/app.py", Mode::Enforce, None),
        ("b", "acme", "bob", "sudo rm -rf /workspace/src", Mode::Enforce, Some("no")),
        ("c", "beta", "zoë \"z\"", "cat /etc/passwd", Mode::Monitor, Some("no")),
        ("d", "beta", "git", r#"echo "alice" "acme" "no" '"decision":"deny"' > /etc/passwd.old"#, Mode::Monitor, None),
    ];
    for (request, tenant, user, command, mode, message) in requests {
        decide(&log, request, &caller(tenant, user), &Operation::script(command), &decision_of(mode, message))
            .await
            .unwrap();
        log.outcome(&OutcomeEntry { request, tenant, ..OutcomeEntry::default() });
    }
    log.seal().await;
    let second = of_kind(folder.records(), RecordKind::Decision)[1].time;
    let cases = [
        ("tenant=acme", "aAbB"),
        ("user=alice", "a"),
        ("user=alice&outcomes=true", "aA"),
        ("user=agent", "abcd"),
        ("user=zo%C3%AB+%22z%22", "c"),
        ("session=s1&tenant=beta", "cd"),
        ("request=c", "cC"),
        ("type=outcome", "ABCD"),
        ("action=upload", ""),
        ("decision=deny", "b"),
        ("decision=allow", "acd"),
        ("decision=monitor", "c"),
        ("rule=no", "bc"),
        ("policy=guard&rule=no", "bc"),
        ("policy=other", ""),
        ("program=git", "a"),
        ("program=rm", "b"),
        ("path=/etc/passwd", "c"),
        ("path=/etc/", "cd"),
        ("path=passwd", "c"),
        ("path=*.old", "d"),
        ("path=/workspace/src/deep/file", "b"),
        (&format!("type=decision&since={second}"), "bcd"),
        (&format!("type=decision&until={second}"), "a"),
    ];
    for (query, expected) in cases {
        let mut matcher = Matcher::new(&serde_urlencoded::from_str(query).unwrap()).unwrap();
        let name = |record: Record| {
            record
                .common
                .request
                .as_deref()
                .map(|id| if record.kind() == RecordKind::Outcome { id.to_uppercase() } else { id.into() })
        };
        let found: String =
            folder.lines().iter().filter_map(|line| name(matcher.accept(line.as_bytes()).unwrap()?)).collect();
        assert_eq!(found, expected, "{query}");
    }
}

#[tokio::test]
async fn a_search_forgets_the_oldest_unfinished_requests() {
    let folder = Folder::new();
    folder.write(1).await;
    let lines = folder.lines();
    let [decision, outcome] =
        [r#""type":"decision""#, r#""type":"outcome""#].map(|kind| lines.iter().find(|it| it.contains(kind)).unwrap());
    let filter = Filter { kind: Some(RecordKind::Decision), outcomes: true, ..Filter::default() };
    let mut matcher = Matcher::new(&filter).unwrap();
    let mut accepts = |line: &str, request: usize| {
        matcher.accept(line.replace(r#""r0""#, &format!(r#""r{request}""#)).as_bytes()).unwrap().is_some()
    };
    assert!((0..=2 * MAX_AWAITED).all(|request| accepts(decision, request)));
    assert!(accepts(outcome, MAX_AWAITED));
    assert!(!accepts(outcome, MAX_AWAITED - 1));
}

#[test]
fn times_are_read_as_people_type_them() {
    let thursday = "2027-01-07T12:00:00+01:00[+01:00]".parse().unwrap();
    let cases = [
        ("2027-01-05T08:00:00Z", "2027-01-05T08:00:00Z"),
        ("2027-01-05 14:30", "2027-01-05T13:30:00Z"),
        ("2027-01-05", "2027-01-04T23:00:00Z"),
        ("Tuesday", "2027-01-04T23:00:00Z"),
        ("fri", "2026-12-31T23:00:00Z"),
        ("thursday", "2027-01-06T23:00:00Z"),
        ("yesterday", "2027-01-05T23:00:00Z"),
        ("90m", "2027-01-07T09:30:00Z"),
        ("2 days ago", "2027-01-05T11:00:00Z"),
    ];
    for (text, expected) in cases {
        assert_eq!(time::instant_at(text, &thursday), expected.parse().ok(), "{text}");
    }
    assert_eq!(time::day_at("today", &thursday).unwrap().1, "2027-01-07T23:00:00Z".parse().unwrap());
    assert_eq!(time::instant_at("soon", &thursday), None);
}
