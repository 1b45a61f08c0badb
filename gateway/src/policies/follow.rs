//! Keeping a tenant's policies on this replica as the store has them.

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt};
use sandgate_audit::PolicyChange;
use sandgate_model::{Mode, PolicyName};
use sandgate_policy::PolicyError;
use tokio::time::{Instant, interval_at, sleep};

use super::{
    store::{PolicySpec, StoreError, StoredPolicy},
    tenant::{ActiveRevision, LoadPhase, TenantPolicies, TrackedPolicy},
};

const FIRST_RETRY: Duration = Duration::from_millis(500);
const LAST_RETRY: Duration = Duration::from_secs(15);
const COLLECT_EVERY: Duration = Duration::from_secs(600);

impl TenantPolicies {
    pub(super) async fn follow(self: Arc<Self>) {
        let mut listings = self.services.store.watch(&self.tenant).fuse();
        let mut collections = interval_at(Instant::now() + COLLECT_EVERY.mul_f64(fastrand::f64()), COLLECT_EVERY);
        let mut wanted = Vec::new();
        let mut retry = None::<Duration>;
        let mut is_failing = false;
        loop {
            tokio::select! {
                Some(mut listing) = listings.next() => {
                    // Changes pile up while a module compiles, and only the last matters.
                    while let Some(Some(Ok(later))) = listings.next().now_or_never() {
                        listing = Ok(later);
                    }
                    let was_failing = std::mem::replace(&mut is_failing, listing.is_err());
                    match listing {
                        Ok(listed) => wanted = listed,
                        Err(error) => {
                            self.cannot_list(&error, was_failing);
                            continue;
                        }
                    }
                }
                () = sleep(retry.unwrap_or_default()), if retry.is_some() => {}
                _ = collections.tick() => {
                    if let Err(error) = self.uploads().collect().await {
                        tracing::debug!("the unused modules of tenant {} stay for now: {error}", self.tenant.name);
                    }
                    continue;
                }
            }
            let is_done = self.apply(&mut wanted).await;
            retry = (!is_done).then(|| retry.map_or(FIRST_RETRY, |last| LAST_RETRY.min(last * 2)));
        }
    }

    /// The policies that were listed before stay in force.
    fn cannot_list(&self, error: &StoreError, is_known: bool) {
        if !is_known {
            tracing::warn!("cannot follow the policies of tenant {}: {error}", self.tenant.name);
        }
        if matches!(error, StoreError::Forbidden(_)) && self.state().phase == LoadPhase::Listing {
            self.update(|state| state.phase = LoadPhase::Forbidden(error.clone()));
        }
    }

    /// Loads the wanted policies. Returns false if a temporary error needs another try.
    async fn apply(&self, wanted: &mut [StoredPolicy]) -> bool {
        if self.state().phase != LoadPhase::Loaded {
            self.update(|state| state.phase = LoadPhase::Loading);
        }
        // If there are too many policies, those that already run stay.
        wanted.sort_by_cached_key(|stored| {
            (self.tracked(stored).is_none_or(|tracked| tracked.serving.is_none()), stored.name.clone())
        });
        let mut is_done = true;
        for (place, stored) in wanted.iter().enumerate() {
            let tracked = self.load_or_fall_back(stored, place).await;
            let status = stored.status_after(tracked.error.as_ref());
            is_done &= !tracked.wants_retry();
            self.update(|state| _ = state.tracked.insert(stored.name.clone(), tracked));
            if let Some(status) = status {
                match self.services.store.put_status(&self.tenant, stored, status).await {
                    // After a conflict the watch brings the newer version.
                    Ok(()) | Err(StoreError::Conflict) => {}
                    Err(error) => {
                        tracing::warn!(
                            "cannot write the status of policy {}/{}: {error}",
                            self.tenant.name,
                            stored.name
                        );
                        is_done = false;
                    }
                }
            }
        }
        // Policies are removed last, so that there is no gap when one policy replaces another.
        self.update(|state| {
            let is_gone = |name: &PolicyName| wanted.iter().all(|stored| stored.name != *name);
            for (name, _) in state.tracked.extract_if(.., |name, _| is_gone(name)) {
                self.services.record(self.change(&name, "removed"), None);
            }
            state.phase = LoadPhase::Loaded;
        });
        is_done
    }

    fn tracked(&self, stored: &StoredPolicy) -> Option<TrackedPolicy> {
        self.state().tracked.get(&stored.name).cloned()
    }

    async fn load_or_fall_back(&self, stored: &StoredPolicy, place: usize) -> TrackedPolicy {
        let before = self.tracked(stored);
        let same = before
            .as_ref()
            .filter(|tracked| (&tracked.stored.uid, tracked.stored.generation) == (&stored.uid, stored.generation));
        if let Some(tracked) = same.filter(|tracked| !tracked.wants_retry()) {
            return TrackedPolicy { stored: stored.clone(), ..tracked.clone() };
        }
        let limit = self.services.limits.policies;
        let loaded = match place < limit {
            true => self.activate(&stored.name, stored.generation, &stored.spec).await,
            false => Err(PolicyError::OverQuota(format!("the tenant has more than {limit} policies; delete one"))),
        };
        let mut error = match loaded {
            Ok(serving) => return TrackedPolicy { stored: stored.clone(), error: None, serving: Some(serving) },
            Err(error) => error,
        };
        if same.is_none() {
            tracing::warn!("policy {}/{} does not load: {error}", self.tenant.name, stored.name);
            self.services
                .record(PolicyChange { error: Some(&error.to_string()), ..self.change(&stored.name, "refused") }, None);
        }
        let mut serving = before.filter(|tracked| tracked.stored.uid == stored.uid).and_then(|tracked| tracked.serving);
        let last_good = stored.status.revisions.iter().find(|revision| revision.number != stored.generation);
        if let Some(good) =
            last_good.filter(|good| place < limit && serving.as_ref().is_none_or(|it| it.number < good.number))
        {
            match self.activate(&stored.name, good.number, &good.spec).await {
                Ok(good) => serving = Some(good),
                Err(also) if also.is_temporary() => {
                    error = PolicyError::Unavailable(format!("{error}; for revision {}, {also}", good.number))
                }
                Err(_) => {}
            }
        }
        TrackedPolicy { stored: stored.clone(), error: Some(error), serving }
    }

    async fn activate(&self, name: &PolicyName, number: i64, spec: &PolicySpec) -> Result<ActiveRevision, PolicyError> {
        let policy = match spec.mode {
            Mode::Off => None,
            _ => Some(self.load(name, spec, &self.source(&spec.module).await?).await?),
        };
        let change = PolicyChange { mode: Some(spec.mode.into()), ..self.change(name, "loaded") };
        self.services.record(change, policy.as_ref());
        Ok(ActiveRevision { number, order: spec.order, policy })
    }

    pub(super) fn change<'a>(&'a self, policy: &'a PolicyName, change: &'a str) -> PolicyChange<'a> {
        PolicyChange { tenant: Some(self.tenant.name.as_str()), policy: policy.as_str(), change, ..Default::default() }
    }
}
