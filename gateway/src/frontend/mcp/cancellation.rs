//! `notifications/cancelled`, by which a client of 2025 cancels a call. Newer clients close the call's stream.
//!
//! The notification is a request of its own, so it works only if it reaches the replica that runs the call.

use std::sync::{Arc, LazyLock};

use dashmap::DashMap;
use http::{HeaderMap, HeaderValue};
use rmcp::model::RequestId;
use sandgate_model::TenantName;
use tokio::sync::Notify;

use super::CLIENT_ID;
use crate::{auth::Caller, http::headers};

static RUNNING: LazyLock<DashMap<CallKey, Arc<Notify>>> = LazyLock::new(DashMap::new);

#[derive(Clone, PartialEq, Eq, Hash)]
struct CallKey {
    tenant: TenantName,
    issuer: Arc<str>,
    subject: Arc<str>,
    client: HeaderValue,
    id: RequestId,
}

impl CallKey {
    /// Every client counts its ids from zero, so a call whose client cannot be told apart has no key.
    fn new(caller: &Caller, headers: &HeaderMap, id: &RequestId) -> Option<Self> {
        Some(Self {
            client: headers.get(&CLIENT_ID).or_else(|| headers.get(&headers::SESSION_ID))?.clone(),
            tenant: caller.tenant.name.clone(),
            issuer: caller.principal.issuer.clone(),
            subject: caller.principal.subject.clone(),
            id: id.clone(),
        })
    }
}

/// A call can be cancelled for as long as this lives.
pub struct CancellableCall {
    key: CallKey,
    cancelled: Arc<Notify>,
}

impl CancellableCall {
    pub async fn cancelled(&self) {
        self.cancelled.notified().await;
    }
}

impl Drop for CancellableCall {
    fn drop(&mut self) {
        RUNNING.remove_if(&self.key, |_, cancelled| Arc::ptr_eq(cancelled, &self.cancelled));
    }
}

pub fn register(caller: &Caller, headers: &HeaderMap, id: &RequestId) -> Option<CancellableCall> {
    let call = CancellableCall { key: CallKey::new(caller, headers, id)?, cancelled: Arc::default() };
    RUNNING.insert(call.key.clone(), call.cancelled.clone());
    Some(call)
}

pub fn cancel(caller: &Caller, headers: &HeaderMap, id: &RequestId) {
    if let Some(cancelled) = CallKey::new(caller, headers, id).and_then(|key| RUNNING.get(&key)) {
        cancelled.notify_one();
    }
}
