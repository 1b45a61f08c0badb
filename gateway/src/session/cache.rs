//! One tenant's claims, indexed. The watch and direct reads both feed it, so versions decide which is right.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;
use sandgate_model::{SandboxName, TenantName};

use super::{Change, Claim, Owner, State, entry::Entry};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Health {
    Starting,
    Current,
    Stale(String),
}

pub(super) struct Cache {
    tenant: TenantName,
    pub health: Health,
    /// The watch has reported everything up to this version.
    watched: Option<u64>,
    pub by_name: HashMap<Arc<str>, Arc<Entry>>,
    pub by_owner: HashMap<Owner, Arc<Entry>>,
    pub by_sandbox: HashMap<SandboxName, Arc<Entry>>,
    /// For the ledger to announce once it has let go of the lock.
    pub arrivals: Vec<Arrival>,
    pub departures: Vec<Departure>,
}

pub(super) struct Arrival {
    pub claim: Arc<Claim>,
    /// False for a claim that may be older than the cache.
    pub is_new: bool,
}

/// An entry that has left or begun to terminate.
pub(super) struct Departure {
    pub entry: Arc<Entry>,
    pub gone: bool,
}

impl Cache {
    pub fn new(tenant: TenantName) -> Self {
        Self {
            tenant,
            health: Health::Starting,
            watched: None,
            by_name: HashMap::default(),
            by_owner: HashMap::default(),
            by_sandbox: HashMap::default(),
            arrivals: Vec::new(),
            departures: Vec::new(),
        }
    }

    pub fn is_listed(&self) -> bool {
        self.watched.is_some()
    }

    pub fn live_sessions(&self, now: Timestamp) -> impl Iterator<Item = (&Owner, Arc<Claim>)> {
        self.by_owner.iter().filter_map(move |(owner, entry)| Some((owner, entry.live(now)?)))
    }

    pub fn apply(&mut self, change: Change) {
        let version = match change {
            Change::Listed { claims, version } => {
                let listed: HashSet<_> = claims.iter().map(|claim| &claim.uid).collect();
                let vanished = |claim: &Arc<Claim>| claim.version <= version && !listed.contains(&claim.uid);
                let gone: Vec<_> = self.by_name.values().map(|entry| entry.claim()).filter(vanished).collect();
                gone.iter().for_each(|claim| self.remove(claim));
                claims.into_iter().for_each(|claim| self.put(claim));
                version
            }
            Change::Changed(claim) => {
                let version = claim.version;
                self.put(claim);
                version
            }
            Change::Removed(claim) => {
                self.remove(&claim);
                claim.version
            }
            Change::Current => return self.health = Health::Current,
            Change::Stale(cause) => return self.health = Health::Stale(cause),
        };
        self.watched = self.watched.max(Some(version));
    }

    /// Takes in the answer to a direct call, unless newer news has overtaken it. `None` if the claim has since gone.
    pub fn learn(&mut self, claim: Claim) -> Option<Arc<Entry>> {
        let (name, uid) = (claim.name.clone(), claim.uid.clone());
        let cached = self.by_name.get(&name).map(|entry| entry.claim().version);
        if Some(claim.version) > cached.max(self.watched) {
            self.put(claim);
        }
        self.by_name.get(&name).filter(|entry| entry.claim().uid == uid).cloned()
    }

    fn put(&mut self, mut claim: Claim) {
        let terminating = claim.state == State::Terminating;
        let cached = self.by_name.get(&claim.name).map(|entry| (entry.clone(), entry.claim()));
        let entry = match cached {
            Some((_, before)) if before.version > claim.version => return,
            Some((entry, before)) if before.uid == claim.uid => {
                // Expiry clears the name and deletion hides a failure, but a caller should still hear of either.
                claim.sandbox = claim.sandbox.or_else(|| before.sandbox.clone());
                if terminating && (before.is_broken() || before.state == State::Expired) {
                    claim.state = before.state.clone();
                }
                self.unindex(&entry);
                entry.set_claim(claim);
                entry
            }
            other => {
                other.inspect(|(_, before)| self.remove(before));
                let entry = Entry::new(claim);
                self.arrivals.push(Arrival { claim: entry.claim(), is_new: self.is_listed() });
                entry
            }
        };
        if terminating {
            self.departures.push(Departure { entry: entry.clone(), gone: false });
        }
        self.index(entry);
    }

    fn remove(&mut self, claim: &Claim) {
        if let Some(entry) = self.by_name.get(&claim.name).filter(|entry| entry.claim().uid == claim.uid).cloned() {
            self.unindex(&entry);
            self.departures.push(Departure { entry, gone: true });
        }
    }

    fn index(&mut self, entry: Arc<Entry>) {
        let claim = entry.claim();
        // A copy of a session's claim under another name is no session.
        if let Some(owner) = claim.owner().filter(|owner| owner.claim_name(&self.tenant) == claim.name) {
            self.by_owner.insert(owner.clone(), entry.clone());
        }
        if let Some(sandbox) = &claim.sandbox {
            // A dead claim can go on naming a sandbox that is now another's.
            let is_ready = |claim: &Claim| matches!(claim.state, State::Ready { .. });
            if is_ready(&claim) || !self.by_sandbox.get(sandbox).is_some_and(|rival| is_ready(&rival.claim())) {
                self.by_sandbox.insert(sandbox.clone(), entry.clone());
            }
        }
        self.by_name.insert(claim.name.clone(), entry);
    }

    fn unindex(&mut self, entry: &Arc<Entry>) {
        let claim = entry.claim();
        let is_it = |found: Option<&Arc<Entry>>| found.is_some_and(|found| Arc::ptr_eq(found, entry));
        self.by_name.remove(&claim.name);
        if let Some(owner) = claim.owner().filter(|owner| is_it(self.by_owner.get(owner))) {
            self.by_owner.remove(owner);
        }
        if let Some(sandbox) = claim.sandbox.as_ref().filter(|sandbox| is_it(self.by_sandbox.get(sandbox))) {
            self.by_sandbox.remove(sandbox);
        }
    }
}
