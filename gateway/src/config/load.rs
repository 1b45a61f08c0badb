//! Reading YAML and JSON files as people save them.

use std::{
    cell::RefCell,
    fs::File,
    io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Deserializer, de::DeserializeOwned};

use super::{Config, FilePath, validate};

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("cannot read {}: {cause}", file.display())]
    Read { file: PathBuf, cause: io::Error },
    #[error("{}: {message}", file.display())]
    Parse { file: PathBuf, message: String },
    #[error("the configuration is not valid:\n  - {}", .0.join("\n  - "))]
    Invalid(Vec<String>),
}

thread_local! {
    /// The folder of the file being read, and the paths that it has named so far.
    static READING: RefCell<(PathBuf, Vec<PathBuf>)> = RefCell::default();
}

impl<'de> Deserialize<'de> for FilePath {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let path = PathBuf::deserialize(deserializer)?;
        Ok(Self(READING.with_borrow(|(folder, _)| folder.join(path))))
    }
}

/// Reads a YAML or JSON file. A mistake is reported with its line and the nearest valid key.
pub fn read_yaml<T: DeserializeOwned>(file: &Path) -> Result<T, LoadError> {
    let reader = File::open(file).map_err(|cause| LoadError::Read { file: file.into(), cause })?;
    READING.set((file.parent().unwrap_or(file).into(), Vec::new()));
    let parsed = serde_saphyr::from_reader(reader);
    READING.take();
    parsed.map_err(|error| LoadError::Parse { file: file.into(), message: error.to_string() })
}

impl Config {
    /// Reads and validates `file`, or gives the defaults for none.
    pub fn load(file: Option<&Path>) -> Result<Self, LoadError> {
        let config = file.map(read_yaml::<Self>).transpose()?.unwrap_or_default();
        match validate::problems(&config) {
            problems if problems.is_empty() => Ok(config),
            problems => Err(LoadError::Invalid(problems)),
        }
    }
}
