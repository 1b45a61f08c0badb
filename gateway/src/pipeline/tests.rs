//! The pipeline with the built-in policies and a real log, and no HTTP.

use std::path::PathBuf;

use parking_lot::Mutex;
use sandgate_model::Principal;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::{
    auth::Identity,
    budget::{Budgets, Pool},
    config::{Config, Role},
    session::tests::memory::Memory,
};

/// A sandbox's files, and the paths that were asked for.
#[derive(Default)]
struct Files {
    content: Vec<(&'static str, &'static str)>,
    requested: Mutex<Vec<String>>,
}

impl ScriptReader for Files {
    async fn read_scripts(&self, _: &Tenant, _: &Lease, paths: &[String]) -> Result<StoredFiles, Refusal> {
        self.requested.lock().extend_from_slice(paths);
        let read = |path: &String| self.content.iter().find(|file| file.0 == path).map(|file| file.1.as_bytes().into());
        Ok(paths.iter().map(|path| (path.clone(), read(path))).collect())
    }
}

struct Fixture {
    pipeline: Arc<Pipeline>,
    backend: Arc<Memory>,
    budgets: Budgets,
    caller: Caller,
    files: Files,
    audit_file: PathBuf,
    _folder: TempDir,
}

impl Fixture {
    async fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let audit_file = folder.path().join("audit.jsonl");
        let mut config: Config = serde_json::from_value(json!({ "tenants": [{ "name": "acme" }] })).unwrap();
        config.audit.file = Some(crate::config::FilePath(audit_file.clone()));
        // Compiling the built-ins takes seconds in a debug build, so the tests share a cache beside their binary.
        config.cache_dir = Some(crate::config::FilePath(std::env::current_exe().unwrap().with_extension("cache")));
        let audit = sandgate_audit::Log::open(&config.audit.options()).unwrap();
        let backend = Arc::new(Memory::default());
        let sessions = Sessions::new(backend.clone(), audit.clone());
        sessions.set_tenants(&config.tenants);
        let store = crate::policies::folder::store(folder.path().join("policies"));
        let policies =
            Policies::start(&config, sandgate_policy::Isolation::InProcess, store, audit.clone()).await.unwrap();
        let telemetry = Telemetry::start(&config.telemetry).unwrap();
        let store = Box::new(crate::approvals::ApprovalFolder::new(folder.path().join("approvals")));
        let approvals = Approvals::new(store, &[], audit.clone(), telemetry.clone());
        let principal = Principal { issuer: "key".into(), subject: "agent".into(), credential: None };
        Self {
            pipeline: Arc::new(Pipeline {
                policies,
                sessions,
                approvals,
                audit,
                telemetry,
                in_flight: AtomicUsize::new(0),
            }),
            backend,
            budgets: Budgets::new(&config.tenants, None),
            caller: Caller { tenant: config.tenants[0].clone(), principal, role: Role::Agent, scope: Arc::default() },
            files: Files::default(),
            audit_file,
            _folder: folder,
        }
    }

    async fn authorize(&self, call: Call) -> Result<Authorized, Refusal> {
        let log = RequestLog::begin(self.pipeline.clone(), Arrival::default());
        log.identify(Identity::Member(self.caller.clone()));
        log.admit(self.budgets.admit(&self.caller.tenant.name, Pool::Work).unwrap());
        self.pipeline.authorize(&self.caller, call, &log, &self.files).await
    }

    /// The action and the decision of each decision record.
    fn decisions(&self) -> Vec<String> {
        let text = std::fs::read_to_string(&self.audit_file).unwrap();
        let records = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let summary = |record: Value| format!("{} {}", record["action"], record["decision"]).replace('"', "");
        records.filter(|record| record["type"] == "decision").map(summary).collect()
    }

    fn claims(&self) -> usize {
        self.backend.store.lock().claims.len()
    }
}

fn command(script: &str) -> Call {
    Call::new(Target::Session("s".parse().unwrap()), Operation::script(script))
}

#[tokio::test]
async fn an_allowed_command_is_on_record_before_it_is_authorized() {
    let fixture = Fixture::new().await;
    let authorized = fixture.authorize(command("git status")).await.unwrap();
    assert_eq!(*authorized.operation(), Operation::script("git status"));
    assert_eq!(fixture.decisions(), ["execute allow"]);
    assert_eq!(fixture.claims(), 1);
    assert!(fixture.files.requested.lock().is_empty());
}

#[tokio::test]
async fn a_denied_command_is_recorded_and_makes_no_sandbox() {
    let fixture = Fixture::new().await;
    let refusal = fixture.authorize(command("git push --force")).await.err().unwrap();
    assert!(matches!(refusal, Refusal::Denied(denial) if denial.rule == "git-force-push"));
    assert_eq!(fixture.decisions(), ["execute deny"]);
    assert_eq!(fixture.claims(), 0);
}

#[tokio::test]
async fn nothing_is_authorized_or_made_when_the_log_cannot_be_written() {
    let fixture = Fixture::new().await;
    fixture.pipeline.audit.seal().await;
    let refusal = fixture.authorize(command("git status")).await.err().unwrap();
    assert!(matches!(refusal, Refusal::Unavailable(_)), "{refusal}");
    assert!(fixture.decisions().is_empty());
    assert_eq!(fixture.claims(), 0);
}

#[tokio::test]
async fn a_call_for_another_workspace_is_refused_and_makes_no_sandbox() {
    let fixture = Fixture::new().await;
    let expecting = |id: &str| Call { workspace: Some(id.into()), ..command("ls") };
    assert!(matches!(fixture.authorize(expecting("old")).await, Err(Refusal::WorkspaceReplaced)));
    assert_eq!(fixture.claims(), 0);

    let id = fixture.authorize(command("ls")).await.unwrap().lease().workspace().id.clone();
    assert!(fixture.authorize(expecting(&id)).await.is_ok());
    assert!(matches!(fixture.authorize(expecting("old")).await, Err(Refusal::WorkspaceReplaced)));
}
