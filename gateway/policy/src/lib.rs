//! Compiles, limits and calls WebAssembly policies.
//!
//! A [`Loader`] turns a module and its settings into a [`Policy`]. A [`Chain`] asks its policies about a request and
//! returns a `Decision`. Behind them, `pool` keeps a policy's instances, `wasm` runs an instance within its limits, and
//! `adapter` converts between the model and each version of the policy interface.

mod adapter;
mod chain;
pub mod child;
mod cpu;
mod egress;
mod error;
mod examples;
mod interests;
mod labels;
mod load;
mod marks;
mod module_error;
mod policy;
mod pool;
#[cfg(test)]
mod tests;
mod wasm;

pub use chain::{Chain, Request, SessionOpening};
pub use child::Isolation;
pub use cpu::CompileBudget;
pub use egress::UNLISTED_HOST_RULE;
pub use error::{BUSY_RULE, PolicyError};
pub use load::{LoadOptions, Loader, MAX_SETTINGS, ModuleLimits, ModuleSource, PolicyOwner};
pub use policy::Policy;
pub use pool::SlowCallQueue;
