//! The platform's policies, and the limits on all policies.

use std::path::PathBuf;

use sandgate_model::{Mode, PolicyName};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de::IntoDeserializer};

use super::FilePath;

/// A policy's settings. Its module's schema says what they may hold.
pub type Settings = serde_json::Map<String, serde_json::Value>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct PolicyEntry {
    /// Its name in denials and in the audit log.
    pub name: PolicyName,
    /// A WebAssembly component's file, or the name of a built-in. By default, the built-in called `name`.
    #[schemars(with = "Option<FilePath>")]
    pub module: Option<ModulePath>,
    /// Checked against the module's own schema.
    #[serde(default, deserialize_with = "super::or_default")]
    pub settings: Settings,
    /// What becomes of its verdicts.
    #[serde(default)]
    pub mode: Mode,
}

/// A built-in's name or a file. Only the text as it was written tells which of the two it is.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(transparent)]
pub struct ModulePath {
    pub written: PathBuf,
    #[serde(skip)]
    pub file: FilePath,
}

impl<'de> Deserialize<'de> for ModulePath {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let written = String::deserialize(deserializer)?;
        let file = FilePath::deserialize(IntoDeserializer::<D::Error>::into_deserializer(written.as_str()))?;
        Ok(Self { written: written.into(), file })
    }
}

/// Limits on policy modules. A change needs a restart.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct PolicyLimits {
    /// Milliseconds of CPU time for one call. Time spent waiting for a core does not count.
    pub call_milliseconds: u64,
    /// Bytes in all the memories and tables of one instance.
    pub instance_bytes: usize,
    /// Bytes in all the instances of one tenant's policies, on each replica.
    pub tenant_bytes: usize,
    /// Policies that one tenant may have.
    pub policies: usize,
    /// Bytes in one uploaded module.
    pub module_bytes: usize,
    /// Bytes that one tenant's uploaded modules may take in the store, compressed.
    pub stored_bytes: usize,
    /// Seconds of CPU time for compiling one module.
    pub compile_seconds: u64,
    /// Bytes of memory for compiling one module.
    pub compile_bytes: usize,
    /// Seconds of CPU time that one tenant may spend in an hour, on each replica, on compiling and checking modules.
    pub compile_seconds_per_hour: u64,
    /// Tenants that may compile at once on each replica. Each compiler can take `compileBytes` of memory.
    pub concurrent_compiles: usize,
}

impl Default for PolicyLimits {
    fn default() -> Self {
        Self {
            // Room for an interpreted policy to read the longest command.
            call_milliseconds: 100,
            // These three fit modules that carry a Python interpreter: 18 MB, and as much again for each instance.
            instance_bytes: 64 << 20,
            tenant_bytes: 256 << 20,
            module_bytes: 32 << 20,
            // Each one can add a call to every request.
            policies: 16,
            // A dozen versions of such a module. All tenants' modules share etcd.
            stored_bytes: 64 << 20,
            // Several times what such a module needs.
            compile_seconds: 300,
            compile_bytes: 1 << 30,
            // A quarter of a core, or about twenty such modules.
            compile_seconds_per_hour: 900,
            // No single tenant can delay another, and the compilers leave a third of the chart's 3 GiB to the gateway.
            concurrent_compiles: 2,
        }
    }
}
