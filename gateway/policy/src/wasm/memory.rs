//! Memory limits that count everything an instance holds. Wasmtime's own count each memory apart.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use wasmtime::{ResourceLimiter, Result};

use super::ModuleError;

/// Bytes that several instances share.
pub struct MemoryBudget {
    limit: usize,
    used: AtomicUsize,
}

impl MemoryBudget {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, used: AtomicUsize::new(0) })
    }
}

/// What one instance holds.
pub(super) struct MemoryUsage {
    limit: usize,
    used: usize,
    shared: Arc<MemoryBudget>,
}

impl MemoryUsage {
    pub(super) fn new(limit: usize, shared: Arc<MemoryBudget>) -> Self {
        Self { limit, used: 0, shared }
    }

    fn grow(&mut self, current: usize, desired: usize, maximum: Option<usize>, unit: usize) -> Result<bool> {
        // Wasmtime asks even then, and refuses afterwards. The module may go on without, and must not pay for it.
        if maximum.is_some_and(|maximum| desired > maximum) {
            return Ok(false);
        }
        let bytes = (desired - current).saturating_mul(unit);
        if self.used.saturating_add(bytes) > self.limit {
            return Err(ModuleError::InstanceMemory(self.limit).into());
        }
        let within = |used: usize| used.checked_add(bytes).filter(|used| *used <= self.shared.limit);
        self.shared
            .used
            .fetch_update(Relaxed, Relaxed, within)
            .map_err(|_| ModuleError::TenantMemory(self.shared.limit))?;
        self.used += bytes;
        Ok(true)
    }
}

impl Drop for MemoryUsage {
    fn drop(&mut self) {
        self.shared.used.fetch_sub(self.used, Relaxed);
    }
}

impl ResourceLimiter for MemoryUsage {
    fn memory_growing(&mut self, current: usize, desired: usize, maximum: Option<usize>) -> Result<bool> {
        self.grow(current, desired, maximum, 1)
    }

    fn table_growing(&mut self, current: usize, desired: usize, maximum: Option<usize>) -> Result<bool> {
        self.grow(current, desired, maximum, size_of::<usize>())
    }

    // A Python component has one memory, a few tables and a few dozen core instances. Even an empty memory takes
    // 4 GiB of address space.
    fn memories(&self) -> usize {
        4
    }

    fn tables(&self) -> usize {
        32
    }

    fn instances(&self) -> usize {
        256
    }
}

#[cfg(test)]
mod tests {
    use wasmtime::{Memory, MemoryType, Store};

    use super::{super::ENGINE, *};

    #[test]
    fn growth_that_the_modules_own_maximum_forbids_costs_nothing() {
        let shared = MemoryBudget::new(usize::MAX);
        let mut store = Store::new(&ENGINE, MemoryUsage::new(usize::MAX, shared.clone()));
        store.limiter(|usage| usage);
        let memory = Memory::new(&mut store, MemoryType::new(1, Some(2))).unwrap();
        assert!(memory.grow(&mut store, 2).is_err());
        assert_eq!(shared.used.load(Relaxed), 1 << 16);
    }
}
