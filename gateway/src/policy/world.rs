//! The policy interface in `wit/`, as Rust types.

wasmtime::component::bindgen!({
    path: "wit",
    world: "policy",
    exports: { default: async },
    additional_derives: [PartialEq, Eq],
});

pub use sandgate::policy::{effects, types};
