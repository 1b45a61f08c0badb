//! The policies that come with the gateway.

use std::{
    borrow::Cow,
    path::Path,
    sync::{Arc, OnceLock},
};

use sandgate_model::Digest;

use super::{LoadError, wasm::Module};

pub struct Builtin {
    pub name: &'static str,
    bytes: &'static [u8],
    digest: OnceLock<Digest>,
}

macro_rules! builtin {
    ($name:literal) => {
        Builtin {
            name: $name,
            bytes: include_bytes!(concat!("../../builtin/", $name, ".wasm")),
            digest: OnceLock::new(),
        }
    };
}

/// In the order in which they run.
pub static BUILTINS: [Builtin; 5] = [
    builtin!("protected-paths"),
    builtin!("scope-labels"),
    builtin!("command-filter"),
    builtin!("secrets"),
    builtin!("egress"),
];

/// A module's bytes.
pub struct Source {
    pub(super) bytes: Cow<'static, [u8]>,
    pub(super) digest: Digest,
    pub(super) builtin: Option<&'static str>,
    /// Stands in for the bytes.
    pub(super) compiled: Option<Arc<Module>>,
}

impl Source {
    pub fn of(bytes: Vec<u8>) -> Self {
        Self { digest: Digest::of(&bytes), bytes: bytes.into(), builtin: None, compiled: None }
    }

    pub(super) fn compiled(module: Arc<Module>) -> Self {
        Self { bytes: Cow::default(), digest: module.digest().clone(), builtin: None, compiled: Some(module) }
    }

    pub fn builtin(name: &str) -> Result<Self, LoadError> {
        let Some(builtin) = BUILTINS.iter().find(|builtin| builtin.name == name) else {
            return Err(LoadError::Invalid(format!("{name:?} is not a built-in ({}); give a module", names())));
        };
        let digest = builtin.digest.get_or_init(|| Digest::of(builtin.bytes)).clone();
        Ok(Self { bytes: builtin.bytes.into(), digest, builtin: Some(builtin.name), compiled: None })
    }

    /// The file at `path` or, if there is none, the built-in that it names.
    pub fn read(path: &Path) -> Result<Self, LoadError> {
        let builtin = || path.file_name().and_then(|name| Self::builtin(name.to_str()?).ok());
        Self::read_file(path).map(Self::of).or_else(|error| builtin().ok_or(error))
    }

    pub fn read_file(path: &Path) -> Result<Vec<u8>, LoadError> {
        std::fs::read(path).map_err(|error| {
            let hint =
                if path.extension().is_none() { format!("; the built-ins are {}", names()) } else { String::new() };
            LoadError::Invalid(format!("cannot read {}: {error}{hint}", path.display()))
        })
    }
}

fn names() -> String {
    BUILTINS.each_ref().map(|builtin| builtin.name).join(", ")
}
