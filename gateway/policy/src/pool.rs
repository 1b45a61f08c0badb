//! A policy's instances, and the threads on which its calls run.
//!
//! A call is first tried on the request's own thread, with a small CPU budget. If a policy is too slow for that, its
//! next calls wait in the tenant's [`SlowCallQueue`] and run on a thread of low priority, where they delay nobody else.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU8, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use sandgate_model::{Layer, Mode};
use tokio::sync::Semaphore;

use crate::{
    ModuleLimits,
    adapter::Setup,
    cpu,
    wasm::{CpuBudget, Instance, MemoryBudget, Module, ModuleError, TickRate},
};

/// A tenant's call that takes longer than this is slow. Handing a call to another thread costs about as much at worst.
const TENANT_INLINE_TIME: Duration = Duration::from_micros(250);

const PLATFORM_INLINE_TIME: Duration = Duration::from_millis(10);

/// After this many quick calls in a row, a slow policy runs on the request's own thread again.
const QUICK_CALLS_NEEDED: u8 = 64;

/// How long a call waits for its turn. Clients give up on a request, and send it again, after a minute.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(10);

/// The idle instances that a tenant's policy keeps. Calls are so short that few overlap.
const TENANT_INSTANCES: usize = 4;

/// The idle instances that a platform's policy keeps: one for each thread that serves requests, and as many for slow calls.
static PLATFORM_INSTANCES: LazyLock<usize> =
    LazyLock::new(|| TENANT_INSTANCES.max(2 * std::thread::available_parallelism().map_or(1, usize::from)));

/// Lets one tenant's slow calls run one at a time. Monitored policies have their own queue, so that a slow one cannot
/// make an enforced policy wait too long.
#[derive(Clone)]
pub struct SlowCallQueue {
    pub(crate) enforced: Arc<Semaphore>,
    monitored: Arc<Semaphore>,
}

impl Default for SlowCallQueue {
    fn default() -> Self {
        Self { enforced: Arc::new(Semaphore::new(1)), monitored: Arc::new(Semaphore::new(1)) }
    }
}

/// Makes instances of one module with one set of settings.
#[derive(Clone)]
pub struct InstanceFactory {
    pub module: Arc<Module>,
    pub settings: Arc<str>,
    pub layer: Layer,
    pub limits: ModuleLimits,
    pub memory: Arc<MemoryBudget>,
}

impl InstanceFactory {
    pub fn instantiate(&self) -> Result<Instance, ModuleError> {
        Instance::new(&self.module, self.limits.instance_bytes, self.memory.clone(), self.start_up_budget())
    }

    pub fn configure(&self, instance: &mut Instance) -> Result<Setup, ModuleError> {
        instance.configure(&self.settings, self.start_up_budget())
    }

    /// Starting may parse settings and compile patterns.
    pub fn start_up_budget(&self) -> CpuBudget {
        CpuBudget { time: self.call_budget().time * 10, tick_rate: TickRate::Slow }
    }

    fn call_budget(&self) -> CpuBudget {
        // The operator chose the platform's modules, and every request depends on them.
        let factor = if self.layer == Layer::Platform { 10 } else { 1 };
        CpuBudget { time: self.limits.call_time * factor, tick_rate: TickRate::Slow }
    }
}

pub struct InstancePool {
    pub factory: InstanceFactory,
    #[expect(clippy::vec_box, reason = "an instance is moved twice for each call")]
    idle: Mutex<Vec<Box<Instance>>>,
    /// While this is above zero, every call is offloaded.
    quick_calls_needed: AtomicU8,
}

impl InstancePool {
    pub fn new(factory: InstanceFactory, first: Option<Instance>) -> Arc<Self> {
        let idle = Mutex::new(first.into_iter().map(Box::new).collect());
        Arc::new(Self { factory, idle, quick_calls_needed: AtomicU8::new(0) })
    }

    /// Makes the call on this thread. Returns nothing if the call must be offloaded instead.
    pub fn call_inline<T>(
        &self,
        call: impl FnOnce(&mut Instance, CpuBudget) -> Result<T, ModuleError>,
    ) -> Option<Result<T, ModuleError>> {
        if self.quick_calls_needed.load(Relaxed) > 0 {
            return None;
        }
        let instance = self.idle.lock().pop()?;
        let budget = match self.factory.layer {
            Layer::Platform => CpuBudget { time: PLATFORM_INLINE_TIME, tick_rate: TickRate::Slow },
            Layer::Tenant => CpuBudget { time: TENANT_INLINE_TIME, tick_rate: TickRate::Fast },
        };
        Some(self.call(instance, budget, call)).filter(|result| !matches!(result, Err(ModuleError::Time(_))))
    }

    /// Makes the call on another thread, with its whole budget, and adds its CPU time to `used`.
    pub async fn call_offloaded<T: Send + 'static>(
        self: &Arc<Self>,
        queue: &SlowCallQueue,
        mode: Mode,
        used: &mut Duration,
        call: impl FnOnce(&mut Instance, CpuBudget) -> Result<T, ModuleError> + Send + 'static,
    ) -> Result<T, ModuleError> {
        let turns = if mode == Mode::Enforce { &queue.enforced } else { &queue.monitored };
        let turn = tokio::time::timeout(QUEUE_TIMEOUT, turns.clone().acquire_owned()).await;
        let turn = turn.map_err(|_| ModuleError::Busy(QUEUE_TIMEOUT))?;
        let pool = self.clone();
        let work = cpu::offload(move || {
            // The call keeps its turn until it ends, even if the caller has left.
            let _turn = turn;
            let idle = pool.idle.lock().pop();
            let instance = idle.map_or_else(|| pool.new_instance(), Ok)?;
            pool.call(instance, pool.factory.call_budget(), call)
        });
        let (result, time) = work.await.map_err(|_| ModuleError::Panic)?;
        *used += time;
        result
    }

    fn new_instance(&self) -> Result<Box<Instance>, ModuleError> {
        let mut instance = self.factory.instantiate()?;
        self.factory.configure(&mut instance)?;
        Ok(Box::new(instance))
    }

    fn call<T>(
        &self,
        mut instance: Box<Instance>,
        budget: CpuBudget,
        call: impl FnOnce(&mut Instance, CpuBudget) -> Result<T, ModuleError>,
    ) -> Result<T, ModuleError> {
        let is_tenants = self.factory.layer == Layer::Tenant;
        let started = is_tenants.then(Instant::now);
        // The instance is dropped after a panic, so nothing sees its broken state.
        let result = catch_unwind(AssertUnwindSafe(|| call(&mut instance, budget))).unwrap_or(Err(ModuleError::Panic));
        if result.is_err() || started.is_some_and(|started| started.elapsed() > TENANT_INLINE_TIME) {
            self.quick_calls_needed.store(QUICK_CALLS_NEEDED, Relaxed);
        } else {
            _ = self.quick_calls_needed.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1));
        }
        if result.is_ok() {
            let mut idle = self.idle.lock();
            if idle.len() < if is_tenants { TENANT_INSTANCES } else { *PLATFORM_INSTANCES } {
                idle.push(instance);
            }
        }
        result
    }
}
