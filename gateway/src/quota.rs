//! Each tenant's share of one replica: its rate, and its requests in flight.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use sandgate_model::TenantName;

use crate::{config::Tenant, refusal::Refusal};

pub struct Quotas(HashMap<TenantName, Meter, foldhash::fast::RandomState>);

struct Meter {
    rate: DefaultDirectRateLimiter,
    in_flight: Arc<AtomicU32>,
}

/// A place among a tenant's requests in flight, given up when dropped.
pub struct Slot(Arc<AtomicU32>);

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Quotas {
    /// Requests in flight under `previous` keep counting.
    pub fn new(tenants: &[Arc<Tenant>], previous: Option<&Self>) -> Self {
        let meter = |tenant: &Tenant| Meter {
            rate: RateLimiter::direct(Quota::per_second(tenant.limits.requests_per_second)),
            in_flight: previous
                .and_then(|old| old.0.get(&tenant.name))
                .map(|old| old.in_flight.clone())
                .unwrap_or_default(),
        };
        Self(tenants.iter().map(|tenant| (tenant.name.clone(), meter(tenant))).collect())
    }

    /// `tenant` must come from the configuration that these quotas were made for.
    pub fn admit(&self, tenant: &Tenant) -> Result<Slot, Refusal> {
        let (meter, limits) = (&self.0[&tenant.name], &tenant.limits);
        let over = |limit: &str, value: u32| {
            Refusal::OverQuota(format!("Tenant {} is at its limit of {value} {limit}; try again shortly", tenant.name))
        };
        let before = meter.in_flight.fetch_add(1, Relaxed);
        let slot = Slot(meter.in_flight.clone());
        if before >= limits.in_flight {
            return Err(over("requests in flight (limits.inFlight)", limits.in_flight));
        }
        let rate = limits.requests_per_second.get();
        meter.rate.check().map_err(|_| over("requests a second (limits.requestsPerSecond)", rate))?;
        Ok(slot)
    }
}
