//! A tenant's uploaded modules: packing, quota and collection.

use std::{collections::HashSet, io::Read};

use bytes::Bytes;
use jiff::{SignedDuration, Timestamp};
use sandgate_model::Digest;
use sandgate_policy::{ModuleSource, PolicyError};
use tokio::task::spawn_blocking;

use super::{
    PoliciesError, PolicyStore,
    store::{ModuleChunk, StoreError},
};
use crate::config::{PolicyLimits, Tenant};

/// A ConfigMap holds 1 MiB, and compression can make bytes a little longer.
const CHUNK: usize = 1000 << 10;

/// The least that a chunk counts for, so that the quota also bounds the number of objects.
const MIN_CHARGE: usize = 16 << 10;

/// The time in which an uploaded module must be named by a policy.
const GRACE: SignedDuration = SignedDuration::from_hours(1);

pub(super) struct Uploads<'a> {
    pub(super) store: &'a dyn PolicyStore,
    pub(super) tenant: &'a Tenant,
    pub(super) limits: &'a PolicyLimits,
}

impl Uploads<'_> {
    pub(super) async fn keep(&self, digest: &Digest, module: Bytes) -> Result<(), PoliciesError> {
        // Each chunk is a frame of its own, so chunks fit together whichever version of zstd packed each.
        let pack = move || module.chunks(CHUNK).map(|chunk| zstd::bulk::compress(chunk, 3)).collect();
        let chunks: std::io::Result<Vec<_>> = spawn_blocking(pack).await.map_err(PolicyError::from)?;
        let chunks = chunks.map_err(|error| PolicyError::Unavailable(error.to_string()))?;
        let others = self.collect().await?.into_iter().filter(|chunk| chunk.digest != *digest);
        let sizes = others.map(|chunk| chunk.bytes).chain(chunks.iter().map(Vec::len));
        let needed = sizes.map(|bytes| bytes.max(MIN_CHARGE)).sum();
        let quota = self.limits.stored_bytes;
        if needed > quota {
            return Err(PoliciesError::StorageFull { needed, quota });
        }
        Ok(self.store.put_module(self.tenant, digest, chunks).await?)
    }

    pub(super) async fn fetch(&self, digest: &Digest) -> Result<ModuleSource, PolicyError> {
        let packed =
            self.store.module(self.tenant, digest).await.map_err(|e| PolicyError::Unavailable(e.to_string()))?;
        let digest = digest.clone();
        let limit = self.limits.module_bytes as u64;
        spawn_blocking(move || {
            let mut bytes = Vec::new();
            let unpacked =
                zstd::Decoder::new(&packed[..]).and_then(|decoder| decoder.take(limit).read_to_end(&mut bytes));
            let source = unpacked.ok().map(|_| ModuleSource::new(bytes)).filter(|source| *source.digest() == digest);
            source.ok_or_else(|| {
                PolicyError::Missing(format!(
                    "the tenant has no whole module with the digest {digest}; upload it with `sandgate policy push`"
                ))
            })
        })
        .await?
    }

    /// Deletes the modules that are older than [`GRACE`] and that no kept revision uses. Returns the other chunks.
    pub(super) async fn collect(&self) -> Result<Vec<ModuleChunk>, StoreError> {
        let chunks = self.store.chunks(self.tenant).await?;
        let is_old = |chunk: &ModuleChunk| chunk.time < Timestamp::now() - GRACE;
        if !chunks.iter().any(is_old) {
            return Ok(chunks);
        }
        let policies = self.store.list(self.tenant).await?;
        let revisions = policies.iter().flat_map(|policy| &policy.status.revisions).map(|revision| &revision.spec);
        let specs = revisions.chain(policies.iter().map(|policy| &policy.spec));
        let used: HashSet<_> = specs.map(|spec| spec.module.as_str()).collect();
        let (unused, kept): (Vec<_>, _) =
            chunks.into_iter().partition(|chunk| is_old(chunk) && !used.contains(chunk.digest.as_str()));
        for chunk in &unused {
            self.store.release(self.tenant, chunk).await?;
        }
        Ok(kept)
    }
}
