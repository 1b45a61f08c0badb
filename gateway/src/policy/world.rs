//! The policy interface in `wit/`, as Rust types.

wasmtime::component::bindgen!({
    path: "wit",
    world: "policy",
    additional_derives: [PartialEq, Eq],
});

pub use self::sandgate::policy::{effects, types};
