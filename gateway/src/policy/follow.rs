//! Keeping a tenant's policies on this replica as the store has them.

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt};
use sandgate_model::{Mode, PolicyName};
use tokio::time::{Instant, interval_at, sleep};

use super::{
    LoadError,
    load::Policy,
    store::{Spec, StoreError, Stored},
    tenancy::{Progress, Serving, Slot, Tenancy},
};
use crate::audit::PolicyChange;

const FIRST_RETRY: Duration = Duration::from_millis(500);
const LAST_RETRY: Duration = Duration::from_secs(15);
const COLLECT_EVERY: Duration = Duration::from_secs(600);

impl Tenancy {
    pub(super) async fn follow(self: Arc<Self>) {
        let mut listings = self.shared.store.watch(&self.tenant).fuse();
        let mut collections = interval_at(Instant::now() + COLLECT_EVERY.mul_f64(fastrand::f64()), COLLECT_EVERY);
        let (mut wanted, mut retry, mut is_failing) = (Vec::new(), None::<Duration>, false);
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

    /// What has been listed before goes on serving.
    fn cannot_list(&self, error: &StoreError, is_known: bool) {
        if !is_known {
            tracing::warn!("cannot follow the policies of tenant {}: {error}", self.tenant.name);
        }
        if matches!(error, StoreError::Forbidden(_)) && self.standing().progress == Progress::Listing {
            self.update(|standing| standing.progress = Progress::Barred(error.to_string()));
        }
    }

    /// False if something is worth another try.
    async fn apply(&self, wanted: &mut [Stored]) -> bool {
        if self.standing().progress != Progress::Loaded {
            self.update(|standing| standing.progress = Progress::Loading);
        }
        // Those that already run keep their places when there are too many.
        wanted.sort_by_cached_key(|stored| {
            (self.slot(stored).is_none_or(|slot| slot.serving.is_none()), stored.name.clone())
        });
        let mut is_done = true;
        for (place, stored) in wanted.iter().enumerate() {
            let slot = self.fill(stored, place).await;
            let status = stored.status_after(slot.error.as_ref());
            is_done &= !slot.wants_retry();
            self.update(|standing| _ = standing.slots.insert(stored.name.clone(), slot));
            if let Some(status) = status {
                match self.shared.store.put_status(&self.tenant, stored, status).await {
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
        // Last, so that a policy that gives way to another leaves no gap.
        self.update(|standing| {
            let is_gone = |name: &PolicyName| wanted.iter().all(|stored| stored.name != *name);
            for (name, _) in standing.slots.extract_if(.., |name, _| is_gone(name)) {
                self.shared.record(self.change(&name, "removed"));
            }
            standing.progress = Progress::Loaded;
        });
        is_done
    }

    fn slot(&self, stored: &Stored) -> Option<Slot> {
        self.standing().slots.get(&stored.name).cloned()
    }

    async fn fill(&self, stored: &Stored, place: usize) -> Slot {
        let before = self.slot(stored);
        let same = before
            .as_ref()
            .filter(|slot| (&slot.stored.uid, slot.stored.generation) == (&stored.uid, stored.generation));
        if let Some(slot) = same.filter(|slot| !slot.wants_retry()) {
            return Slot { stored: stored.clone(), ..slot.clone() };
        }
        let limit = self.shared.loader.limits.policies;
        let loaded = match place < limit {
            true => self.serve(&stored.name, stored.generation, &stored.spec).await,
            false => Err(LoadError::OverQuota(format!("the tenant has more than {limit} policies; delete one"))),
        };
        let mut error = match loaded {
            Ok(serving) => return Slot { stored: stored.clone(), error: None, serving: Some(serving) },
            Err(error) => error,
        };
        if same.is_none() {
            tracing::warn!("policy {}/{} does not load: {error}", self.tenant.name, stored.name);
            self.shared
                .record(PolicyChange { error: Some(&error.to_string()), ..self.change(&stored.name, "refused") });
        }
        let mut serving = before.filter(|slot| slot.stored.uid == stored.uid).and_then(|slot| slot.serving);
        let last_good = stored.status.revisions.iter().find(|revision| revision.number != stored.generation);
        if let Some(good) =
            last_good.filter(|good| place < limit && serving.as_ref().is_none_or(|it| it.number < good.number))
        {
            match self.serve(&stored.name, good.number, &good.spec).await {
                Ok(good) => serving = Some(good),
                Err(also) if also.may_pass() => {
                    error = LoadError::Unavailable(format!("{error}; for revision {}, {also}", good.number))
                }
                Err(_) => {}
            }
        }
        Slot { stored: stored.clone(), error: Some(error), serving }
    }

    async fn serve(&self, name: &PolicyName, number: i64, spec: &Spec) -> Result<Serving, LoadError> {
        let policy = match spec.mode {
            Mode::Off => None,
            _ => Some(Arc::new(self.load(name, spec, &self.source(&spec.module).await?).await?)),
        };
        let change = PolicyChange { mode: Some(spec.mode.into()), ..self.change(name, "loaded") };
        self.shared.record(Policy::describe(policy.as_deref(), change));
        Ok(Serving { number, order: spec.order, policy })
    }

    pub(super) fn change<'a>(&'a self, policy: &'a PolicyName, change: &'a str) -> PolicyChange<'a> {
        PolicyChange { tenant: Some(self.tenant.name.as_str()), policy: policy.as_str(), change, ..Default::default() }
    }
}
