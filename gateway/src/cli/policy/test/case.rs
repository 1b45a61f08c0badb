//! One entry of `cases.yaml`: a request, and what the policy must say about it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use sandgate_effects::secrets;
use sandgate_model::{Context, Layer, Marks, Operation, PolicyMarks, Scope, ScopeSource, ScopeValues, TenantName};
use sandgate_policy::{Chain, Policy, Request, SessionOpening};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{
    operation,
    result::{CaseResult, Expectation, ExpectedVerdict},
};
use crate::{cli::check::CommandInput, config::Tenant};

/// Noon on Monday, 1 January 2024, in UTC. A case gives the same result whenever it is run.
const DEFAULT_TIME: Timestamp = Timestamp::constant(1_704_110_400, 0);

#[derive(Deserialize)]
#[serde(try_from = "WrittenCase")]
pub struct TestCase {
    pub name: String,
    pub expected: Expectation,
    operation: Operation,
    secrets: Vec<String>,
    tenant: Tenant,
    subject: String,
    session: Option<String>,
    scope: Scope,
    time: Timestamp,
    marks: PolicyMarks,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WrittenCase {
    name: Option<String>,
    command: Option<String>,
    cwd: Option<String>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    stdin: Option<String>,
    content: Option<String>,
    open: Option<String>,
    /// Every other kind of request, and any misspelt key.
    #[serde(flatten)]
    requests: Map<String, Value>,

    expect: ExpectedVerdict,
    rule: Option<String>,
    message: Option<String>,
    tenant_may_approve: Option<bool>,
    labels: Option<BTreeMap<String, String>>,
    sets_marks: Option<PolicyMarks>,
    grant: Option<bool>,
    inspect: Option<bool>,

    #[serde(default)]
    scope: ScopeValues,
    #[serde(default)]
    label_scope: ScopeValues,
    #[serde(default)]
    marks: PolicyMarks,
    time: Option<Timestamp>,
    tenant: Option<TenantName>,
    subject: Option<String>,
    session: Option<String>,
    workspace: Option<String>,
    home: Option<String>,
}

impl TryFrom<WrittenCase> for TestCase {
    type Error = String;

    fn try_from(written: WrittenCase) -> Result<Self, String> {
        let mut tenant = Tenant::named(&written.tenant.unwrap_or_else(|| "default".parse().expect("a valid name")));
        tenant.workspace = written.workspace.unwrap_or(tenant.workspace);
        tenant.home = written.home.unwrap_or(tenant.home);

        let mut requests = Vec::new();
        for (key, value) in written.requests {
            requests.push(operation::parse(&key, value, tenant.port)?);
        }
        requests.extend(written.open.as_ref().map(|session| (format!("open {session}"), Operation::Open)));
        if let Some(command) = written.command {
            let input = CommandInput { command, cwd: written.cwd, env: written.env, stdin: written.stdin };
            requests.push((input.command.clone(), input.into_operation(&tenant.workspace)));
        } else if written.cwd.is_some() || !written.env.is_empty() || written.stdin.is_some() {
            return Err("`cwd`, `env` and `stdin` belong to a `command`".into());
        }
        let Ok([(name, operation)]) = <[_; 1]>::try_from(requests) else {
            return Err(format!("a case needs exactly one of {}", operation::keys()));
        };
        if written.content.is_some() && !matches!(operation, Operation::Upload { .. }) {
            return Err("`content` belongs to an `upload`".into());
        }

        let expected = Expectation {
            verdict: written.expect,
            rule: written.rule,
            message: written.message,
            tenant_may_approve: written.tenant_may_approve,
            labels: written.labels,
            marks: written.sets_marks,
            grant: written.grant,
            inspect: written.inspect,
        };
        expected.validate(&operation)?;
        let mut scope = Scope::from_values(written.label_scope, ScopeSource::Sandbox);
        for (key, value) in written.scope {
            scope.insert(key, value, ScopeSource::Credential);
        }
        Ok(Self {
            name: written.name.unwrap_or(name),
            expected,
            operation,
            secrets: secrets::kinds(written.content.unwrap_or_default().as_bytes()),
            tenant,
            subject: written.subject.unwrap_or_else(|| "agent".into()),
            session: written.open.or(written.session),
            scope,
            time: written.time.unwrap_or(DEFAULT_TIME),
            marks: written.marks,
        })
    }
}

impl TestCase {
    pub async fn run(&self, policy: &Policy) -> CaseResult {
        let is_opening = self.operation == Operation::Open;
        // Only a platform policy's decision shows its own grant, and whether it lets the tenant approve.
        let policy = if is_opening { policy.clone() } else { policy.in_layer(Layer::Platform) };
        let id = policy.id().clone();
        let mut marks = Marks::default();
        marks.set(&id, self.marks.clone());
        let context = self.tenant.context(&self.subject, self.session.as_deref(), &self.scope);
        let request = Request {
            context: Context { time: self.time, marks: &marks, ..context },
            operation: &self.operation,
            opening: is_opening.then_some(SessionOpening { scope_prefix: &self.tenant.scope.label_prefix }),
        };
        let decision = Chain::of(policy).decide_offline(&request, &self.secrets).await;
        let is_egress = matches!(self.operation, Operation::Egress(_));
        CaseResult {
            verdict: match (decision.verdicts().next(), &decision.gateway_denial) {
                (None, Some(denial)) => Err(denial.clone()),
                (first, _) => Ok(first.map_or(sandgate_model::Verdict::Skipped, |it| it.verdict.clone())),
            },
            marks: decision.marks.as_ref().unwrap_or(&marks).of(&id).cloned().unwrap_or_default(),
            grant: is_egress.then(|| decision.denial().is_none()),
            inspect: decision.inspect,
            labels: decision.labels.clone(),
        }
    }
}
