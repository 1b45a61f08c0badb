//! Records in words.

use std::borrow::Cow;

use crate::{
    audit::{
        Record,
        record::{ActionKind, Kind},
    },
    cli::text::counted,
};

/// What a record is about: a command as it is, and anything else as a phrase.
pub fn subject(record: &Record) -> Cow<'_, str> {
    let text = |field: &Option<String>| field.clone().unwrap_or_default();
    let because = |field: &Option<String>| field.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
    let times = record.count.map(|count| format!(" ({})", counted(count, "time"))).unwrap_or_default();
    Cow::Owned(match record.kind {
        Kind::Decision => match record.action {
            Some(ActionKind::Execute) | None => return record.command.as_deref().unwrap_or_default().into(),
            Some(ActionKind::Open) => "open the session".into(),
            Some(ActionKind::Http) => {
                format!("{} :{}{}", text(&record.method), record.port.unwrap_or_default(), text(&record.path))
            }
            Some(action) => format!("{} {}", action.as_str(), text(&record.path)),
        },
        Kind::Outcome => format!("request {} ended{}", text(&record.request), because(&record.error)),
        Kind::Refused => format!("refused{times}{}", because(&record.reason)),
        Kind::AuthFailed => {
            let from = record.peer.as_ref().map(|peer| format!(" from {peer}")).unwrap_or_default();
            format!("failed authentication{from}{times}{}", because(&record.reason))
        }
        Kind::SessionOpened => "session opened".into(),
        Kind::SessionEnded => format!("session ended{}", because(&record.reason)),
        Kind::Policy => format!("policy {} {}{}", text(&record.policy), text(&record.change), because(&record.error)),
        Kind::Config if record.error.is_some() => format!("configuration refused{}", because(&record.error)),
        Kind::Config => "configuration loaded".into(),
        Kind::Start => format!("replica {} started", record.replica),
        Kind::Checkpoint => {
            format!("replica {} signed record {}{}", record.replica, record.seq, because(&record.reason))
        }
        Kind::Retention => format!("retention deleted {}{}", text(&record.file), because(&record.reason)),
        Kind::Lost => format!("{} lost in a stall", counted(record.count.unwrap_or_default(), "record")),
    })
}

/// How a request ended: `exit 0`, or its status.
pub fn ending(outcome: &Record) -> Option<String> {
    let exit = outcome.exit_code.map(|code| format!("exit {code}"));
    exit.or_else(|| outcome.status.map(|status| format!("status {status}")))
        .or_else(|| outcome.caller_left.then(|| "caller left".into()))
}

/// The rules that would have denied a request, but for monitor mode.
pub fn monitored(record: &Record) -> Vec<String> {
    record
        .monitored()
        .map(|verdict| format!("{}/{}", verdict.policy, verdict.rule.as_deref().unwrap_or_default()))
        .collect()
}
