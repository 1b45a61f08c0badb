//! Calls to the API server, bounded in number and time, and what their errors mean.

use std::time::Duration;

use futures_util::{Stream, StreamExt};
use kube::core::{Status, WatchEvent, request};
use sandgate_model::text::with_causes;
use serde::de::DeserializeOwned;
use tokio::{sync::Semaphore, time::timeout};

use crate::session::BackendError;

/// Each call in flight is a TLS connection. At 10 ms a call, these still make thousands a second.
pub(super) const IN_FLIGHT: usize = 32;
/// For a call, its wait for a turn and kube's own retries. Kubernetes aims to answer 99% within a second.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// Kubernetes aims to answer 99% of namespaced lists within five seconds, and at start all tenants list at once.
const LIST_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) type Built = Result<http::Request<Vec<u8>>, request::Error>;

/// `Display` is for callers, who have no business with the cluster's addresses; `detail` is for operators.
#[derive(Debug, thiserror::Error)]
pub(super) enum CallError {
    #[error("the Kubernetes API server refused ({})", .0.message)]
    Refused(Box<Status>),
    #[error("the Kubernetes API server is unreachable")]
    Unreachable(#[source] Box<kube::Error>),
    #[error("the Kubernetes API server does not answer")]
    Timeout,
}

impl From<kube::Error> for CallError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused(status),
            other => Self::Unreachable(Box::new(other)),
        }
    }
}

impl CallError {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused(status) => Some(status.code),
            _ => None,
        }
    }

    /// Whether the object does not exist. A missing namespace or CRD is a 404 too, but names no object of a group.
    pub fn is_absent(&self) -> bool {
        let Self::Refused(status) = self else { return false };
        status.code == 404 && status.details.as_ref().is_some_and(|it| !it.name.is_empty() && !it.group.is_empty())
    }

    pub fn detail(&self) -> String {
        with_causes(self)
    }
}

impl From<CallError> for BackendError {
    fn from(error: CallError) -> Self {
        match &error {
            CallError::Refused(status) if status.code == 403 && status.message.contains("exceeded quota") => {
                Self::OverQuota(format!("the namespace's ResourceQuota is full ({})", status.message))
            }
            _ if error.code() == Some(409) || error.is_absent() => Self::Conflict,
            _ => Self::Unavailable(error.to_string()),
        }
    }
}

pub(super) struct ApiCalls {
    client: kube::Client,
    slots: Semaphore,
    /// Apart from `slots`, so that a relisting of every tenant holds up no request.
    list_slots: Semaphore,
}

impl ApiCalls {
    pub fn new(client: kube::Client) -> Self {
        Self { client, slots: Semaphore::new(IN_FLIGHT), list_slots: Semaphore::new(IN_FLIGHT) }
    }

    pub async fn send<T: DeserializeOwned>(&self, request: Built) -> Result<T, CallError> {
        self.limited(&self.slots, CALL_TIMEOUT, request).await
    }

    pub async fn list<T: DeserializeOwned>(&self, request: Built) -> Result<T, CallError> {
        self.limited(&self.list_slots, LIST_TIMEOUT, request).await
    }

    pub async fn watch<T: Clone + DeserializeOwned>(
        &self,
        request: Built,
    ) -> Result<impl Stream<Item = Result<WatchEvent<T>, CallError>> + use<T>, CallError> {
        let events = self.client.request_events(request.map_err(kube::Error::BuildRequest)?).await?;
        Ok(events.map(|event| event.map_err(CallError::from)))
    }

    async fn limited<T: DeserializeOwned>(
        &self,
        slots: &Semaphore,
        limit: Duration,
        request: Built,
    ) -> Result<T, CallError> {
        let call = async {
            let _slot = slots.acquire().await;
            self.client.request(request.map_err(kube::Error::BuildRequest)?).await
        };
        Ok(timeout(limit, call).await.map_err(|_| CallError::Timeout)??)
    }
}
