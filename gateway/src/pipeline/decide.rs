//! Analysing an operation and asking the policies, within the tenant's budget.

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use sandgate_effects::{Report, Site, StoredFiles};
use sandgate_model::{Context, Decision, Denial, Mode, Operation, Verdict};
use sandgate_policy::{Chain, Request, SessionOpening};

use super::{Pipeline, RequestLog};
use crate::{auth::Caller, config::Tenant, refusal::Refusal, session::ResolvedTarget};

/// A decision on what is known so far.
pub(super) struct Evaluation {
    pub decision: Decision,
    /// The scripts that the command would run and that have not been read from the sandbox.
    pub unread_scripts: Vec<String>,
}

pub(super) fn context<'a>(caller: &'a Caller, resolved: &'a ResolvedTarget) -> Context<'a> {
    Context {
        tenant: &caller.tenant.name,
        subject: &caller.principal.subject,
        session: resolved.session(),
        scope: resolved.scope(),
        workspace: &caller.tenant.workspace,
        home: &caller.tenant.home,
        time: resolved.time(),
        marks: resolved.marks(),
    }
}

impl Pipeline {
    /// An ordinary request is decided on this thread. A large one waits for one of its tenant's analysis threads.
    ///
    /// `secrets` are the kinds of credential in an upload's content.
    pub(super) async fn evaluate(
        &self,
        caller: &Caller,
        resolved: &ResolvedTarget,
        operation: &Operation,
        secrets: &[String],
        scripts: &StoredFiles,
        log: &RequestLog,
    ) -> Result<Evaluation, Refusal> {
        let chain = self.policies.chain(&caller.tenant.name)?;
        let quick = scripts.is_empty().then(|| sandgate_effects::analyze_quickly(operation, site(&caller.tenant)));
        let evaluation = match quick.flatten() {
            Some(report) => ask(&chain, caller, resolved, operation, secrets, report).await,
            None => Box::pin(offload(chain, caller, resolved, operation, secrets, scripts, log)).await?,
        };
        log.share().charge_analysis(evaluation.decision.offloaded_time);
        if is_busy(&evaluation.decision) {
            let tenant = &caller.tenant.name;
            return Err(Refusal::OverQuota(format!(
                "Tenant {tenant} has too many slow policy calls waiting (policyLimits.callMilliseconds); try again shortly"
            )));
        }
        Ok(evaluation)
    }
}

fn site(tenant: &Tenant) -> Site<'_> {
    Site { workspace: &tenant.workspace, home: &tenant.home }
}

async fn ask(
    chain: &Chain,
    caller: &Caller,
    resolved: &ResolvedTarget,
    operation: &Operation,
    secrets: &[String],
    report: Result<Report, sandgate_effects::Error>,
) -> Evaluation {
    let mut unread_scripts = Vec::new();
    let effects = report.map(|mut report| {
        unread_scripts = report.unread_scripts;
        report.effects.add_secrets(secrets.iter().cloned());
        report.effects
    });
    let opens_session = resolved.needs_claim() || *operation == Operation::Open;
    let opening = opens_session.then_some(SessionOpening { scope_prefix: &caller.tenant.scope.label_prefix });
    let request = Request { context: context(caller, resolved), operation, opening };
    Evaluation { decision: chain.decide(&request, effects).await, unread_scripts }
}

/// The work keeps its thread and its share of the budget until it ends, even if the caller has left.
async fn offload(
    chain: Chain,
    caller: &Caller,
    resolved: &ResolvedTarget,
    operation: &Operation,
    secrets: &[String],
    scripts: &StoredFiles,
    log: &RequestLog,
) -> Result<Evaluation, Refusal> {
    let thread = log.share().analysis_thread().await?;
    let caller = caller.clone();
    let resolved = resolved.clone();
    let operation = operation.clone();
    let secrets = secrets.to_vec();
    let scripts = scripts.clone();
    let log = log.clone();
    let work = tokio::task::spawn_blocking(move || {
        let started = thread_cpu_time();
        let report = sandgate_effects::analyze(&operation, site(&caller.tenant), &scripts);
        let asked = ask(&chain, &caller, &resolved, &operation, &secrets, report);
        let evaluation = tokio::runtime::Handle::current().block_on(asked);
        log.share().charge_analysis(thread_cpu_time().saturating_sub(started));
        drop(thread);
        evaluation
    });
    Ok(work.await.unwrap_or_else(|_| {
        let denial: Denial = sandgate_effects::Error::Crashed.denial();
        Evaluation { decision: Decision::denied_by_gateway(denial), unread_scripts: Vec::new() }
    }))
}

fn thread_cpu_time() -> Duration {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map(Duration::from).unwrap_or_default()
}

/// Whether an enforced policy gave no verdict only because the tenant's other requests kept it waiting.
fn is_busy(decision: &Decision) -> bool {
    let mut enforced = decision.verdicts().filter(|it| it.policy.mode == Mode::Enforce);
    enforced.any(|it| matches!(it.verdict, Verdict::Failed(denial) if denial.rule == sandgate_policy::BUSY_RULE))
}
