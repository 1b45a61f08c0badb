//! What to do when the cache may be behind: wait for the watch, and read past it only now and then.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    Claim, ClaimKey, SessionError,
    cache::{ClaimCache, WatchHealth},
    ending::EndReason,
    entry::{ClaimEntry, Phase},
    tenant::TenantSessions,
};

/// A healthy watch is a few milliseconds behind, so after this a direct read is worth its cost.
const USUAL_LAG: Duration = Duration::from_millis(100);
/// How long the watch is given when nothing else can answer.
pub(super) const LONG_LAG: Duration = Duration::from_secs(1);
/// Listing 10,000 claims takes a few seconds.
const LISTING_TIMEOUT: Duration = Duration::from_secs(10);

impl TenantSessions {
    /// Looks for a claim that the cache lacks. `cached` picks it out once the cache has it.
    pub async fn find(
        &self,
        key: ClaimKey<'_>,
        cached: impl Fn(&ClaimCache) -> Option<Arc<ClaimEntry>>,
    ) -> Result<Option<Arc<ClaimEntry>>, SessionError> {
        if let Some(entry) = self.await_cache(USUAL_LAG, &cached).await {
            return Ok(Some(entry));
        }
        if self.reads.check().is_ok() {
            self.read(key).await?;
            return Ok(cached(&self.cache.read()));
        }
        match self.await_cache(LONG_LAG, &cached).await {
            None => self.require_current().map(|()| None),
            found => Ok(found),
        }
    }

    pub async fn read(&self, key: ClaimKey<'_>) -> Result<Option<Arc<ClaimEntry>>, SessionError> {
        let watched = self.cache.read().watched;
        match self.backend.get(&self.tenant(), key).await? {
            Some(claim) => self.accept_response(claim, watched).await,
            None => Ok(None),
        }
    }

    /// Caches a claim from a call that started when the watch had reached `watched`. Returns `None` if it has gone.
    pub async fn accept_response(
        &self,
        claim: Claim,
        watched: Option<u64>,
    ) -> Result<Option<Arc<ClaimEntry>>, SessionError> {
        // After a restore from a backup, a watch may wait in silence for a version that no longer exists.
        if self.cache.read().is_contradicted_by(&claim, watched) {
            self.relist.notify_one();
            let relisted = |cache: &ClaimCache| (!cache.is_contradicted_by(&claim, watched)).then_some(());
            self.await_cache(LISTING_TIMEOUT, relisted).await.ok_or(SessionError::NotListed)?;
        }
        Ok(self.insert_read(claim))
    }

    /// Brings one entry up to date.
    pub async fn refresh(&self, entry: &Arc<ClaimEntry>) -> Result<(), SessionError> {
        if self.read(ClaimKey::Name(&entry.claim().name)).await?.is_none_or(|found| !Arc::ptr_eq(&found, entry)) {
            self.close(entry, Phase::Gone(EndReason::of_departure(entry, self.now())));
        }
        Ok(())
    }

    /// Waits until the entry gives an answer. In case the watch is stuck, the claim is read at growing
    /// intervals, once for all who wait.
    pub async fn await_entry<T>(
        &self,
        entry: &Arc<ClaimEntry>,
        answer: impl Fn() -> Option<T>,
    ) -> Result<T, SessionError> {
        let mut interval = LONG_LAG;
        loop {
            let changed = entry.changed.notified();
            if let Some(found) = answer() {
                return Ok(found);
            }
            if tokio::time::timeout(interval, changed).await.is_ok() {
                continue;
            }
            let read = self.takes_turn_to_read(entry, interval) && self.refresh(entry).await.is_ok();
            if !read {
                // With neither a watch nor a read, nothing could end the wait.
                self.require_current()?;
            }
            interval = (interval * 2).min(LONG_LAG * 8);
        }
    }

    fn takes_turn_to_read(&self, entry: &ClaimEntry, interval: Duration) -> bool {
        let last_read = &mut entry.maintenance.lock().last_read;
        let turn = last_read.is_none_or(|last| last.elapsed() >= interval) && self.reads.check().is_ok();
        if turn {
            *last_read = Some(Instant::now());
        }
        turn
    }

    /// Until the first listing, a session that the cache lacks may well be live.
    pub async fn await_listing(&self) -> Result<(), SessionError> {
        self.await_cache(LISTING_TIMEOUT, |cache| (cache.health != WatchHealth::Starting).then_some(())).await;
        if self.cache.read().is_listed() { Ok(()) } else { self.require_current() }
    }

    pub fn require_current(&self) -> Result<(), SessionError> {
        match &self.cache.read().health {
            WatchHealth::Current => Ok(()),
            WatchHealth::Starting => Err(SessionError::NotListed),
            WatchHealth::Stale(cause) => Err(SessionError::WatchDown(cause.clone())),
        }
    }
}
