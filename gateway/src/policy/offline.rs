//! Verdicts without a gateway, for `check`, `policy test` and `policy replay`.

use std::sync::Arc;

use super::{
    Asker, Layer, LoadError, Ruling, Snapshot, Source,
    interests::Interests,
    load::{Binding, Loader, Policy},
    pool::{Lane, Pool},
    wasm::Allowance,
    world::types::{Action, Description},
};
use crate::{
    config::{Config, Mode, Settings},
    effects::{self, Effects, Site},
    names::PolicyName,
    refusal::Denial,
};

/// A request that is only imagined.
#[derive(Clone, Debug)]
pub struct Case {
    pub action: Action,
    /// The kinds of credential in an upload's content.
    pub secrets: Vec<String>,
}

impl Case {
    /// A command as a caller would send it.
    pub fn command(command: &str) -> Self {
        let script = effects::unwrap_shell(command).map_or_else(|| command.into(), Into::into);
        Self { action: Action::Execute(script), secrets: Vec::new() }
    }

    fn effects(&self, site: Site) -> Result<Effects, effects::Error> {
        let mut effects = effects::of_action(&self.action, site)?;
        effects.add_secrets(self.secrets.clone());
        Ok(effects)
    }
}

/// What the gateway would make of a case.
#[derive(Debug)]
pub enum Judgement {
    /// The command cannot be analysed, so no policy is asked.
    Refused(Denial),
    Ruled {
        effects: Effects,
        ruling: Ruling,
    },
}

impl Judgement {
    pub fn denial(&self) -> Option<&Denial> {
        match self {
            Self::Refused(denial) => Some(denial),
            Self::Ruled { ruling, .. } => ruling.denial(),
        }
    }
}

impl Snapshot {
    pub async fn judge(&self, asker: &Asker<'_>, case: &Case) -> Judgement {
        match case.effects(asker.tenant.into()) {
            Ok(effects) => Judgement::Ruled { ruling: self.decide(asker, &case.action, &effects).await, effects },
            Err(error) => Judgement::Refused(error.denial()),
        }
    }
}

/// One policy by itself, loaded with the checks and limits of a tenant's.
pub struct Trial {
    policy: Arc<Policy>,
    pub description: Description,
}

impl Trial {
    pub async fn load(
        config: &Config,
        name: &PolicyName,
        source: &Source,
        settings: &Settings,
    ) -> Result<Self, LoadError> {
        let memory = &Allowance::new(config.policy_limits.tenant_bytes);
        let binding = Binding { name, layer: Layer::Tenant, mode: Mode::Enforce, settings, memory };
        let (policy, description) = Loader::new(config).load(source, binding).await?;
        Ok(Self { policy: Arc::new(policy), description })
    }

    /// The policy on the instance that earlier calls have used.
    pub fn reused(&self) -> Snapshot {
        Snapshot::new([self.policy.clone()], Lane::default())
    }

    /// The policy on a new instance.
    pub fn fresh(&self) -> Snapshot {
        self.fresh_with(self.policy.interests.clone())
    }

    /// The policy on a new instance, which is called for every request.
    pub fn ignoring_interests(&self) -> Snapshot {
        self.fresh_with(self.policy.interests.widened())
    }

    fn fresh_with(&self, interests: Interests) -> Snapshot {
        let pool = Pool::new(self.policy.pool.recipe.clone(), None);
        Snapshot::new([Arc::new(Policy { identity: self.policy.identity.clone(), interests, pool })], Lane::default())
    }
}
