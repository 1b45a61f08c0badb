//! Asking one policy after another.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Identity, Outcome, Ruling,
    labels::Labels,
    load::Policy,
    pool::Lane,
    text,
    wasm::Failure,
    world::{
        effects::Effects,
        types::{self, Action, Context, Pair, Verdict},
    },
};
use crate::{
    config::{Mode, Tenant},
    effects::INLINE_LIMIT,
    names::Scope,
    refusal::Denial,
};

/// Copying more words and paths than this into a module takes too long for a request's own thread.
const INLINE_ITEMS: usize = 1024;

/// Who asks.
#[derive(Clone, Copy, Debug)]
pub struct Asker<'a> {
    pub tenant: &'a Tenant,
    pub subject: &'a str,
    pub session: Option<&'a str>,
    pub scope: &'a Scope,
}

impl Asker<'_> {
    fn context(&self) -> Context {
        Context {
            tenant: self.tenant.name.as_str().into(),
            subject: self.subject.into(),
            session: self.session.map(Into::into),
            scope: self.scope.iter().map(|(key, value)| Pair { key: key.clone(), value: value.clone() }).collect(),
            workspace: self.tenant.workspace.clone(),
            home: self.tenant.home.clone(),
        }
    }
}

/// One tenant's policies at one moment, the platform's first.
#[derive(Clone)]
pub struct Snapshot(Arc<Chain>);

struct Chain {
    policies: Vec<Arc<Policy>>,
    identities: Arc<[Identity]>,
    lane: Lane,
}

impl Snapshot {
    pub(super) fn new(policies: impl IntoIterator<Item = Arc<Policy>>, lane: Lane) -> Self {
        let policies: Vec<_> = policies.into_iter().filter(|policy| policy.identity.mode != Mode::Off).collect();
        let identities = policies.iter().map(|policy| policy.identity.clone()).collect();
        Self(Arc::new(Chain { policies, identities, lane }))
    }

    pub async fn decide(&self, asker: &Asker<'_>, action: &Action, effects: &Effects) -> Ruling {
        let mut ruling = self.empty_ruling();
        let mut context = None;
        for policy in &self.0.policies {
            if !policy.interests.cover(action, effects) {
                ruling.outcomes.push(Outcome::Skipped);
                continue;
            }
            let context = &*context.get_or_insert_with(|| asker.context());
            let here = || policy.pool.call_here(|instance, time| instance.check(context, action, effects, time));
            let verdict = match is_small(action, effects).then(here).flatten() {
                Some(verdict) => verdict,
                None => Box::pin(self.check_aside(policy, context.clone(), action.clone(), effects.clone())).await,
            };
            let answer = verdict.map(|verdict| match verdict {
                Verdict::Allow => None,
                Verdict::Deny(denial) => Some(denial),
            });
            if conclude(&mut ruling, &policy.identity, answer) {
                break;
            }
        }
        ruling
    }

    /// Asks whether a session may get a sandbox, and for its claim's labels.
    pub async fn open(&self, asker: &Asker<'_>) -> (Ruling, BTreeMap<String, String>) {
        let mut ruling = self.empty_ruling();
        let mut labels = Labels::new(&asker.tenant.scope.label_prefix);
        for policy in &self.0.policies {
            let Identity { layer, mode, .. } = policy.identity;
            if !policy.interests.sessions {
                ruling.outcomes.push(Outcome::Skipped);
                continue;
            }
            // A session opens once, so the lane's cost does not matter.
            let context = asker.context();
            let call = policy
                .pool
                .clone()
                .call_aside(self.0.lane.turns(mode), move |instance, time| instance.open(&context, time));
            let answer = Box::pin(call).await.and_then(|answer| match answer {
                Ok(own) => {
                    labels.check(&own, layer)?;
                    if mode == Mode::Enforce {
                        labels.add(own, layer);
                    }
                    Ok(None)
                }
                Err(denial) => Ok(Some(denial)),
            });
            if conclude(&mut ruling, &policy.identity, answer) {
                break;
            }
        }
        (ruling, labels.all)
    }

    fn empty_ruling(&self) -> Ruling {
        Ruling { policies: self.0.identities.clone(), outcomes: Vec::with_capacity(self.0.policies.len()) }
    }

    async fn check_aside(
        &self,
        policy: &Policy,
        context: Context,
        action: Action,
        effects: Effects,
    ) -> Result<Verdict, Failure> {
        let pool = policy.pool.clone();
        pool.call_aside(self.0.lane.turns(policy.identity.mode), move |instance, time| {
            instance.check(&context, &action, &effects, time)
        })
        .await
    }
}

fn is_small(action: &Action, effects: &Effects) -> bool {
    let words: usize = effects.runs.iter().map(|run| 1 + run.arguments.len()).sum();
    words + effects.files.len() <= INLINE_ITEMS
        && !matches!(action, Action::Execute(command) if command.len() > INLINE_LIMIT)
}

/// Adds a policy's answer to the ruling, and says whether it stops the request.
fn conclude(ruling: &mut Ruling, policy: &Identity, answer: Result<Option<types::Denial>, Failure>) -> bool {
    let denial = |rule: &str, message: &str| {
        let (rule, message) = (text::line(rule, text::MAX_RULE), text::line(message, text::MAX_MESSAGE));
        Box::new(Denial { policy: policy.name.to_string(), rule, message })
    };
    let outcome = match answer {
        Ok(None) => Outcome::Allow,
        Ok(Some(types::Denial { rule, message })) => Outcome::Deny(denial(&rule, &message)),
        Err(failure) => {
            Outcome::Failed(denial(failure.rule(), &format!("The policy gave no verdict because {failure}.")))
        }
    };
    let stops = policy.mode == Mode::Enforce && outcome != Outcome::Allow;
    ruling.outcomes.push(outcome);
    stops
}
