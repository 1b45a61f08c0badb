//! From a module and its settings to a policy that is known to work.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use sandgate_effects as effects;
use sandgate_effects::Site;
use sandgate_model::{Digest, Layer, Mode, Operation, PolicyId, PolicyName, Scope, ScopeSource};

use super::{
    Source,
    adapter::{Call, Description, Example},
    child::Job,
    interests::Interests,
    pool::{Pool, Recipe},
    text,
    wasm::{Allowance, Cache, Failure, Instance, Module},
};
use crate::{
    audit::PolicyChange,
    config::{Config, PolicyLimits, Settings, Tenant},
    refusal::Refusal,
};

/// A resource holds a policy's settings once for each kept revision, and etcd takes 1.5 MiB for an object.
pub const MAX_SETTINGS: usize = 128 << 10;

/// Each example is a call at every load, on every replica.
const MAX_EXAMPLES: usize = 1000;

#[derive(Clone, Debug, thiserror::Error)]
pub enum LoadError {
    /// The module or its settings must change.
    #[error("{}", text::line(.0, text::MAX_MESSAGE))]
    Invalid(String),
    #[error("the tenant has no whole module with the digest {0}; upload it with `sandgate policy push`")]
    Missing(Digest),
    /// The tenant must give something up first.
    #[error("{0}")]
    OverQuota(String),
    #[error("{0}")]
    Unavailable(String),
}

impl LoadError {
    /// Whether the same spec may load later.
    pub(super) fn may_pass(&self) -> bool {
        !matches!(self, Self::Invalid(_))
    }
}

impl From<LoadError> for Refusal {
    fn from(error: LoadError) -> Self {
        let reason = format!("The policy was not changed, because {error}");
        match error {
            LoadError::Invalid(_) | LoadError::Missing(_) => Self::BadRequest(reason),
            LoadError::OverQuota(_) => Self::OverQuota(reason),
            LoadError::Unavailable(_) => Self::Unavailable(reason),
        }
    }
}

impl From<Failure> for LoadError {
    fn from(failure: Failure) -> Self {
        Self::Invalid(match failure {
            Failure::Mismatch(reason) => reason,
            Failure::Settings(reason) => format!("the module refuses its settings: {reason}"),
            Failure::TenantMemory(_) => return Self::OverQuota(format!("the module cannot start: {failure}")),
            failure => format!("the module cannot start: {failure}"),
        })
    }
}

/// A module with its settings.
#[derive(Clone)]
pub(super) struct Policy {
    pub(super) identity: PolicyId,
    pub(super) interests: Interests,
    pub(super) pool: Arc<Pool>,
}

impl Policy {
    /// Adds the policy's mode and digests to the record of a change.
    pub(super) fn describe<'a>(policy: Option<&'a Self>, change: PolicyChange<'a>) -> PolicyChange<'a> {
        let Some(PolicyId { mode, module, settings, .. }) = policy.map(|policy| &policy.identity) else {
            return change;
        };
        PolicyChange {
            mode: Some(mode.into()),
            module: Some(module.as_str()),
            settings: Some(settings.as_str()),
            ..change
        }
    }
}

/// Who wants a policy, and how.
pub(super) struct Binding<'a> {
    pub(super) name: &'a PolicyName,
    pub(super) layer: Layer,
    pub(super) mode: Mode,
    pub(super) settings: &'a Settings,
    pub(super) memory: &'a Arc<Allowance>,
}

pub(super) struct Loader {
    pub(super) limits: PolicyLimits,
    cache: Cache,
    /// Machine code holds no state, so all policies with one digest share it.
    modules: Mutex<HashMap<Digest, Weak<Module>>>,
    compiling: tokio::sync::Mutex<()>,
}

impl Loader {
    pub(super) fn new(config: &Config) -> Self {
        let cache = Cache::new(config.cache_dir.as_deref());
        Self { limits: config.policy_limits, cache, modules: Mutex::default(), compiling: Default::default() }
    }

    pub(super) async fn load(&self, source: &Source, binding: Binding<'_>) -> Result<(Policy, Description), LoadError> {
        let Binding { name, layer, mode, settings, memory } = binding;
        let json = serde_json::to_string(settings).expect("settings are JSON");
        if json.len() > MAX_SETTINGS {
            return Err(LoadError::Invalid(format!("the settings are larger than {MAX_SETTINGS} bytes as JSON")));
        }
        let module = self.module(source, layer).await?;
        let identity = PolicyId {
            name: name.clone(),
            layer,
            mode,
            module: module.digest().clone(),
            settings: Digest::of(json.as_bytes()),
        };
        let recipe = Recipe { module, settings: json.into(), layer, limits: self.limits, memory: memory.clone() };
        let (recipe, mut instance, description) = off_thread(move || {
            let mut instance = recipe.instantiate()?;
            let description = instance.describe(recipe.start_up_time())?;
            Ok((recipe, instance, description))
        })
        .await?;
        // The defaults of the built-ins have their own tests, and every start would pay for these checks.
        let is_known_good = source.builtin.is_some() && settings.is_empty();
        if !is_known_good {
            let input = serde_json::to_vec(&(&description.settings_schema, settings)).expect("settings are JSON");
            match source.builtin {
                Some(_) => off_thread(move || Job::Settings.run(&input).map_err(LoadError::Invalid)).await?,
                None => Job::Settings.in_child(&input, layer, &self.limits).await?,
            };
        }
        off_thread(move || {
            let setup = recipe.configure(&mut instance)?;
            let interests = setup.interests;
            if !is_known_good {
                check_examples(&recipe, &mut instance, &interests, setup.examples)?;
            }
            Ok((Policy { identity, interests, pool: Pool::new(recipe, Some(instance)) }, description))
        })
        .await
    }

    async fn module(&self, source: &Source, layer: Layer) -> Result<Arc<Module>, LoadError> {
        if let Some(module) = &source.compiled {
            return Ok(module.clone());
        }
        if let Some(module) = self.compiled(&source.digest).await? {
            return Ok(module);
        }
        let _turn = self.compiling.lock().await;
        if let Some(module) = self.compiled(&source.digest).await? {
            return Ok(module);
        }
        let code = Job::Module.in_child(&source.bytes, layer, &self.limits).await?;
        let (cache, digest) = (self.cache.clone(), source.digest.clone());
        Ok(self.share(off_thread(move || cache.put(&digest, &code).map_err(LoadError::Invalid)).await?))
    }

    async fn compiled(&self, digest: &Digest) -> Result<Option<Arc<Module>>, LoadError> {
        if let Some(module) = self.modules.lock().get(digest).and_then(Weak::upgrade) {
            return Ok(Some(module));
        }
        let (cache, digest) = (self.cache.clone(), digest.clone());
        let cached = off_thread(move || cache.get(&digest).transpose().map_err(LoadError::Invalid)).await?;
        Ok(cached.map(|module| self.share(module)))
    }

    fn share(&self, module: Module) -> Arc<Module> {
        let module = Arc::new(module);
        let mut modules = self.modules.lock();
        modules.retain(|_, module| module.strong_count() > 0);
        modules.insert(module.digest().clone(), Arc::downgrade(&module));
        module
    }
}

pub(super) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, LoadError> + Send + 'static,
) -> Result<T, LoadError> {
    tokio::task::spawn_blocking(work).await.map_err(|error| LoadError::Unavailable(error.to_string()))?
}

fn check_examples(
    recipe: &Recipe,
    instance: &mut Instance,
    interests: &Interests,
    examples: Vec<Example>,
) -> Result<(), LoadError> {
    if examples.len() > MAX_EXAMPLES {
        return Err(LoadError::Invalid(format!("the policy has more than {MAX_EXAMPLES} examples")));
    }
    let tenant = Tenant::named(&"example".parse().expect("a valid name"));
    for Example { command, scope, marks, rule, denied } in examples {
        let wrong = |what: &str| LoadError::Invalid(format!("the example `{command}` of rule {rule} {what}"));
        let site = Site { workspace: &tenant.workspace, home: &tenant.home };
        let effects = effects::of_script(&command, site).map_err(|error| wrong(&format!("is no command: {error}")))?;
        let operation = Operation::script(&command);
        let scope = Scope::from_values(scope, ScopeSource::Credential);
        let context = tenant.context("example", None, &scope);
        let call = Call { context: &context, marks: Some(&marks), operation: &operation, effects: &effects };
        let answer = match interests.cover(&operation, &effects) {
            true => instance.check(call, recipe.call_time()),
            false => Ok(Default::default()),
        };
        match answer.map_err(|failure| wrong(&format!("makes the module fail: {failure}")))?.reason {
            Some(denial) if denial.rule == rule && !denied => return Err(wrong("must pass, but is denied")),
            Some(denial) if denial.rule != rule && denied => {
                return Err(wrong(&format!("must be denied by it, but is denied by rule {}", denial.rule)));
            }
            None if denied => return Err(wrong("must be denied, but passes")),
            _ => {}
        }
    }
    Ok(())
}
