//! A policy gateway for agent sandboxes. `docs/architecture.md` shows how the modules fit.

mod audit_api;
pub mod auth;
pub mod cli;
pub mod cluster;
pub mod config;
pub mod gateway;
pub mod http;
pub mod keys;
pub mod local;
mod mounts;
pub mod pipeline;
pub mod policies;
pub mod protocol;
pub mod quota;
pub mod refusal;
pub mod server;
pub mod session;
pub mod shutdown;
pub mod telemetry;
#[cfg(test)]
mod testing;
pub mod upstream;
