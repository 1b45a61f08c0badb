//! Verdicts without a gateway, for `check`, `policy test` and `policy replay`.

use std::sync::Arc;

use sandgate_model::{Layer, Mode, PolicyName};

use super::{
    Chain, LoadError, Source,
    adapter::Description,
    interests::Interests,
    load::{Binding, Loader, Policy},
    pool::{Lane, Pool},
    wasm::Allowance,
};
use crate::config::{Config, Settings};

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
    pub fn reused(&self) -> Chain {
        Chain::new([self.policy.clone()], Lane::default())
    }

    /// The policy on a new instance.
    pub fn fresh(&self) -> Chain {
        self.fresh_with(self.policy.interests.clone())
    }

    /// The policy on a new instance, which is called for every request.
    pub fn ignoring_interests(&self) -> Chain {
        self.fresh_with(self.policy.interests.widened())
    }

    fn fresh_with(&self, interests: Interests) -> Chain {
        let pool = Pool::new(self.policy.pool.recipe.clone(), None);
        Chain::new([Arc::new(Policy { identity: self.policy.identity.clone(), interests, pool })], Lane::default())
    }
}
