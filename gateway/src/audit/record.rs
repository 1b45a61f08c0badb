//! A record as it is read back. Doc comments here become `docs/audit-record.schema.json`.

use jiff::Timestamp;
use sandgate_model::{HttpRequest, Operation, ScopeValues};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

macro_rules! words {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
        pub enum $name { $($(#[$doc])* #[serde(rename = $word)] #[value(name = $word)] $variant,)* }

        impl $name {
            pub const fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $word,)* }
            }
        }
    };
}

words!(Kind {
    /// What was asked and what the policies said, written before anything is forwarded.
    Decision = "decision",
    /// How the request with the same id ended.
    Outcome = "outcome",
    /// A known caller's request that ended before any decision.
    Refused = "refused",
    /// A request without a valid credential.
    AuthFailed = "auth-failed",
    /// A session got a sandbox.
    SessionOpened = "session-opened",
    /// A session's sandbox ended.
    SessionEnded = "session-ended",
    /// A policy changed.
    Policy = "policy",
    /// The configuration was loaded or refused.
    Config = "config",
    /// The gateway started.
    Start = "start",
    /// A signature over the chain so far.
    Checkpoint = "checkpoint",
    /// Retention deleted a file.
    Retention = "retention",
    /// Records did not fit in memory during a stall.
    Lost = "lost",
});

words!(ActionKind {
    Execute = "execute",
    Upload = "upload",
    Download = "download",
    List = "list",
    Exists = "exists",
    Http = "http",
    Open = "open",
});

words!(Decided {
    Allow = "allow",
    Deny = "deny",
});

words!(Said {
    Allow = "allow",
    /// The policy has no interest in such a request, and was not called.
    Skipped = "skipped",
    Deny = "deny",
    /// The policy trapped or passed a limit, which counts as a denial.
    Failed = "failed",
});

words!(Touch {
    Read = "read",
    Write = "write",
    Delete = "delete",
    Name = "name",
});

/// One line of Sandgate's audit log. A field that does not apply is left out. Fields may be added within a version.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[schemars(title = "Sandgate audit record", extend("allOf" = required_by_type()))]
pub struct Record {
    /// The version of this format.
    #[schemars(extend("const" = 1))]
    pub v: u32,
    #[serde(rename = "type")]
    pub kind: Kind,
    /// In UTC, with six decimals.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub time: Timestamp,
    /// The request's `X-Request-ID`.
    pub request: Option<String>,
    /// The W3C trace id.
    pub trace: Option<String>,
    pub tenant: Option<String>,
    /// The `iss` of the caller's token, or `key` or `certificate`.
    pub issuer: Option<String>,
    /// The authenticated caller.
    pub subject: Option<String>,
    /// Whom the request was for, as policies saw it.
    #[serde(default)]
    pub scope: ScopeValues,
    pub session: Option<String>,
    /// The Sandbox's name. A session's first decision comes before its claim, and only the outcome has it.
    pub sandbox: Option<String>,
    /// The SandboxClaim's name.
    pub claim: Option<String>,
    pub claim_uid: Option<String>,
    /// `open` is a request that only opens a session.
    pub action: Option<ActionKind>,
    /// The whole command, as policies saw it.
    pub command: Option<String>,
    /// A file action's path as it was sent, or an `http` action's path and query.
    pub path: Option<String>,
    /// An `http` action's method.
    pub method: Option<String>,
    /// An `http` action's port.
    pub port: Option<u16>,
    /// Whether an `http` action asked for a WebSocket.
    #[serde(default)]
    pub upgrade: bool,
    pub decision: Option<Decided>,
    /// Why the request was denied.
    pub denial: Option<Denial>,
    /// The programs that would start.
    #[serde(default)]
    pub programs: Vec<String>,
    /// The paths that would be touched.
    #[serde(default)]
    pub files: Vec<File>,
    /// Why some of the command's shell code cannot be seen.
    #[serde(default)]
    pub hidden: Vec<String>,
    /// The kinds of credential in the command or upload.
    #[serde(default)]
    pub secrets: Vec<String>,
    /// The sandbox's workspace, as policies saw it.
    pub workspace: Option<String>,
    /// The sandbox's home folder, as policies saw it.
    pub home: Option<String>,
    /// What each policy said, in order.
    #[serde(default)]
    pub verdicts: Vec<Verdict>,
    /// A credential in this record was replaced by `[masked …]`.
    #[serde(default)]
    pub masked: bool,
    /// The command, or the list of its effects, passed the size limit and was cut.
    #[serde(default)]
    pub truncated: bool,
    /// The HTTP status of the answer.
    pub status: Option<u16>,
    pub exit_code: Option<i64>,
    pub error: Option<String>,
    /// The bytes of an upload, of a deleted file, or of the torn line that a start cut off.
    pub size: Option<u64>,
    /// The SHA-256 of an upload, a configuration file or a torn line.
    pub sha256: Option<String>,
    pub micros: Option<Micros>,
    /// The caller had gone when the request ended.
    #[serde(default)]
    pub caller_left: bool,
    /// The address that a failed authentication came from.
    pub peer: Option<String>,
    /// Why a request was refused, a session ended, a checkpoint was written or something was deleted.
    pub reason: Option<String>,
    /// The number of events that this record stands for, when they were counted instead of listed.
    pub count: Option<u64>,
    /// The policy that changed.
    pub policy: Option<String>,
    /// What happened to it.
    pub change: Option<String>,
    /// Its mode after the change.
    pub mode: Option<String>,
    /// The digest of its module.
    pub module: Option<String>,
    /// The digest of its settings.
    pub settings: Option<String>,
    /// The version of Sandgate that started.
    pub version: Option<String>,
    /// The number of records that a start found after the last checkpoint.
    pub unsigned: Option<u64>,
    /// The file that retention deleted.
    pub file: Option<String>,
    /// The `seq` of that file's last record.
    pub last: Option<u64>,
    /// A checkpoint's statement of the oldest `seq` that retention has not deleted.
    pub first: Option<u64>,
    /// The public key that signed a checkpoint, in hex.
    pub key: Option<String>,
    /// The replica that wrote the record.
    pub replica: String,
    /// The chain's random id.
    pub chain: String,
    /// The record's number in its chain, from 1.
    pub seq: u64,
    /// The `hash` of the record before, or zeros.
    pub prev: String,
    /// A checkpoint's Ed25519 signature, in hex, of the line's bytes before `,"signature"`.
    pub signature: Option<String>,
    /// The SHA-256, in hex, of the line's bytes before `,"hash"`.
    pub hash: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub struct Denial {
    pub policy: String,
    pub rule: String,
    pub message: String,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct File {
    pub path: String,
    pub access: Touch,
    /// Everything below the path is touched too.
    #[serde(default)]
    pub recursive: bool,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Verdict {
    pub policy: String,
    /// `platform` or `tenant`.
    pub layer: String,
    /// `enforce` or `monitor`.
    pub mode: String,
    /// The SHA-256 of the policy's module.
    pub module: String,
    /// The SHA-256 of its settings.
    pub settings: String,
    pub verdict: Said,
    pub rule: Option<String>,
    pub message: Option<String>,
    /// The verdict is on giving the session a sandbox, not on the action.
    #[serde(default)]
    pub opening: bool,
}

/// Microseconds spent on the whole request, on deciding, on waiting for the sandbox, and upstream.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
pub struct Micros {
    pub total: u64,
    pub decide: u64,
    pub open: u64,
    pub upstream: u64,
}

fn required_by_type() -> serde_json::Value {
    let required: [(Kind, &[&str]); 8] = [
        (
            Kind::Decision,
            &["request", "tenant", "issuer", "subject", "action", "decision", "workspace", "home", "verdicts"],
        ),
        (Kind::Outcome, &["request", "tenant", "micros"]),
        (Kind::Refused, &["tenant", "reason"]),
        (Kind::SessionOpened, &["tenant", "session", "claim", "claim_uid"]),
        (Kind::SessionEnded, &["tenant", "session", "claim", "claim_uid", "reason"]),
        (Kind::Policy, &["policy", "change"]),
        (Kind::Checkpoint, &["reason", "first", "key", "signature"]),
        (Kind::Retention, &["reason", "file", "size", "last"]),
    ];
    let rule = |(kind, fields)| serde_json::json!({"if": {"properties": {"type": {"const": kind}}}, "then": {"required": fields}});
    required.map(rule).into_iter().collect()
}

impl Record {
    pub fn parse(line: &[u8]) -> serde_json::Result<Self> {
        // Checking the whole line at once is faster than checking each string.
        let record: Self = serde_json::from_str(str::from_utf8(line).map_err(serde::de::Error::custom)?)?;
        match record.v {
            1 => Ok(record),
            other => Err(serde::de::Error::custom(format!("its version is {other}, which needs a newer sandgate"))),
        }
    }

    /// The action that policies were asked about.
    pub fn asked(&self) -> Option<Operation> {
        let path = || self.path.clone();
        Some(match self.action? {
            ActionKind::Execute => Operation::script(self.command.clone()?),
            ActionKind::Upload => Operation::Upload { path: path()? },
            ActionKind::Download => Operation::Download { path: path()? },
            ActionKind::List => Operation::List { path: path()?, recursive: false },
            ActionKind::Exists => Operation::Exists { path: path()? },
            ActionKind::Http => Operation::Http(HttpRequest {
                method: self.method.clone()?,
                path: path()?,
                port: self.port?,
                upgrade: self.upgrade,
            }),
            ActionKind::Open => Operation::Open,
        })
    }

    /// The person that the request was for, or else its caller.
    pub fn user(&self) -> Option<&str> {
        self.scope.get("user").or(self.subject.as_ref()).map(String::as_str)
    }

    /// The denials that `monitor` mode did not enforce.
    pub fn monitored(&self) -> impl Iterator<Item = &Verdict> {
        self.verdicts
            .iter()
            .filter(|verdict| verdict.mode == "monitor" && matches!(verdict.verdict, Said::Deny | Said::Failed))
    }
}
