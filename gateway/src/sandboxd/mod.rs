//! The wire format of agent-sandbox's sandboxd. The front end, the transport and `dev`'s runtime all speak it.

pub mod grpc;
pub mod messages;
pub mod rest;
