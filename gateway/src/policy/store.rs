//! Where tenants' policies and uploaded modules are kept.

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use jiff::Timestamp;
use sandgate_model::{Digest, Mode, PolicyName};
use serde::{Deserialize, Serialize};

use super::LoadError;
use crate::{
    config::{Settings, Tenant},
    refusal::Refusal,
};

/// Enough to undo an afternoon's mistakes. Each keeps its module in the store.
const KEPT_REVISIONS: usize = 5;

/// What a tenant wants of one policy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spec {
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
    /// The generation that it was.
    pub number: i64,
    pub time: Timestamp,
    #[serde(flatten)]
    pub spec: Spec,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    #[default]
    Pending,
    Active,
    Failed,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    /// The generation that `state` and `message` are about.
    pub observed_generation: i64,
    pub state: State,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The newest first. That one serves while the spec does not load.
    pub revisions: Vec<Revision>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stored {
    pub name: PolicyName,
    /// Tells it from earlier policies of the same name.
    pub uid: String,
    /// Changes with every write.
    pub version: String,
    /// Rises with every change of the spec.
    pub generation: i64,
    pub spec: Spec,
    pub status: Status,
}

impl Stored {
    pub fn state(&self) -> State {
        if self.status.observed_generation == self.generation { self.status.state } else { State::Pending }
    }

    /// The status to write after loading the spec, if that is news. One replica's failure does not undo another's
    /// success, or the two would take turns for ever.
    pub(super) fn status_after(&self, error: Option<&LoadError>) -> Option<Status> {
        let mut revisions = self.status.revisions.clone();
        let state = match (self.state(), error) {
            (State::Active, _) | (State::Failed, Some(_)) => return None,
            (_, Some(_)) => State::Failed,
            (_, None) => {
                revisions
                    .insert(0, Revision { number: self.generation, time: Timestamp::now(), spec: self.spec.clone() });
                revisions.truncate(KEPT_REVISIONS);
                State::Active
            }
        };
        Some(Status { observed_generation: self.generation, state, message: error.map(ToString::to_string), revisions })
    }
}

/// All or a part of an uploaded module.
#[derive(Clone, Debug)]
pub struct Holding {
    pub digest: Digest,
    pub bytes: usize,
    /// When it was last uploaded.
    pub time: Timestamp,
    /// The store's name for it, and its version there.
    pub key: String,
    pub version: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("The policy was changed by someone else at the same time; try again")]
    Conflict,
    #[error("The gateway may not use the policy store: {0}")]
    Forbidden(String),
    #[error("The policy store is unavailable: {0}")]
    Unavailable(String),
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Conflict => Self::Conflict(error.to_string()),
            StoreError::Forbidden(_) | StoreError::Unavailable(_) => Self::Unavailable(error.to_string()),
        }
    }
}

pub type Listing = Result<Vec<Stored>, StoreError>;

#[async_trait]
pub trait Store: Send + Sync {
    /// All of the tenant's policies, now and after each change. It goes on after an error.
    fn watch(&self, tenant: &Tenant) -> BoxStream<'static, Listing>;

    async fn list(&self, tenant: &Tenant) -> Listing;

    /// Creates the policy or, if it is still as in `before`, replaces its spec.
    async fn put(
        &self,
        tenant: &Tenant,
        name: &PolicyName,
        spec: &Spec,
        before: Option<&Stored>,
    ) -> Result<Stored, StoreError>;

    /// Replaces the policy's status, if it is still as in `before`.
    async fn put_status(&self, tenant: &Tenant, before: &Stored, status: Status) -> Result<(), StoreError>;

    async fn delete(&self, tenant: &Tenant, name: &PolicyName) -> Result<(), StoreError>;

    async fn holdings(&self, tenant: &Tenant) -> Result<Vec<Holding>, StoreError>;

    /// Keeps a module's chunks, or renews their time.
    async fn put_module(&self, tenant: &Tenant, digest: &Digest, chunks: Vec<Vec<u8>>) -> Result<(), StoreError>;

    /// Whatever chunks of the module there are, joined in order.
    async fn module(&self, tenant: &Tenant, digest: &Digest) -> Result<Vec<u8>, StoreError>;

    /// Deletes it, unless it has been renewed since it was listed.
    async fn release(&self, tenant: &Tenant, holding: &Holding) -> Result<(), StoreError>;
}
