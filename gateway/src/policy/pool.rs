//! A configured policy's instances, and where its calls run.
//!
//! A call is first tried on the request's own thread, with a short allotment. A policy that proves slow there is called
//! on another thread for a while, in its tenant's lane, where it can delay nobody else.

use std::{
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU8, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use sandgate_model::{Layer, Mode};
use tokio::sync::Semaphore;

use super::{
    adapter::Setup,
    wasm::{Allotment, Allowance, Failure, Instance, Module, Pace},
};
use crate::config::PolicyLimits;

/// A tenant's call that takes longer than this is slow. It is about what handing a call to another thread costs at worst.
const QUICK: Duration = Duration::from_micros(250);

/// The quick calls in a row after which a slow policy is trusted with a request's thread again.
const PROBATION: u8 = 64;

/// How long a call waits for its lane. Clients give up on a request, and send it again, after a minute.
const MAX_WAIT: Duration = Duration::from_secs(10);

/// Idle instances of a tenant's policy. Calls are so short that few overlap.
const TENANT_INSTANCES: usize = 4;

/// Idle instances of a platform's policy: one for each thread that serves requests, and as many for lanes.
static PLATFORM_INSTANCES: LazyLock<usize> =
    LazyLock::new(|| 2 * std::thread::available_parallelism().map_or(1, usize::from));

/// One tenant's turns to use a thread for slow calls. Monitored policies queue apart, so that a slow one cannot make
/// an enforced one wait too long and deny.
#[derive(Clone)]
pub(super) struct Lane {
    enforced: Arc<Semaphore>,
    monitored: Arc<Semaphore>,
}

impl Default for Lane {
    fn default() -> Self {
        Self { enforced: Arc::new(Semaphore::new(1)), monitored: Arc::new(Semaphore::new(1)) }
    }
}

impl Lane {
    pub(super) fn turns(&self, mode: Mode) -> &Arc<Semaphore> {
        if mode == Mode::Enforce { &self.enforced } else { &self.monitored }
    }
}

/// What it takes to make an instance.
#[derive(Clone)]
pub(super) struct Recipe {
    pub(super) module: Arc<Module>,
    pub(super) settings: Arc<str>,
    pub(super) layer: Layer,
    pub(super) limits: PolicyLimits,
    pub(super) memory: Arc<Allowance>,
}

impl Recipe {
    pub(super) fn instantiate(&self) -> Result<Instance, Failure> {
        Instance::new(&self.module, self.limits.instance_bytes, self.memory.clone(), self.start_up_time())
    }

    pub(super) fn configure(&self, instance: &mut Instance) -> Result<Setup, Failure> {
        instance.configure(&self.settings, self.start_up_time())
    }

    /// Starting may parse settings and compile patterns.
    pub(super) fn start_up_time(&self) -> Allotment {
        Allotment { cpu: self.call_time().cpu * 10, pace: Pace::Slow }
    }

    pub(super) fn call_time(&self) -> Allotment {
        // The operator chose the platform's modules, and every request depends on them.
        let factor = if self.layer == Layer::Platform { 10 } else { 1 };
        Allotment { cpu: Duration::from_millis(self.limits.call_milliseconds) * factor, pace: Pace::Slow }
    }
}

pub(super) struct Pool {
    pub(super) recipe: Recipe,
    #[expect(clippy::vec_box, reason = "an instance is moved twice for each call")]
    idle: Mutex<Vec<Box<Instance>>>,
    probation: AtomicU8,
}

impl Pool {
    pub(super) fn new(recipe: Recipe, first: Option<Instance>) -> Arc<Self> {
        let idle = Mutex::new(first.into_iter().map(Box::new).collect());
        Arc::new(Self { recipe, idle, probation: AtomicU8::new(0) })
    }

    /// Makes the call on this thread, unless it needs the lane.
    pub(super) fn call_here<T>(
        &self,
        call: impl FnOnce(&mut Instance, Allotment) -> Result<T, Failure>,
    ) -> Option<Result<T, Failure>> {
        if self.probation.load(Relaxed) > 0 {
            return None;
        }
        let instance = self.idle.lock().pop()?;
        let time = match self.recipe.layer {
            Layer::Platform => Allotment { cpu: Duration::from_millis(10), pace: Pace::Slow },
            Layer::Tenant => Allotment { cpu: QUICK, pace: Pace::Fast },
        };
        Some(self.call(instance, time, call)).filter(|result| !matches!(result, Err(Failure::Time(_))))
    }

    /// Makes the call on another thread, with its whole allotment.
    pub(super) async fn call_aside<T: Send + 'static>(
        self: Arc<Self>,
        turns: &Arc<Semaphore>,
        call: impl FnOnce(&mut Instance, Allotment) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let turn = tokio::time::timeout(MAX_WAIT, turns.clone().acquire_owned()).await;
        let turn = turn.map_err(|_| Failure::Busy(MAX_WAIT))?;
        let work = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            let idle = self.idle.lock().pop();
            let instance = idle.map_or_else(|| self.new_instance(), Ok)?;
            self.call(instance, self.recipe.call_time(), call)
        });
        work.await.unwrap_or_else(|error| Err(Failure::Trap(error.to_string())))
    }

    fn new_instance(&self) -> Result<Box<Instance>, Failure> {
        let mut instance = self.recipe.instantiate()?;
        self.recipe.configure(&mut instance)?;
        Ok(Box::new(instance))
    }

    fn call<T>(
        &self,
        mut instance: Box<Instance>,
        time: Allotment,
        call: impl FnOnce(&mut Instance, Allotment) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let started = (self.recipe.layer == Layer::Tenant).then(Instant::now);
        let result = call(&mut instance, time);
        if result.is_err() || started.is_some_and(|started| started.elapsed() > QUICK) {
            self.probation.store(PROBATION, Relaxed);
        } else {
            _ = self.probation.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1));
        }
        if result.is_ok() {
            let mut idle = self.idle.lock();
            if idle.len() < TENANT_INSTANCES
                || (self.recipe.layer == Layer::Platform && idle.len() < *PLATFORM_INSTANCES)
            {
                idle.push(instance);
            }
        }
        result
    }
}
