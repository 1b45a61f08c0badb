//! The audit log: a chain of JSON lines for each replica. `docs/audit.md` describes it for its users.
//!
//! A request encodes its record (`encode`) and queues it (`log`). A task gathers batches (`pump`), and one thread
//! links, signs and writes them (`writer`). `read`, `filter`, `verify` and `api` are the other direction.

mod encode;
mod entry;
mod fields;
mod flood;
pub mod keys;
pub mod line;
mod log;
mod mask;
mod pump;
pub mod record;
mod series;
mod writer;

pub use entry::*;
pub use log::Log;
pub use record::Record;
pub use writer::{Head, OpenError};
