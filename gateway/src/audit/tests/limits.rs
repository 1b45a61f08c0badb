use super::*;
use crate::audit::{
    Filter,
    filter::{MAX_AWAITED, Matcher},
};

#[tokio::test]
async fn a_search_forgets_the_oldest_unfinished_requests() {
    let folder = Folder::new();
    folder.write(1).await;
    let lines = folder.lines();
    let [decision, outcome] =
        [r#""type":"decision""#, r#""type":"outcome""#].map(|kind| lines.iter().find(|it| it.contains(kind)).unwrap());
    let filter = Filter { kind: Some(Kind::Decision), outcomes: true, ..Filter::default() };
    let mut matcher = Matcher::new(&filter).unwrap();
    let mut accepts = |line: &str, request: usize| {
        matcher.accept(line.replace(r#""r0""#, &format!(r#""r{request}""#)).as_bytes()).unwrap().is_some()
    };
    assert!((0..=2 * MAX_AWAITED).all(|request| accepts(decision, request)));
    assert!(accepts(outcome, MAX_AWAITED));
    assert!(!accepts(outcome, MAX_AWAITED - 1));
}
