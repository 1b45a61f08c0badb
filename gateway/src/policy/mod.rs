//! WebAssembly policies.

mod digest;
mod ruling;
pub mod world;

pub use digest::Digest;
pub use ruling::{Identity, Layer, Outcome, Permit, Ruling, Verdict};
