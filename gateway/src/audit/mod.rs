//! The audit log: a chain of JSON lines for each replica. `docs/audit.md` describes it for its users.
//!
//! A request encodes its record (`encode`) and queues it (`log`). A task gathers batches (`pump`), and one thread
//! links, signs and writes them (`writer`). `read`, `filter`, `verify` and `api` are the other direction.

pub mod api;
mod encode;
mod entry;
mod fields;
pub mod filter;
mod flood;
pub mod keys;
pub mod line;
mod log;
mod mask;
mod pump;
pub mod read;
mod recall;
pub mod record;
mod series;
pub mod verify;
pub mod when;
mod writer;

pub use entry::*;
pub use fields::is_active;
pub use filter::Filter;
pub use log::Log;
pub use record::Record;
pub use writer::{Head, OpenError};

#[cfg(test)]
pub mod tests;
