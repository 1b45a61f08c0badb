//! What to do when the cache may be behind: wait for the watch, and read past it only now and then.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::Instant;

use super::{
    Key,
    cache::{Cache, Health},
    ending::Reason,
    entry::{Entry, Standing},
    ledger::Ledger,
};
use crate::refusal::Refusal;

/// A healthy watch is a few milliseconds behind, so after this a direct read is worth its cost.
const USUAL_LAG: Duration = Duration::from_millis(100);
/// How long the watch is given when nothing else can answer.
pub(super) const LONG_LAG: Duration = Duration::from_secs(1);
/// Listing 10,000 claims takes a few seconds.
const FIRST_LISTING: Duration = Duration::from_secs(10);

impl Ledger {
    /// Looks for a claim that the cache lacks. `cached` picks it out once the cache has it.
    pub async fn seek(
        &self,
        key: Key<'_>,
        cached: impl Fn(&Cache) -> Option<Arc<Entry>>,
    ) -> Result<Option<Arc<Entry>>, Refusal> {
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

    pub async fn read(&self, key: Key<'_>) -> Result<Option<Arc<Entry>>, Refusal> {
        Ok(self.backend.get(&self.tenant(), key).await?.and_then(|claim| self.learn(claim)))
    }

    /// Brings one entry up to date.
    pub async fn refresh(&self, entry: &Arc<Entry>) -> Result<(), Refusal> {
        if self.read(Key::Name(&entry.claim().name)).await?.is_none_or(|found| !Arc::ptr_eq(&found, entry)) {
            self.close(entry, Standing::Gone(Reason::of_departure(entry, Timestamp::now())));
        }
        Ok(())
    }

    /// Waits until the entry gives an answer. In case the watch is stuck, the claim is read at growing
    /// intervals, once for all who wait.
    pub async fn await_entry<T>(&self, entry: &Arc<Entry>, answer: impl Fn() -> Option<T>) -> Result<T, Refusal> {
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

    fn takes_turn_to_read(&self, entry: &Entry, interval: Duration) -> bool {
        let last_read = &mut entry.upkeep.lock().last_read;
        let turn = last_read.is_none_or(|last| last.elapsed() >= interval) && self.reads.check().is_ok();
        if turn {
            *last_read = Some(Instant::now());
        }
        turn
    }

    /// Until the first listing, a session that the cache lacks may well be live.
    pub async fn await_listing(&self) -> Result<(), Refusal> {
        self.await_cache(FIRST_LISTING, |cache| (cache.health != Health::Starting).then_some(())).await;
        if self.cache.read().is_listed() { Ok(()) } else { self.require_current() }
    }

    pub fn require_current(&self) -> Result<(), Refusal> {
        match &self.cache.read().health {
            Health::Current => Ok(()),
            Health::Starting => Err(Refusal::Unavailable("the tenant's sandboxes are still being listed".into())),
            Health::Stale(cause) => Err(Refusal::Unavailable(format!("sandboxes cannot be looked up now; {cause}"))),
        }
    }
}
