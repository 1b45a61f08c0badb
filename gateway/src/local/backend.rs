//! Claims in memory. A task for each one does what a cluster's controller would.

use std::{collections::HashMap, io, sync::Arc};

use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::Mutex;
use sandgate_model::{Marks, TenantName};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    factory::Factory,
    init::Spec,
    sandbox::{
        Sender, {self},
    },
};
use crate::{
    config::Tenant,
    keys::random_hex,
    session::{Backend, BackendError, Claim, ClaimChange, ClaimKey, ClaimState, NewClaim, PodIdentity, Reporter},
};

pub struct Claims {
    factory: Factory,
    table: Mutex<Table>,
    stopping: CancellationToken,
    tasks: TaskTracker,
}

#[derive(Default)]
struct Table {
    version: u64,
    /// By UID, which also names the sandbox.
    entries: HashMap<Arc<str>, ClaimEntry>,
    watchers: HashMap<TenantName, Reporter>,
}

struct ClaimEntry {
    tenant: TenantName,
    claim: Claim,
    sender: Option<Sender>,
    ending: CancellationToken,
}

impl Claims {
    pub fn new(factory: Factory) -> Arc<Self> {
        Arc::new(Self {
            factory,
            table: Mutex::default(),
            stopping: CancellationToken::new(),
            tasks: TaskTracker::new(),
        })
    }

    /// The way to a running sandbox.
    pub fn sender(&self, sandbox: &str) -> Option<Sender> {
        self.table.lock().entries.get(sandbox)?.sender.clone()
    }

    pub async fn stop(&self) {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// A claim's whole life. One whose sandbox has failed stays, with the reason, until it is ended.
    async fn tend(self: Arc<Self>, uid: Arc<str>, plan: io::Result<Spec>, ending: CancellationToken) {
        let set = |state: ClaimState, sender: Option<Sender>| {
            self.table.lock().update(&uid, |entry| {
                if entry.claim.state != ClaimState::Terminating {
                    (entry.claim.state, entry.sender) = (state, sender);
                }
            })
        };
        let mut running = async { sandbox::start(&plan?).await }.await;
        let serve = async {
            let cause = match &mut running {
                Ok(running) => {
                    set(ClaimState::Ready { pod_ip: None }, Some(running.sender.clone()));
                    running.failure().await
                }
                Err(error) => error.to_string(),
            };
            set(ClaimState::Failed(cause.into()), None);
            std::future::pending().await
        };
        tokio::select! {
            () = serve => {}
            () = ending.cancelled() => {}
        }
        set(ClaimState::Terminating, None);
        if let Ok(running) = running {
            running.stop().await;
        }
        self.table.lock().remove(&uid);
    }
}

impl ClaimEntry {
    fn end(&mut self) {
        (self.claim.state, self.sender) = (ClaimState::Terminating, None);
        self.ending.cancel();
    }
}

impl Table {
    fn of<'a>(&'a self, tenant: &'a Tenant) -> impl Iterator<Item = &'a Claim> {
        self.entries.values().filter(|entry| entry.tenant == tenant.name).map(|entry| &entry.claim)
    }

    /// Changes a claim, tells the watchers and returns its new version.
    fn update(&mut self, uid: &str, change: impl FnOnce(&mut ClaimEntry)) -> u64 {
        self.version += 1;
        if let Some(entry) = self.entries.get_mut(uid) {
            change(entry);
            entry.claim.version = self.version;
            self.report(&self.entries[uid], ClaimChange::Changed);
        }
        self.version
    }

    fn update_if(
        &mut self,
        uid: &str,
        version: Option<u64>,
        change: impl FnOnce(&mut ClaimEntry),
    ) -> Result<u64, BackendError> {
        match self.entries.get(uid) {
            Some(entry) if version.is_none_or(|version| version == entry.claim.version) => Ok(self.update(uid, change)),
            _ => Err(BackendError::Conflict),
        }
    }

    fn remove(&mut self, uid: &str) {
        self.version += 1;
        if let Some(mut entry) = self.entries.remove(uid) {
            entry.claim.version = self.version;
            self.report(&entry, ClaimChange::Removed);
        }
    }

    fn report(&self, entry: &ClaimEntry, change: fn(Claim) -> ClaimChange) {
        if let Some(report) = self.watchers.get(&entry.tenant) {
            report(change(entry.claim.clone()));
        }
    }
}

#[async_trait]
impl Backend for Arc<Claims> {
    async fn watch(&self, tenant: &Tenant, report: Reporter) {
        let mut table = self.table.lock();
        report(ClaimChange::Listed { claims: table.of(tenant).cloned().collect(), version: table.version });
        report(ClaimChange::Current);
        table.watchers.insert(tenant.name.clone(), report);
    }

    async fn create(&self, tenant: &Tenant, new: &NewClaim) -> Result<Claim, BackendError> {
        let uid: Arc<str> = random_hex::<16>().into();
        let plan = self.factory.plan(tenant, &uid);
        let mut table = self.table.lock();
        if table.of(tenant).any(|claim| claim.name == new.name) {
            return Err(BackendError::Conflict);
        }
        if self.stopping.is_cancelled() {
            return Err(BackendError::Unavailable("the gateway is stopping".into()));
        }
        let mut claim = Claim {
            name: new.name.clone(),
            uid: uid.clone(),
            version: 0,
            creator: new.creator(),
            scope: new.scope.clone(),
            created: Timestamp::now(),
            expires: Some(new.expires),
            sandbox: Some(uid.parse().expect("hex digits are a DNS label")),
            state: ClaimState::Pending("the sandbox is starting".into()),
            pod: Some(PodIdentity::permanent(uid.clone()).into()),
            marks: None,
        };
        let ending = self.stopping.child_token();
        let entry =
            ClaimEntry { tenant: tenant.name.clone(), claim: claim.clone(), sender: None, ending: ending.clone() };
        table.entries.insert(uid.clone(), entry);
        claim.version = table.update(&uid, |_| ());
        self.tasks.spawn(self.clone().tend(uid, plan, ending));
        Ok(claim)
    }

    async fn get(&self, tenant: &Tenant, key: ClaimKey<'_>) -> Result<Option<Claim>, BackendError> {
        let wanted = |claim: &&Claim| match key {
            ClaimKey::Name(name) => *claim.name == *name,
            ClaimKey::Sandbox(sandbox) => claim.sandbox.as_ref() == Some(sandbox),
        };
        Ok(self.table.lock().of(tenant).find(wanted).cloned())
    }

    async fn extend(&self, _: &Tenant, claim: &Claim, until: Timestamp) -> Result<u64, BackendError> {
        self.table.lock().update_if(&claim.uid, Some(claim.version), |entry| entry.claim.expires = Some(until))
    }

    async fn set_marks(&self, _: &Tenant, claim: &Claim, marks: &Marks) -> Result<u64, BackendError> {
        self.table
            .lock()
            .update_if(&claim.uid, Some(claim.version), |entry| entry.claim.marks = Some(marks.clone().into()))
    }

    async fn delete(&self, _: &Tenant, claim: &Claim, version: Option<u64>) -> Result<(), BackendError> {
        self.table.lock().update_if(&claim.uid, version, ClaimEntry::end).map(drop)
    }
}
