//! Deciding: asking one policy after another. Serving and every offline command call [`Chain::decide`].

use std::sync::Arc;

use sandgate_effects::{INLINE_LIMIT, Site, StoredFiles};
use sandgate_model::{
    Context, Decision, Denial, Effects, Layer, Marks, Mode, Operation, PolicyId, PolicyMarks, Question, Scope,
    TenantName, Verdict,
};

use super::{
    adapter::{Action, Answer, Call, Reason},
    labels::Labels,
    load::Policy,
    pool::Lane,
    text,
    wasm::Failure,
};

/// Copying more words and paths than this into a module takes too long for a request's own thread.
const INLINE_ITEMS: usize = 1024;

/// What a chain is asked about.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub context: Context<'a>,
    pub operation: &'a Operation,
    /// Set when the session has no sandbox yet, so that the policies are asked about giving it one.
    pub opening: Option<SessionOpening<'a>>,
}

#[derive(Clone, Copy, Debug)]
pub struct SessionOpening<'a> {
    /// The prefix of the labels that hold scope. A tenant's policies may not set them.
    pub scope_prefix: &'a str,
}

/// One tenant's policies at one moment, the platform's first.
#[derive(Clone)]
pub struct Chain(Arc<Members>);

struct Members {
    policies: Vec<Arc<Policy>>,
    identities: Arc<[PolicyId]>,
    lane: Lane,
}

impl Chain {
    pub(super) fn new(policies: impl IntoIterator<Item = Arc<Policy>>, lane: Lane) -> Self {
        let policies: Vec<_> = policies.into_iter().filter(|policy| policy.identity.mode != Mode::Off).collect();
        let identities = policies.iter().map(|policy| policy.identity.clone()).collect();
        Self(Arc::new(Members { policies, identities, lane }))
    }

    /// Decides a request whose effects have been analysed. An operation that could not be analysed is denied.
    pub async fn decide(&self, request: &Request<'_>, effects: Result<Effects, sandgate_effects::Error>) -> Decision {
        let effects = match effects {
            Ok(effects) => effects,
            Err(error) => return Decision::denied_by_gateway(error.denial()),
        };
        let mut decision = Decision { policies: self.0.identities.clone(), ..Decision::default() };
        if *request.operation != Operation::Open {
            self.check(request, &effects, &mut decision).await;
            decision.effects = Some(effects);
        }
        if let Some(opening) = request.opening.filter(|_| decision.denial().is_none()) {
            Box::pin(self.open(&request.context, opening, &mut decision)).await;
        }
        decision
    }

    /// Decides a request with no sandbox to read scripts from. `secrets` are those in an upload's content.
    pub async fn decide_offline(&self, request: &Request<'_>, secrets: &[String]) -> Decision {
        let site = Site { workspace: request.context.workspace, home: request.context.home };
        let effects = sandgate_effects::analyze(request.operation, site, &StoredFiles::new()).map(|mut report| {
            report.effects.add_secrets(secrets.iter().cloned());
            report.effects
        });
        self.decide(request, effects).await
    }

    async fn check(&self, request: &Request<'_>, effects: &Effects, decision: &mut Decision) {
        let Request { context, operation, .. } = request;
        let mut is_granted = false;
        for policy in &self.0.policies {
            if !policy.interests.cover(operation, effects) {
                decision.operation.push(Verdict::Skipped);
                continue;
            }
            let identity = &policy.identity;
            let call = Call { context, marks: context.marks.of(identity), operation, effects };
            let here = || policy.pool.call_here(|instance, time| instance.check(call, time));
            let answer = match is_small(operation, effects).then(here).flatten() {
                Some(answer) => answer,
                None => Box::pin(self.check_offloaded(policy, call)).await,
            };
            let reason = answer.map(|answer| {
                if let Some(marks) = answer.marks {
                    decision.marks.get_or_insert_with(|| context.marks.clone()).set(identity, marks);
                }
                is_granted |= answer.grants_egress;
                decision.inspect |= answer.inspects_egress;
                answer.reason
            });
            if add_verdict(&mut decision.operation, identity, reason) {
                return;
            }
        }
        decision.marks.take_if(|marks| marks == context.marks);
        if let (Operation::Egress(request), false) = (operation, is_granted) {
            let message = format!("No policy allows connections to {}, port {}.", request.host, request.port);
            decision.gateway_denial = Some(Denial::by_gateway("unlisted-host", message));
        }
    }

    /// Asks whether a session may get a sandbox, and for its claim's labels.
    async fn open(&self, context: &Context<'_>, opening: SessionOpening<'_>, decision: &mut Decision) {
        let mut labels = Labels::new(opening.scope_prefix);
        for policy in &self.0.policies {
            let PolicyId { layer, mode, .. } = policy.identity;
            if !policy.interests.sessions {
                decision.opening.push(Verdict::Skipped);
                continue;
            }
            // A session opens once, so the cost of another thread does not matter.
            let owned = OwnedContext::of(context);
            let call = policy
                .pool
                .clone()
                .call_aside(self.0.lane.turns(mode), move |instance, time| instance.open(&owned.borrow(), time));
            let reason = call.await.and_then(|answer| match answer {
                Ok(own) => {
                    labels.check(&own, layer)?;
                    if mode == Mode::Enforce {
                        labels.add(own, layer);
                    }
                    Ok(None)
                }
                Err(reason) => Ok(Some(reason)),
            });
            if add_verdict(&mut decision.opening, &policy.identity, reason) {
                break;
            }
        }
        decision.labels = labels.all;
    }

    async fn check_offloaded(&self, policy: &Policy, call: Call<'_>) -> Result<Answer, Failure> {
        let context = OwnedContext::of(call.context);
        let marks: Option<PolicyMarks> = call.marks.cloned();
        let operation = call.operation.clone();
        let effects = call.effects.clone();
        let pool = policy.pool.clone();
        pool.call_aside(self.0.lane.turns(policy.identity.mode), move |instance, time| {
            let call =
                Call { context: &context.borrow(), marks: marks.as_ref(), operation: &operation, effects: &effects };
            instance.check(call, time)
        })
        .await
    }
}

/// A [`Context`] that can move to another thread.
struct OwnedContext {
    tenant: TenantName,
    subject: String,
    session: Option<String>,
    scope: Scope,
    workspace: String,
    home: String,
    time: jiff::Timestamp,
}

impl OwnedContext {
    fn of(context: &Context) -> Self {
        Self {
            tenant: context.tenant.clone(),
            subject: context.subject.into(),
            session: context.session.map(Into::into),
            scope: context.scope.clone(),
            workspace: context.workspace.into(),
            home: context.home.into(),
            time: context.time,
        }
    }

    fn borrow(&self) -> Context<'_> {
        let Self { tenant, subject, session, scope, workspace, home, time } = self;
        Context {
            tenant,
            subject,
            session: session.as_deref(),
            scope,
            workspace,
            home,
            time: *time,
            marks: Marks::NONE,
        }
    }
}

fn is_small(operation: &Operation, effects: &Effects) -> bool {
    let words: usize = effects.runs.iter().map(|run| 1 + run.arguments.len()).sum();
    words + effects.files.len() <= INLINE_ITEMS
        && !matches!(operation, Operation::Execute(command) if command.script.len() > INLINE_LIMIT)
}

/// Adds a policy's verdict, and says whether it stops the request.
fn add_verdict(verdicts: &mut Vec<Verdict>, policy: &PolicyId, reason: Result<Option<Reason>, Failure>) -> bool {
    let denial = |rule: &str, message: &str| Denial {
        policy: policy.name.to_string(),
        rule: text::line(rule, text::MAX_RULE),
        message: text::line(message, text::MAX_MESSAGE),
    };
    let verdict = match reason {
        Ok(None) => Verdict::Allow,
        Ok(Some(Reason { rule, message, action: Action::Deny })) => Verdict::Deny(denial(&rule, &message).into()),
        Ok(Some(Reason { rule, message, action: Action::Ask { tenant_may_approve } })) => {
            let approvers = if tenant_may_approve { Layer::Tenant } else { policy.layer };
            Verdict::Ask(Question { reason: denial(&rule, &message), approvers }.into())
        }
        Err(failure) => {
            Verdict::Failed(denial(failure.rule(), &format!("The policy gave no verdict because {failure}.")).into())
        }
    };
    let stops = policy.mode == Mode::Enforce && matches!(verdict, Verdict::Deny(_) | Verdict::Failed(_));
    verdicts.push(verdict);
    stops
}
