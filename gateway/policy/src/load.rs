//! From a module and its settings to a policy that is known to work.

use std::{
    collections::HashMap,
    path::Path,
    sync::{Arc, Weak},
    time::Duration,
};

use bytes::Bytes;
use parking_lot::Mutex;
use sandgate_model::{Digest, Layer, Mode, PolicyId, PolicyName};
use serde_json::{Map, Value};
use tokio::sync::Semaphore;

use crate::{
    CompileBudget, Isolation, Policy, PolicyError,
    child::Job,
    cpu, examples,
    pool::{InstanceFactory, InstancePool},
    wasm::{MemoryBudget, Module, ModuleCache, ModuleError},
};

/// A resource holds a policy's settings once for each kept revision, and etcd takes 1.5 MiB for an object.
pub const MAX_SETTINGS: usize = 128 << 10;

/// `policyLimits` in the gateway's configuration describes these.
#[derive(Clone, Copy, Debug)]
pub struct ModuleLimits {
    pub call_time: Duration,
    pub instance_bytes: usize,
    pub tenant_bytes: usize,
    pub compile_seconds: u64,
    pub compile_bytes: usize,
    pub compile_time_per_hour: Duration,
    pub concurrent_compiles: usize,
}

/// A module that may not have been compiled yet.
#[derive(Clone)]
pub struct ModuleSource {
    digest: Digest,
    code: ModuleCode,
    is_builtin: bool,
}

#[derive(Clone)]
enum ModuleCode {
    Component(Bytes),
    Compiled(Arc<Module>),
}

impl ModuleSource {
    pub fn new(bytes: impl Into<Bytes>) -> Self {
        let bytes = bytes.into();
        Self { digest: Digest::of(&bytes), code: ModuleCode::Component(bytes), is_builtin: false }
    }

    /// A module that is part of this program. Its schema and its default settings are trusted.
    pub fn builtin(bytes: &'static [u8]) -> Self {
        Self { is_builtin: true, ..Self::new(bytes) }
    }

    pub(crate) fn compiled(module: Arc<Module>) -> Self {
        Self { digest: module.digest().clone(), code: ModuleCode::Compiled(module), is_builtin: false }
    }

    pub fn is_builtin(&self) -> bool {
        self.is_builtin
    }

    pub fn digest(&self) -> &Digest {
        &self.digest
    }
}

/// What all policies of one tenant, or of the platform, share.
pub struct PolicyOwner {
    pub(crate) layer: Layer,
    pub compile_budget: Arc<CompileBudget>,
    memory: Arc<MemoryBudget>,
    /// An owner compiles one module at a time.
    compiling: tokio::sync::Mutex<()>,
}

impl PolicyOwner {
    pub fn new(layer: Layer, limits: &ModuleLimits) -> Self {
        Self {
            layer,
            compile_budget: Arc::new(CompileBudget::new(limits.compile_time_per_hour)),
            memory: MemoryBudget::new(if layer == Layer::Tenant { limits.tenant_bytes } else { usize::MAX }),
            compiling: tokio::sync::Mutex::default(),
        }
    }

    /// Runs one step of loading on another thread. The step is charged even if the caller leaves.
    pub(crate) async fn offload<T: Send + 'static>(
        &self,
        step: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, PolicyError> {
        let budget = self.compile_budget.clone();
        let work = cpu::offload(move || {
            let started = cpu::thread_time();
            let result = step();
            budget.charge(cpu::thread_time() - started);
            result
        });
        Ok(work.await?.0)
    }
}

/// What a policy consists of, besides its module.
#[derive(Clone, Copy)]
pub struct LoadOptions<'a> {
    pub owner: &'a PolicyOwner,
    pub name: &'a PolicyName,
    pub mode: Mode,
    pub settings: &'a Map<String, Value>,
}

pub struct Loader {
    limits: ModuleLimits,
    isolation: Isolation,
    cache: ModuleCache,
    /// Machine code holds no state, so all policies with one digest share it.
    modules: Mutex<HashMap<Digest, Weak<Module>>>,
    /// Bounds the memory of all tenants' compilers together. A tenant takes one slot at most, and the platform none.
    compile_slots: Semaphore,
}

impl Loader {
    /// Compiled modules are kept in `cache_folder`, or else in the user's cache folder.
    pub fn new(limits: ModuleLimits, cache_folder: Option<&Path>, isolation: Isolation) -> Self {
        Self {
            limits,
            isolation,
            cache: ModuleCache::new(cache_folder),
            modules: Mutex::default(),
            compile_slots: Semaphore::new(limits.concurrent_compiles.min(Semaphore::MAX_PERMITS)),
        }
    }

    pub fn limits(&self) -> &ModuleLimits {
        &self.limits
    }

    /// Compiles the module, checks the settings against its schema, and runs its examples. Dropping the future kills
    /// the compiler, and no further step starts.
    pub async fn load(&self, source: &ModuleSource, options: LoadOptions<'_>) -> Result<Policy, PolicyError> {
        let LoadOptions { owner, name, mode, settings } = options;
        let json = serde_json::to_string(settings).expect("settings are JSON");
        if json.len() > MAX_SETTINGS {
            return Err(PolicyError::Invalid(format!("the settings are larger than {MAX_SETTINGS} bytes as JSON")));
        }
        let layer = owner.layer;
        let module = source.digest.clone();
        let id = PolicyId { name: name.clone(), layer, mode, module, settings: Digest::of(json.as_bytes()) };
        let factory = InstanceFactory {
            module: self.module(source, owner).await?,
            settings: json.into(),
            layer,
            limits: self.limits,
            memory: owner.memory.clone(),
        };
        let start = move || -> Result<_, ModuleError> {
            let mut instance = factory.instantiate()?;
            let description = instance.describe(factory.start_up_budget())?;
            Ok((factory, instance, description))
        };
        let (factory, mut instance, description) = owner.offload(start).await??;

        // The defaults of the built-ins have their own tests, and every start would pay for these checks.
        let needs_checks = !(source.is_builtin && settings.is_empty());
        if needs_checks {
            let input = serde_json::to_vec(&(&description.settings_schema, settings)).expect("settings are JSON");
            let isolation = if source.is_builtin { Isolation::InProcess } else { self.isolation };
            isolation.run(Job::Settings, &input, owner, &self.limits).await?;
        }
        let configure =
            move || factory.configure(&mut instance).map(|setup| (InstancePool::new(factory, Some(instance)), setup));
        let (pool, setup) = owner.offload(configure).await??;
        let policy = Policy { id, module_name: description.name.into(), interests: Arc::new(setup.interests), pool };
        if needs_checks {
            examples::check(&policy, setup.examples, owner).await?;
        }
        Ok(policy)
    }

    async fn module(&self, source: &ModuleSource, owner: &PolicyOwner) -> Result<Arc<Module>, PolicyError> {
        let component = match &source.code {
            ModuleCode::Compiled(module) => return Ok(module.clone()),
            ModuleCode::Component(component) => component,
        };
        if let Some(module) = self.cached(&source.digest, owner).await? {
            return Ok(module);
        }
        let _turn = owner.compiling.lock().await;
        let _slot = match owner.layer {
            Layer::Tenant => self.compile_slots.acquire().await.ok(),
            Layer::Platform => None,
        };
        // Someone else may have compiled the module during the wait.
        if let Some(module) = self.cached(&source.digest, owner).await? {
            return Ok(module);
        }
        let code = self.isolation.run(Job::Module, component, owner, &self.limits).await?;
        let cache = self.cache.clone();
        let digest = source.digest.clone();
        let module = owner.offload(move || cache.put(&digest, &code)).await?;
        Ok(self.share(module.map_err(PolicyError::Invalid)?))
    }

    async fn cached(&self, digest: &Digest, owner: &PolicyOwner) -> Result<Option<Arc<Module>>, PolicyError> {
        if let Some(module) = self.modules.lock().get(digest).and_then(Weak::upgrade) {
            return Ok(Some(module));
        }
        let cache = self.cache.clone();
        let digest = digest.clone();
        let cached = owner.offload(move || cache.get(&digest)).await?;
        Ok(cached.transpose().map_err(PolicyError::Invalid)?.map(|module| self.share(module)))
    }

    fn share(&self, module: Module) -> Arc<Module> {
        let module = Arc::new(module);
        let mut modules = self.modules.lock();
        modules.retain(|_, module| module.strong_count() > 0);
        modules.insert(module.digest().clone(), Arc::downgrade(&module));
        module
    }
}
