//! Uploaded modules, as immutable ConfigMaps in the gateway's namespace, where tenants cannot reach them.

use jiff::Timestamp;
use k8s_openapi::{ByteString, api::core::v1::ConfigMap};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, ObjectMeta, PartialObjectMeta, Patch, Preconditions},
};
use sandgate_model::Digest;
use serde_json::json;

use super::ask;
use crate::{
    cluster::Cluster,
    config::Tenant,
    policies::store::{ModuleChunk, StoreError},
};

const TENANT: &str = "sandgate.dev/module-of";
/// The start of the digest: a label cannot hold all of it.
const MODULE: &str = "sandgate.dev/module";
const DIGEST: &str = "sandgate.dev/digest";
const BYTES: &str = "sandgate.dev/bytes";
const UPLOADED: &str = "sandgate.dev/uploaded";
const KEY: &str = "chunk.zst";

pub(super) struct ChunkStore(Api<ConfigMap>);

impl ChunkStore {
    pub(super) fn new(cluster: &Cluster) -> Self {
        Self(Api::namespaced(cluster.client(), cluster.namespace()))
    }

    pub(super) async fn list(&self, tenant: &Tenant) -> Result<Vec<ModuleChunk>, StoreError> {
        let own = ListParams::default().labels(&format!("{TENANT}={}", tenant.name));
        Ok(ask(self.0.list_metadata(&own)).await?.iter().filter_map(chunk).collect())
    }

    pub(super) async fn put(&self, tenant: &Tenant, digest: &Digest, chunks: Vec<Vec<u8>>) -> Result<(), StoreError> {
        let now = Timestamp::now().to_string();
        for (index, chunk) in chunks.into_iter().enumerate() {
            let name = format!("sandgate-module-{}-{}-{index:04}", tenant.name, digest.hex());
            let labels = [(TENANT, tenant.name.as_str()), (MODULE, short(digest))];
            let annotations = [(DIGEST, digest.as_str()), (BYTES, &chunk.len().to_string()), (UPLOADED, &now)];
            let metadata = ObjectMeta {
                name: Some(name.clone()),
                labels: Some(labels.map(|(key, value)| (key.into(), value.into())).into()),
                annotations: Some(annotations.map(|(key, value)| (key.into(), value.into())).into()),
                ..Default::default()
            };
            let binary_data = Some([(KEY.into(), ByteString(chunk))].into());
            let map = ConfigMap { metadata, binary_data, immutable: Some(true), data: None };
            match ask(self.0.create(&Default::default(), &map)).await {
                Err(StoreError::Conflict) => self.renew(&name, &map).await?,
                created => _ = created?,
            }
        }
        Ok(())
    }

    /// Restarts a stored chunk's grace, and replaces one that is damaged.
    async fn renew(&self, name: &str, map: &ConfigMap) -> Result<(), StoreError> {
        let renewal = Patch::Merge(json!({ "metadata": { "annotations": map.annotations() } }));
        if ask(self.0.patch(name, &Default::default(), &renewal)).await?.binary_data != map.binary_data {
            ask(self.0.delete_opt(name, &Default::default())).await?;
            ask(self.0.create(&Default::default(), map)).await?;
        }
        Ok(())
    }

    pub(super) async fn get(&self, tenant: &Tenant, digest: &Digest) -> Result<Vec<u8>, StoreError> {
        let parts = ListParams::default().labels(&format!("{TENANT}={},{MODULE}={}", tenant.name, short(digest)));
        let mut maps = ask(self.0.list(&parts)).await?.items;
        maps.sort_by_key(ResourceExt::name_any);
        let chunks: Vec<_> = maps.into_iter().filter_map(|map| Some(map.binary_data?.remove(KEY)?.0)).collect();
        Ok(chunks.concat())
    }

    pub(super) async fn delete(&self, chunk: &ModuleChunk) -> Result<(), StoreError> {
        let unchanged = Preconditions { resource_version: chunk.version.clone(), uid: None };
        match ask(self.0.delete_opt(&chunk.key, &DeleteParams::default().preconditions(unchanged))).await {
            Ok(_) | Err(StoreError::Conflict) => Ok(()),
            Err(error) => Err(error),
        }
    }
}

fn short(digest: &Digest) -> &str {
    &digest.hex()[..60]
}

fn chunk(map: &PartialObjectMeta<ConfigMap>) -> Option<ModuleChunk> {
    let notes = map.annotations();
    Some(ModuleChunk {
        digest: Digest::parse(notes.get(DIGEST)?)?,
        bytes: notes.get(BYTES)?.parse().ok()?,
        time: notes.get(UPLOADED)?.parse().ok()?,
        key: map.name_any(),
        version: map.resource_version(),
    })
}
