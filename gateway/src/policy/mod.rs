//! WebAssembly policies.

pub mod api;
mod builtin;
mod chain;
pub mod child;
mod digest;
pub mod folder;
mod interests;
mod labels;
mod load;
mod offline;
mod platform;
mod pool;
mod ruling;
pub mod store;
pub mod text;
mod wasm;
pub mod world;

use std::{collections::HashMap, sync::Arc};

use arc_swap::ArcSwap;
pub use builtin::Source;
pub use chain::{Asker, Snapshot};
pub use digest::Digest;
pub use load::LoadError;
pub use offline::{Case, Judgement, Trial};
pub use platform::PlatformError;
pub use ruling::{Identity, Layer, Outcome, Permit, Ruling, Verdict};
pub use store::Store;

use crate::{audit::Log, config::Config, names::TenantName, refusal::Refusal};

pub struct Policies {
    loader: load::Loader,
    platform: ArcSwap<platform::Platform>,
    tenants: ArcSwap<HashMap<TenantName, Snapshot>>,
}

impl Policies {
    pub async fn start(
        config: &Config,
        _: Option<Arc<dyn Store>>,
        _: Option<Arc<Log>>,
    ) -> Result<Arc<Self>, PlatformError> {
        let policies =
            Self { loader: load::Loader::new(config), platform: Default::default(), tenants: Default::default() };
        policies.reload(config).await?;
        Ok(Arc::new(policies))
    }

    /// The platform's chain alone.
    pub async fn offline(config: &Config) -> Result<Snapshot, PlatformError> {
        let platform = platform::Platform::load(&load::Loader::new(config), config).await?;
        Ok(Snapshot::new(platform.policies, pool::Lane::default()))
    }

    pub async fn reload(&self, config: &Config) -> Result<(), PlatformError> {
        let platform = platform::Platform::load(&self.loader, config).await?;
        let snapshot = || Snapshot::new(platform.policies.clone(), pool::Lane::default());
        self.tenants.store(Arc::new(config.tenants.iter().map(|tenant| (tenant.name.clone(), snapshot())).collect()));
        self.platform.store(Arc::new(platform));
        Ok(())
    }

    pub fn is_ready(&self) -> bool {
        true
    }

    pub fn read_only_paths(&self) -> Vec<String> {
        self.platform.load().read_only_paths.clone()
    }

    pub fn snapshot(&self, tenant: &TenantName) -> Result<Snapshot, Refusal> {
        self.tenants
            .load()
            .get(tenant)
            .cloned()
            .ok_or_else(|| Refusal::Unavailable("The tenant is being set up".into()))
    }
}
