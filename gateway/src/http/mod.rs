//! HTTP plumbing that front ends, transports and the CLI share.

pub mod client;
pub mod response;
