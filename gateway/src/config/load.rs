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
    /// The folder of the file being read. serde has no other way to tell a field where it is.
    static READING: RefCell<PathBuf> = RefCell::default();
}

impl<'de> Deserialize<'de> for FilePath {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let path = PathBuf::deserialize(deserializer)?;
        Ok(Self(READING.with_borrow(|folder| folder.join(path))))
    }
}

/// Reads a YAML or JSON file. A mistake is reported with its line and the nearest valid key.
pub fn read_yaml<T: DeserializeOwned>(file: &Path) -> Result<T, LoadError> {
    let reader = File::open(file).map_err(|cause| LoadError::Read { file: file.into(), cause })?;
    READING.set(file.parent().unwrap_or(file).into());
    let parsed = serde_saphyr::from_reader(reader);
    READING.take();
    parsed.map_err(|error| LoadError::Parse { file: file.into(), message: explain(&error) })
}

fn explain(error: &serde_saphyr::Error) -> String {
    if let unknown @ serde_saphyr::Error::UnknownAnchor { .. } = error.without_snippet() {
        return format!("{unknown}; a pattern that starts with * must be in quotes");
    }
    let serde_saphyr::Error::SerdeUnknownField { field, expected, location } = error.without_snippet() else {
        return error.without_snippet().to_string();
    };
    let likeness = |key: &str| strsim::jaro_winkler(&key.to_lowercase(), &field.to_lowercase());
    let nearest = expected.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).filter(|key| likeness(key) > 0.7);
    let guess = nearest.map_or(".".into(), |key| format!("; did you mean `{key}`?"));
    format!("unknown key `{field}` at line {}{guess} The keys here are {}", location.line(), expected.join(", "))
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
