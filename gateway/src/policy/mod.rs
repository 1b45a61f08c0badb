//! WebAssembly policies.

pub mod world;
