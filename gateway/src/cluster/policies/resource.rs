//! SandboxPolicy objects.

use std::time::{Duration, Instant};

use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, GroupVersionKind, ListParams, Object, PostParams},
};
use sandgate_model::PolicyName;
use tokio::sync::Mutex;

use super::ask;
use crate::{
    config::Tenant,
    policies::store::{PolicyListing, PolicySpec, PolicyStatus, StoreError, StoredPolicy},
};

pub(super) type SandboxPolicy = Object<PolicySpec, PolicyStatus>;

/// The pause after a failed list or watch, and between looks for a missing CRD.
pub(super) const RETRY: Duration = Duration::from_secs(1);

fn kind() -> ApiResource {
    ApiResource::from_gvk_with_plural(
        &GroupVersionKind::gvk("sandgate.dev", "v1alpha1", "SandboxPolicy"),
        "sandboxpolicies",
    )
}

/// The object that asks for `spec`.
pub fn manifest(namespace: &str, name: &PolicyName, spec: PolicySpec) -> SandboxPolicy {
    Object::new(name.as_str(), &kind(), spec).within(namespace)
}

pub(super) struct Resources {
    client: Client,
    /// When the CRD was last found missing. All tenants share that answer.
    missing: Mutex<Option<Instant>>,
}

impl Resources {
    pub(super) fn new(client: Client) -> Self {
        Self { client, missing: Mutex::default() }
    }

    pub(super) fn api(&self, tenant: &Tenant) -> Api<SandboxPolicy> {
        Api::namespaced_with(self.client.clone(), tenant.namespace.as_str(), &kind())
    }

    /// A list's own error cannot tell: without the right to list, it is a 403 whether or not there is such a kind.
    pub(super) async fn is_missing(&self) -> bool {
        let mut missing = self.missing.lock().await;
        if missing.is_none_or(|since| since.elapsed() >= RETRY / 2) {
            let version = kind().api_version;
            let served = ask(async { Ok(self.client.list_api_group_resources(&version).await) }).await;
            *missing = matches!(served, Ok(Err(kube::Error::Api(status))) if status.code == 404).then(Instant::now);
        }
        missing.is_some()
    }

    pub(super) async fn list(&self, tenant: &Tenant) -> PolicyListing {
        match ask(self.api(tenant).list(&ListParams::default())).await {
            Ok(objects) => objects.iter().map(stored).collect(),
            Err(_) if self.is_missing().await => Err(StoreError::Unavailable(
                "the cluster has no SandboxPolicy CRD; an operator must apply the chart's crds/sandboxpolicy.yaml"
                    .into(),
            )),
            Err(error) => Err(error),
        }
    }

    pub(super) async fn put(
        &self,
        tenant: &Tenant,
        name: &PolicyName,
        spec: &PolicySpec,
        before: Option<&StoredPolicy>,
    ) -> Result<StoredPolicy, StoreError> {
        let api = self.api(tenant);
        let params = PostParams::default();
        let Some(before) = before else {
            return stored(&ask(api.create(&params, &manifest(tenant.namespace.as_str(), name, spec.clone()))).await?);
        };
        // The object as it is, so that its labels, annotations and owners stay.
        let named = ListParams::default().fields(&format!("metadata.name={name}"));
        let object = ask(api.list(&named)).await?.items.pop();
        let same = object
            .filter(|it| it.uid().as_ref() == Some(&before.uid) && it.metadata.generation == Some(before.generation));
        let object = Object { spec: spec.clone(), ..same.ok_or(StoreError::Conflict)? };
        stored(&ask(api.replace(name.as_str(), &params, &object)).await?)
    }

    pub(super) async fn put_status(
        &self,
        tenant: &Tenant,
        before: &StoredPolicy,
        status: PolicyStatus,
    ) -> Result<(), StoreError> {
        let mut object = manifest(tenant.namespace.as_str(), &before.name, before.spec.clone());
        object.metadata.resource_version = Some(before.version.clone());
        object.status = Some(status);
        ask(self.api(tenant).replace_status(before.name.as_str(), &PostParams::default(), &object)).await.map(drop)
    }

    pub(super) async fn delete(&self, tenant: &Tenant, name: &PolicyName) -> Result<(), StoreError> {
        ask(self.api(tenant).delete_opt(name.as_str(), &Default::default())).await.map(drop)
    }
}

pub(super) fn stored(object: &SandboxPolicy) -> Result<StoredPolicy, StoreError> {
    Ok(StoredPolicy {
        name: object.name_any().parse().map_err(|error| StoreError::Unavailable(format!("{error}")))?,
        uid: object.uid().unwrap_or_default(),
        version: object.resource_version().unwrap_or_default(),
        generation: object.metadata.generation.unwrap_or_default(),
        spec: object.spec.clone(),
        status: object.status.clone().unwrap_or_default(),
    })
}
