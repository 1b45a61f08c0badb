//! Wasmtime, narrowed to what policies need.
//!
//! A call never waits. A module is granted nothing that it could wait for, so limits on CPU time bound every call.

mod cache;
mod instance;
mod memory;
mod output;
mod ticker;
mod wasi;

use std::sync::LazyLock;

pub use cache::ModuleCache;
pub use instance::{CpuBudget, Instance};
pub use memory::MemoryBudget;
use sandgate_model::Digest;
pub use ticker::TickRate;
use wasmtime::{
    Engine,
    component::{Component, InstancePre},
};

use super::adapter::InterfaceVersion;
pub use crate::module_error::ModuleError;

static ENGINE: LazyLock<Engine> = LazyLock::new(|| {
    let mut config = wasmtime::Config::new();
    config.epoch_interruption(true);
    // Modules run on the calling thread's stack, and this is a quarter of it.
    config.max_wasm_stack(512 << 10);
    // A module must give the same verdict on every machine.
    config.cranelift_nan_canonicalization(true).relaxed_simd_deterministic(true);
    // Nothing reads these, and they are a third of the compiled code.
    config.wasm_backtrace_max_frames(None).generate_address_map(false).native_unwind_info(false);
    Engine::new(&config).expect("the engine's settings are fixed")
});

const BUILD_ADVICE: &str = "build it with `sandgate policy build`";

/// Turns a component into machine code. Its cost is the module author's choice, so it belongs in a child process.
pub fn precompile(bytes: &[u8]) -> Result<Vec<u8>, String> {
    match bytes {
        [0, b'a', b's', b'm', _, _, 0, 0, ..] => {
            Err(format!("the module is a core WebAssembly module, not a component; {BUILD_ADVICE}"))
        }
        [0, b'a', b's', b'm', ..] => {
            ENGINE.precompile_component(bytes).map_err(|error| format!("the module does not compile: {error:#}"))
        }
        _ => Err(format!("the module is not WebAssembly; {BUILD_ADVICE} and give the .wasm file")),
    }
}

/// Machine code, linked against the policy world.
pub struct Module {
    digest: Digest,
    version: InterfaceVersion,
    imports_wasi: bool,
    linked: InstancePre<instance::HostState>,
}

impl Module {
    fn link(digest: &Digest, component: &Component) -> Result<Self, String> {
        let linked = wasi::linker(component).and_then(|linker| linker.instantiate_pre(component));
        let linked = linked.map_err(|error| other_world(&error))?;
        let version = InterfaceVersion::of(component).map_err(|error| other_world(&error))?;
        Ok(Self { digest: digest.clone(), version, imports_wasi: wasi::is_imported_by(component), linked })
    }

    pub fn version(&self) -> InterfaceVersion {
        self.version
    }

    pub fn digest(&self) -> &Digest {
        &self.digest
    }
}

fn other_world(error: &wasmtime::Error) -> String {
    format!("the module does not implement the world sandgate:policy/policy@0.2.0 ({error:#}); {BUILD_ADVICE}")
}
