//! A tenant's uploaded modules: packing, quota and collection.

use std::{collections::HashSet, io::Read};

use jiff::{SignedDuration, Timestamp};
use sandgate_model::Digest;

use super::{
    LoadError, Source, Store,
    load::off_thread,
    store::{Holding, StoreError},
};
use crate::{
    config::{PolicyLimits, Tenant},
    refusal::Refusal,
};

/// A ConfigMap holds 1 MiB, and compression can make bytes a little longer.
const CHUNK: usize = 1000 << 10;

/// The least that a chunk counts for, so that the quota also bounds the number of objects.
const MIN_CHARGE: usize = 16 << 10;

/// The time in which an uploaded module must be named by a policy.
const GRACE: SignedDuration = SignedDuration::from_hours(1);

pub(super) struct Uploads<'a> {
    pub(super) store: &'a dyn Store,
    pub(super) tenant: &'a Tenant,
    pub(super) limits: &'a PolicyLimits,
}

impl Uploads<'_> {
    pub(super) async fn keep(&self, source: Source) -> Result<(), Refusal> {
        let digest = source.digest.clone();
        // Each chunk is a frame of its own, so chunks fit together whichever version of zstd packed each.
        let pack = move || source.bytes.chunks(CHUNK).map(|chunk| zstd::bulk::compress(chunk, 3)).collect();
        let chunks: Vec<_> =
            off_thread(move || Result::map_err(pack(), |e| LoadError::Unavailable(e.to_string()))).await?;
        let others = self.collect().await?.into_iter().filter(|holding| holding.digest != digest);
        let sizes = others.map(|holding| holding.bytes).chain(chunks.iter().map(Vec::len));
        let (needed, quota) = (sizes.map(|bytes| bytes.max(MIN_CHARGE)).sum::<usize>(), self.limits.stored_bytes);
        if needed > quota {
            return Err(Refusal::OverQuota(format!(
                "The tenant's modules would take {needed} bytes, and may take {quota}; delete a policy, or wait: \
                 a module that no revision uses is removed an hour after its upload"
            )));
        }
        Ok(self.store.put_module(self.tenant, &digest, chunks).await?)
    }

    pub(super) async fn fetch(&self, digest: &Digest) -> Result<Source, LoadError> {
        let packed = self.store.module(self.tenant, digest).await.map_err(|e| LoadError::Unavailable(e.to_string()))?;
        let (digest, limit) = (digest.clone(), self.limits.module_bytes as u64);
        off_thread(move || {
            let mut bytes = Vec::new();
            let unpacked =
                zstd::Decoder::new(&packed[..]).and_then(|decoder| decoder.take(limit).read_to_end(&mut bytes));
            let source = unpacked.ok().map(|_| Source::of(bytes)).filter(|source| source.digest == digest);
            source.ok_or(LoadError::Missing(digest))
        })
        .await
    }

    /// Deletes what is past its grace and in no kept revision. Returns the rest.
    pub(super) async fn collect(&self) -> Result<Vec<Holding>, StoreError> {
        let holdings = self.store.holdings(self.tenant).await?;
        let is_old = |holding: &Holding| holding.time < Timestamp::now() - GRACE;
        if !holdings.iter().any(is_old) {
            return Ok(holdings);
        }
        let policies = self.store.list(self.tenant).await?;
        let revisions = policies.iter().flat_map(|policy| &policy.status.revisions).map(|revision| &revision.spec);
        let specs = revisions.chain(policies.iter().map(|policy| &policy.spec));
        let used: HashSet<_> = specs.map(|spec| spec.module.as_str()).collect();
        let (unused, kept): (Vec<_>, _) =
            holdings.into_iter().partition(|holding| is_old(holding) && !used.contains(holding.digest.as_str()));
        for holding in &unused {
            self.store.release(self.tenant, holding).await?;
        }
        Ok(kept)
    }
}
