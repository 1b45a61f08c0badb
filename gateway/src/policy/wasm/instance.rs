//! One running copy of a module.

use std::{sync::Arc, time::Duration};

use sandgate_model::Context;
use wasmtime::{Store, UpdateDeadline};

use super::{Allowance, ENGINE, Failure, Module, Pace, cpu_time, memory::Account, ticker::Ticking, wasi::Wasi};
use crate::policy::adapter::{Answer, Call, Description, Exports, Labels, Reason, Setup};

/// What one call may hand to the host: room for a large schema, or a message that quotes the longest command.
pub(super) const MAX_ANSWER: usize = 1 << 20;

/// Handles to resources live in the host's memory, and a policy needs only its three standard streams.
const MAX_HANDLES: usize = 1024;

/// The CPU time that a call may use. It is counted from the first tick, so a quick call reads no clock.
#[derive(Clone, Copy, Debug)]
pub struct Allotment {
    pub cpu: Duration,
    pub pace: Pace,
}

pub(super) struct State {
    pub(super) wasi: Wasi,
    memory: Account,
    allotted: Duration,
    first_tick: Option<Duration>,
}

impl State {
    fn on_tick(&mut self) -> wasmtime::Result<UpdateDeadline> {
        let now = cpu_time(libc::CLOCK_THREAD_CPUTIME_ID);
        if now - *self.first_tick.get_or_insert(now) > self.allotted {
            return Err(Failure::Time(self.allotted).into());
        }
        Ok(UpdateDeadline::Continue(1))
    }
}

/// After a failure it is in an unknown state, and must be dropped.
pub struct Instance {
    store: Store<State>,
    exports: Exports,
}

impl Instance {
    pub fn new(module: &Module, bytes: usize, shared: Arc<Allowance>, time: Allotment) -> Result<Self, Failure> {
        let memory = Account::new(bytes, shared);
        let mut store =
            Store::new(&ENGINE, State { wasi: Wasi::default(), memory, allotted: time.cpu, first_tick: None });
        store.limiter(|state| &mut state.memory);
        store.epoch_deadline_callback(|mut store| store.data_mut().on_tick());
        store.set_hostcall_fuel(MAX_ANSWER);
        store.set_max_component_handles(MAX_HANDLES);
        let instance = timed(&mut store, time, |store| module.linked.instantiate(store))?;
        let exports = Exports::bind(&mut store, &instance).map_err(|e| Failure::Mismatch(super::other_world(&e)))?;
        Ok(Self { store, exports })
    }

    pub fn describe(&mut self, time: Allotment) -> Result<Description, Failure> {
        timed(&mut self.store, time, |store| self.exports.describe(store))
    }

    pub fn configure(&mut self, settings: &str, time: Allotment) -> Result<Setup, Failure> {
        let setup = timed(&mut self.store, time, |store| self.exports.configure(store, settings))?;
        setup.map_err(Failure::Settings)
    }

    pub fn check(&mut self, call: Call, time: Allotment) -> Result<Answer, Failure> {
        timed(&mut self.store, time, |store| self.exports.check(store, call))
    }

    pub fn open(&mut self, context: &Context, time: Allotment) -> Result<Result<Labels, Reason>, Failure> {
        timed(&mut self.store, time, |store| self.exports.open(store, context))
    }
}

fn timed<T>(
    store: &mut Store<State>,
    time: Allotment,
    call: impl FnOnce(&mut Store<State>) -> wasmtime::Result<T>,
) -> Result<T, Failure> {
    let state = store.data_mut();
    state.allotted = time.cpu;
    state.first_tick = None;
    state.wasi.begin_call();
    store.set_epoch_deadline(1);
    let _ticking = Ticking::start(time.pace);
    call(store).map_err(|error| Failure::of(&error, &store.data().wasi.clues()))
}
