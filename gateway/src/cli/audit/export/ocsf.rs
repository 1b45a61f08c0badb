//! Events of the Open Cybersecurity Schema Framework.

use serde_json::{Value, json};

use crate::{
    audit::{
        Record,
        record::{ActionKind, Kind},
    },
    cli::{
        audit::{
            requests::Entry,
            text::{monitored, subject},
        },
        text::shortened,
    },
};

const VERSION: &str = "1.5.0";

const FILE_ACTIVITY: u32 = 1001;
const PROCESS_ACTIVITY: u32 = 1007;
const AUTHENTICATION: u32 = 3002;
const ENTITY_MANAGEMENT: u32 = 3004;
const APPLICATION_LIFECYCLE: u32 = 6002;
const API_ACTIVITY: u32 = 6003;

/// In every enumeration, the value that a sibling field names.
const OTHER: u32 = 99;

pub fn event(entry: &Entry) -> Value {
    let (record, end) = (&entry.record, entry.end());
    let (class, activity, own) = classify(entry);
    let failed = record.denial.is_some()
        || end.error.is_some()
        || matches!(record.kind, Kind::AuthFailed | Kind::Lost)
        || end.status.is_some_and(|status| status >= 400)
        || end.exit_code.is_some_and(|code| code != 0);
    let unfinished = record.kind == Kind::Decision && end.status.is_none();
    let mut event = json!({
        "category_uid": class / 1000,
        "class_uid": class,
        "activity_id": activity,
        "activity_name": (activity == OTHER).then(|| operation(record)),
        "type_uid": class * 100 + activity,
        "time": record.time.as_millisecond(),
        "duration": end.micros.map(|micros| micros.total / 1000),
        "count": record.count,
        "message": record.denial.as_ref().map_or(shortened(&subject(record), 200), |denial| denial.message.as_str().into()),
        "severity_id": severity(record),
        "status_id": if failed { 2 } else if unfinished { 0 } else { 1 },
        "status_code": end.status.map(|status| status.to_string()),
        "status_detail": end.error.as_ref().or(record.reason.as_ref()),
        "actor": actor(record),
        "metadata": {
            "version": VERSION,
            "product": product(),
            "profiles": ["host", "security_control"],
            "uid": format!("{}-{}", record.chain, record.seq),
            "correlation_uid": record.request,
            "tenant_uid": record.tenant,
            "log_name": record.replica,
            "event_code": record.kind.as_str(),
        },
        "unmapped": {
            "scope": record.scope,
            "trace": record.trace,
            "programs": record.programs,
            "secrets": record.secrets,
            "would_deny": monitored(record),
            "masked": record.masked || end.masked,
            "hash": record.hash,
        },
    });
    for (key, value) in [own, control(record)].iter().filter_map(Value::as_object).flatten() {
        event[key] = value.clone();
    }
    drop_nulls(&mut event);
    event
}

/// The class, its activity, and the fields of that class.
fn classify(entry: &Entry) -> (u32, u32, Value) {
    let (record, end) = (&entry.record, entry.end());
    let sandbox = end.sandbox.as_deref().or(record.sandbox.as_deref()).unwrap_or("unknown");
    let device = json!({"type_id": OTHER, "type": "Sandbox", "name": sandbox, "uid": end.claim_uid});
    let file = |activity, type_id: u32| {
        let path = record.path.as_deref().unwrap_or_default();
        let hashes = end.sha256.as_ref().map(|sha256| json!([{"algorithm_id": 3, "value": sha256}]));
        let file = json!({"name": path.rsplit('/').next(), "path": path, "type_id": type_id, "size": end.size, "hashes": hashes});
        (FILE_ACTIVITY, activity, json!({"file": file, "device": device}))
    };
    let entity = |activity, kind: &str, name: Option<&str>, uid: &Option<String>| {
        (
            ENTITY_MANAGEMENT,
            activity,
            json!({"entity": {"type_id": OTHER, "type": kind, "name": name.unwrap_or(kind), "uid": uid}}),
        )
    };
    match (record.kind, record.action) {
        (Kind::Decision, Some(ActionKind::Execute)) => {
            let process = json!({"uid": record.request, "name": record.programs.first(), "cmd_line": record.command});
            (PROCESS_ACTIVITY, 1, json!({"process": process, "device": device, "exit_code": end.exit_code}))
        }
        (Kind::Decision, Some(ActionKind::Upload)) => file(1, 1),
        (Kind::Decision, Some(ActionKind::Download)) => file(2, 1),
        (Kind::Decision, Some(ActionKind::List)) => file(2, 2),
        (Kind::Decision, Some(ActionKind::Exists)) => file(8, 0),
        (Kind::Decision | Kind::Outcome | Kind::Refused, _) => {
            let source = json!({"name": record.subject.as_deref().unwrap_or("unknown")});
            (API_ACTIVITY, OTHER, json!({"api": {"operation": operation(record)}, "src_endpoint": source}))
        }
        (Kind::AuthFailed, _) => {
            let source = record.peer.as_ref().map(|ip| json!({"ip": ip}));
            (
                AUTHENTICATION,
                1,
                json!({"user": {"name": "unknown"}, "service": {"name": "Sandgate"}, "src_endpoint": source}),
            )
        }
        (Kind::SessionOpened, _) => entity(1, "Session", record.session.as_deref(), &record.claim_uid),
        (Kind::SessionEnded, _) => entity(4, "Session", record.session.as_deref(), &record.claim_uid),
        (Kind::Policy, _) => {
            let gone = matches!(record.change.as_deref(), Some("deleted" | "removed"));
            entity(if gone { 4 } else { 3 }, "Gateway policy", record.policy.as_deref(), &record.module)
        }
        (Kind::Config, _) => entity(3, "Configuration", None, &record.sha256),
        (Kind::Retention, _) => entity(4, "Audit file", record.file.as_deref(), &None),
        (Kind::Start, _) => (APPLICATION_LIFECYCLE, 3, json!({"app": product()})),
        (Kind::Checkpoint | Kind::Lost, _) => (APPLICATION_LIFECYCLE, OTHER, json!({"app": product()})),
    }
}

/// The Security Control profile: allowed, or denied and blocked.
fn control(record: &Record) -> Value {
    match &record.denial {
        Some(denial) => {
            let policy =
                json!({"name": denial.policy, "uid": format!("{}/{}", denial.policy, denial.rule), "is_applied": true});
            json!({"action_id": 2, "disposition_id": 2, "policy": policy})
        }
        None if record.kind == Kind::Decision => json!({"action_id": 1, "disposition_id": 1}),
        None => Value::Null,
    }
}

/// From 1, informational, to 4, high.
fn severity(record: &Record) -> u32 {
    match record.kind {
        Kind::Lost => 4,
        _ if record.denial.is_some() => 3,
        Kind::AuthFailed | Kind::Refused => 2,
        _ => 1 + u32::from(record.monitored().next().is_some()),
    }
}

fn actor(record: &Record) -> Value {
    json!({
        "app_name": record.subject.as_deref().unwrap_or("Sandgate"),
        "user": record.user().map(|user| json!({"name": user})),
        "session": record.session.as_ref().map(|session| json!({"uid": session, "issuer": record.issuer})),
    })
}

fn operation(record: &Record) -> &'static str {
    record.action.map_or(record.kind.as_str(), ActionKind::as_str)
}

fn product() -> Value {
    json!({"name": "Sandgate", "vendor_name": "Sandgate"})
}

fn drop_nulls(value: &mut Value) {
    if let Value::Object(fields) = value {
        fields.retain(|_, field| !field.is_null());
        fields.values_mut().for_each(drop_nulls);
    }
}
