//! Divides the log's room among tenants.
//!
//! Half of the room is split into equal shares, and the other half goes to whoever needs it first. The unused part of
//! every share is kept free, and retention by size never takes a tenant below its share.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        LazyLock,
        atomic::{AtomicUsize, Ordering},
    },
};

use memchr::memmem::Finder;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

/// What requests and the writer tell each other about shares.
#[derive(Default)]
pub(crate) struct Shares {
    /// The number of configured tenants. A tenant that has no records yet also has a share.
    pub tenant_count: AtomicUsize,
    /// The tenants whose requests are refused at present.
    refused: RwLock<BTreeSet<String>>,
}

impl Shares {
    pub fn is_refused(&self, tenant: &str) -> bool {
        self.refused.read().contains(tenant)
    }

    pub(super) fn refuse(&self, tenants: BTreeSet<String>) {
        if *self.refused.read() == tenants {
            return;
        }
        let before = std::mem::replace(&mut *self.refused.write(), tenants.clone());
        for tenant in tenants.difference(&before) {
            tracing::warn!(
                "the audit log is nearly full, so tenant {tenant}, which is over its share, gets 429; give the log \
                 more room, or set audit.retention.days"
            );
        }
    }
}

/// The bytes of some part of the log, in all and for each tenant.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct DiskUsage {
    pub total: u64,
    tenants: BTreeMap<String, u64>,
}

impl DiskUsage {
    /// Counts one line, with its line break.
    pub fn add_line(&mut self, line: &[u8]) {
        let bytes = line.len() as u64 + 1;
        self.total += bytes;
        let Some(tenant) = tenant_of(line) else { return };
        match self.tenants.get_mut(tenant) {
            Some(used) => *used += bytes,
            None => _ = self.tenants.insert(tenant.into(), bytes),
        }
    }

    /// The same proportions in a file that takes `size` bytes on the disk.
    pub fn scaled_to(&self, size: u64) -> Self {
        let scale = |bytes: u64| (u128::from(bytes) * u128::from(size) / u128::from(self.total.max(1))) as u64;
        Self {
            total: size,
            tenants: self.tenants.iter().map(|(tenant, bytes)| (tenant.clone(), scale(*bytes))).collect(),
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.total += other.total;
        for (tenant, bytes) in &other.tenants {
            *self.tenants.entry(tenant.clone()).or_default() += bytes;
        }
    }

    fn of(&self, tenant: &str) -> u64 {
        self.tenants.get(tenant).copied().unwrap_or(0)
    }
}

/// Quotes inside strings are escaped, and a record's tenant comes before any object, so the first match is the tenant.
fn tenant_of(line: &[u8]) -> Option<&str> {
    const KEY: &str = r#","tenant":""#;
    static FINDER: LazyLock<Finder> = LazyLock::new(|| Finder::new(KEY));
    let rest = &line[FINDER.find(line)? + KEY.len()..];
    str::from_utf8(&rest[..memchr::memchr(b'"', rest)?]).ok()
}

/// The log's room and its use at one moment.
pub(super) struct Allocation {
    used: DiskUsage,
    capacity: u64,
    tenant_count: u64,
}

impl Allocation {
    pub fn new(used: DiskUsage, capacity: u64, shares: &Shares) -> Self {
        let tenant_count = shares.tenant_count.load(Ordering::Relaxed).max(used.tenants.len()) as u64;
        Self { used, capacity, tenant_count }
    }

    /// A single tenant has nobody to share with.
    fn share(&self) -> u64 {
        if self.tenant_count > 1 { self.capacity / 2 / self.tenant_count } else { 0 }
    }

    /// The sum of the shares' unused parts.
    fn reserved(&self) -> u64 {
        let share = self.share();
        share * self.tenant_count - self.used.tenants.values().map(|used| share.min(*used)).sum::<u64>()
    }

    /// Whether the log, with what is reserved, is larger than `limit`.
    pub fn exceeds(&self, limit: u64) -> bool {
        self.used.total + self.reserved() > limit
    }

    /// Whether every tenant with records in `file` would still have its share without them.
    pub fn can_spare(&self, file: &DiskUsage) -> bool {
        file.tenants.iter().all(|(tenant, bytes)| self.used.of(tenant).saturating_sub(*bytes) >= self.share())
    }

    pub fn remove(&mut self, file: &DiskUsage) {
        self.used.total = self.used.total.saturating_sub(file.total);
        for (tenant, used) in &mut self.used.tenants {
            *used = used.saturating_sub(file.of(tenant));
        }
    }

    /// The tenants that may write no more: those over their share, once all free room is reserved for others.
    /// `is_blocked` says that retention should delete a file and may not, which also leaves no room.
    pub fn over_share(&self, is_blocked: bool) -> BTreeSet<String> {
        let is_full = self.tenant_count > 1 && self.exceeds(self.capacity) && (is_blocked || self.reserved() > 0);
        let over = self.used.tenants.iter().filter(|(_, used)| is_full && **used >= self.share());
        over.map(|(tenant, _)| tenant.clone()).collect()
    }
}
