//! Where tenants' policies and uploaded modules are kept.

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use jiff::Timestamp;
use sandgate_model::{Digest, Mode, PolicyName};
use sandgate_policy::PolicyError;
use serde::{Deserialize, Serialize};

use crate::config::{Settings, Tenant};

/// Each kept revision also keeps its module in the store.
const KEPT_REVISIONS: usize = 5;

/// What a tenant wants of one policy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PolicySpec {
    /// A built-in's name, or an uploaded module's digest.
    pub module: String,
    pub settings: Settings,
    pub mode: Mode,
    /// Policies run from the lowest to the highest, then by name.
    pub order: i32,
}

/// A spec that has loaded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    /// The generation in which this spec was stored.
    pub number: i64,
    pub time: Timestamp,
    #[serde(flatten)]
    pub spec: PolicySpec,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum LoadState {
    #[default]
    Pending,
    Active,
    Failed,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PolicyStatus {
    /// The generation that `state` and `message` are about.
    pub observed_generation: i64,
    pub state: LoadState,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The newest comes first, and it stays in force while the spec does not load.
    pub revisions: Vec<Revision>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredPolicy {
    pub name: PolicyName,
    /// Distinguishes the policy from deleted policies of the same name.
    pub uid: String,
    /// Changes with every write.
    pub version: String,
    /// Rises with every change of the spec.
    pub generation: i64,
    pub spec: PolicySpec,
    pub status: PolicyStatus,
}

impl StoredPolicy {
    pub fn state(&self) -> LoadState {
        if self.status.observed_generation == self.generation { self.status.state } else { LoadState::Pending }
    }

    /// The status to write after loading the spec, if it has changed. One replica's failure does not undo another
    /// replica's success. Otherwise the two would overwrite each other for ever.
    pub(super) fn status_after(&self, error: Option<&PolicyError>) -> Option<PolicyStatus> {
        let mut revisions = self.status.revisions.clone();
        let state = match (self.state(), error) {
            (LoadState::Active, _) | (LoadState::Failed, Some(_)) => return None,
            (_, Some(_)) => LoadState::Failed,
            (_, None) => {
                revisions
                    .insert(0, Revision { number: self.generation, time: Timestamp::now(), spec: self.spec.clone() });
                revisions.truncate(KEPT_REVISIONS);
                LoadState::Active
            }
        };
        Some(PolicyStatus {
            observed_generation: self.generation,
            state,
            message: error.map(ToString::to_string),
            revisions,
        })
    }
}

/// All or a part of an uploaded module.
#[derive(Clone, Debug)]
pub struct ModuleChunk {
    pub digest: Digest,
    pub bytes: usize,
    /// When it was last uploaded.
    pub time: Timestamp,
    /// The store's name for it, and its version there.
    pub key: String,
    pub version: Option<String>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum StoreError {
    #[error("The policy was changed by someone else at the same time; try again")]
    Conflict,
    #[error("The gateway may not use the policy store: {0}")]
    Forbidden(String),
    #[error("The policy store is unavailable: {0}")]
    Unavailable(String),
}

pub type PolicyListing = Result<Vec<StoredPolicy>, StoreError>;

#[async_trait]
pub trait PolicyStore: Send + Sync {
    /// All of the tenant's policies, now and after each change. It goes on after an error.
    fn watch(&self, tenant: &Tenant) -> BoxStream<'static, PolicyListing>;

    async fn list(&self, tenant: &Tenant) -> PolicyListing;

    /// Creates the policy or, if it is still as in `before`, replaces its spec.
    async fn put(
        &self,
        tenant: &Tenant,
        name: &PolicyName,
        spec: &PolicySpec,
        before: Option<&StoredPolicy>,
    ) -> Result<StoredPolicy, StoreError>;

    /// Replaces the policy's status, if it is still as in `before`.
    async fn put_status(&self, tenant: &Tenant, before: &StoredPolicy, status: PolicyStatus) -> Result<(), StoreError>;

    async fn delete(&self, tenant: &Tenant, name: &PolicyName) -> Result<(), StoreError>;

    async fn chunks(&self, tenant: &Tenant) -> Result<Vec<ModuleChunk>, StoreError>;

    /// Keeps a module's chunks, or renews their time.
    async fn put_module(&self, tenant: &Tenant, digest: &Digest, chunks: Vec<Vec<u8>>) -> Result<(), StoreError>;

    /// Whatever chunks of the module there are, joined in order.
    async fn module(&self, tenant: &Tenant, digest: &Digest) -> Result<Vec<u8>, StoreError>;

    /// Deletes it, unless it has been renewed since it was listed.
    async fn release(&self, tenant: &Tenant, chunk: &ModuleChunk) -> Result<(), StoreError>;
}
