//! WebAssembly policies.
//!
//! A request takes a [`Chain`] of its tenant's chain and gets a `Decision` from it. Behind that, `load` turns a
//! module and its settings into a policy, `pool` keeps its instances, and `wasm` runs them. The platform's policies come
//! from the configuration (`platform`). A tenant's are written to a [`Store`] by `api`, and every replica loads them
//! from there (`follow`).

mod adapter;
pub mod api;
mod builtin;
mod chain;
pub mod child;
pub mod folder;
mod follow;
mod interests;
mod labels;
mod load;
mod offline;
mod platform;
mod pool;
pub mod store;
mod tenancy;
#[cfg(test)]
mod tests;
pub mod text;
mod uploads;
mod wasm;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use arc_swap::ArcSwap;
pub use builtin::Source;
pub use chain::{Chain, Request, SessionOpening};
use foldhash::HashMap;
pub use load::LoadError;
use load::Loader;
pub use offline::Trial;
use platform::Platform;
pub use platform::PlatformError;
use sandgate_model::TenantName;
pub use store::Store;
use tenancy::{Progress, Tenancy};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    audit::{Event, Log, PolicyChange},
    config::{Config, Tenant},
    refusal::Refusal,
};

/// How long a start or a reload waits for new tenants' policies, so that their first requests are not turned away.
const SETTLE: Duration = Duration::from_secs(2);

/// After this long, tenants whose modules are still compiling no longer keep the replica from serving the others.
const MAX_UNREADY: Duration = Duration::from_secs(60);

/// What all tenants use.
struct Shared {
    loader: Arc<Loader>,
    store: Arc<dyn Store>,
    log: Arc<Log>,
}

impl Shared {
    fn record(&self, change: PolicyChange) {
        self.log.event(Event::PolicyChanged(change));
    }
}

#[derive(Clone)]
struct Followed {
    tenancy: Arc<Tenancy>,
    _task: Arc<AbortOnDropHandle<()>>,
}

pub struct Policies {
    loader: Arc<Loader>,
    shared: Option<Arc<Shared>>,
    platform: ArcSwap<Platform>,
    tenants: ArcSwap<HashMap<TenantName, Followed>>,
    started: Instant,
    has_been_ready: AtomicBool,
}

impl Policies {
    /// Without a store and a log there are no tenants, only the platform's chain.
    pub async fn start(
        config: &Config,
        store: Option<Arc<dyn Store>>,
        log: Option<Arc<Log>>,
    ) -> Result<Arc<Self>, PlatformError> {
        let loader = Arc::new(Loader::new(config));
        let platform = ArcSwap::from_pointee(Platform::load(&loader, config).await?);
        let shared = store.zip(log).map(|(store, log)| Arc::new(Shared { loader: loader.clone(), store, log }));
        let (started, has_been_ready) = (Instant::now(), AtomicBool::new(false));
        let policies = Self { loader, shared, platform, tenants: ArcSwap::default(), started, has_been_ready };
        policies.set_tenants(&config.tenants).await;
        Ok(Arc::new(policies))
    }

    /// The platform's chain alone, without a gateway.
    pub async fn offline(config: &Config) -> Result<Chain, PlatformError> {
        let platform = Platform::load(&Loader::new(config), config).await?;
        Ok(Chain::new(platform.policies, pool::Lane::default()))
    }

    /// Takes a new platform chain and list of tenants. After an error, the old ones stay.
    pub async fn reload(&self, config: &Config) -> Result<(), PlatformError> {
        let platform = Arc::new(Platform::load(&self.loader, config).await?);
        let before = self.platform.swap(platform.clone());
        if let Some(shared) = &self.shared {
            platform.changes_since(&before).for_each(|change| shared.record(change));
        }
        self.set_tenants(&config.tenants).await;
        Ok(())
    }

    async fn set_tenants(&self, tenants: &[Arc<Tenant>]) {
        let Some(shared) = &self.shared else { return };
        let before = self.tenants.load_full();
        let follow = |tenant: &Arc<Tenant>| {
            let same =
                before.get(&tenant.name).filter(|followed| followed.tenancy.tenant.namespace == tenant.namespace);
            let followed = same.cloned().unwrap_or_else(|| {
                let tenancy = Arc::new(Tenancy::new(tenant.clone(), shared.clone()));
                Followed { _task: Arc::new(AbortOnDropHandle::new(tokio::spawn(tenancy.clone().follow()))), tenancy }
            });
            followed.tenancy.update(|standing| standing.platform.clone_from(&self.platform.load().policies));
            (tenant.name.clone(), followed)
        };
        let tenants: Arc<HashMap<_, _>> = Arc::new(tenants.iter().map(follow).collect());
        self.tenants.store(tenants.clone());
        let settled =
            tenants.values().map(|followed| followed.tenancy.until(|standing| standing.progress.is_settled()));
        _ = tokio::time::timeout(SETTLE, futures_util::future::join_all(settled)).await;
    }

    /// A tenant that is added later waits alone, so a replica that has been ready stays so.
    pub fn is_ready(&self) -> bool {
        let is_ready = |followed: &Followed| match &followed.tenancy.standing().progress {
            Progress::Loading => self.started.elapsed() > MAX_UNREADY,
            progress => progress.is_settled(),
        };
        if !self.has_been_ready.load(Relaxed) && self.tenants.load().values().all(is_ready) {
            self.has_been_ready.store(true, Relaxed);
        }
        self.has_been_ready.load(Relaxed)
    }

    /// The paths that the platform's `protected-paths` keeps read-only, as they are written.
    pub fn read_only_paths(&self) -> Vec<String> {
        self.platform.load().read_only_paths.clone()
    }

    pub fn snapshot(&self, tenant: &TenantName) -> Result<Chain, Refusal> {
        self.with_tenancy(tenant, |tenancy| tenancy.snapshot())?
    }

    fn with_tenancy<T>(&self, tenant: &TenantName, read: impl FnOnce(&Arc<Tenancy>) -> T) -> Result<T, Refusal> {
        let unknown = || Refusal::Unavailable("The tenant is being added or removed".into());
        self.tenants.load().get(tenant).map(|followed| read(&followed.tenancy)).ok_or_else(unknown)
    }
}
