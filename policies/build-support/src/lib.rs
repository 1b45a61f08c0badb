//! What the built-ins' build scripts share. Each function writes into Cargo's `OUT_DIR`.

use std::{env, error::Error, fs, path::Path};

pub use serde_json::Value;

pub type Outcome = Result<(), Box<dyn Error>>;

const SHARED_DEFINITIONS: &str = include_str!("../../common/definitions.schema.json");

/// Writes the crate's `settings.schema.json`, with the shared definitions added to its own.
pub fn write_schema() -> Outcome {
    const NAME: &str = "settings.schema.json";
    println!("cargo::rerun-if-changed={NAME}");
    let mut schema: Value = serde_json::from_str(&fs::read_to_string(NAME)?)?;
    for (name, definition) in serde_json::from_str::<serde_json::Map<_, _>>(SHARED_DEFINITIONS)? {
        schema["$defs"][name] = definition;
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join(NAME), schema.to_string())?)
}

/// Writes each YAML file of `folder` as JSON, so that a component needs no YAML parser.
pub fn write_json(folder: &str, adjust: fn(&mut Value)) -> Outcome {
    println!("cargo::rerun-if-changed={folder}");
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let mut value = serde_saphyr::from_str(&fs::read_to_string(entry.path())?)
            .map_err(|error| format!("{}: {error}", entry.path().display()))?;
        adjust(&mut value);
        fs::write(Path::new(&env::var("OUT_DIR")?).join(entry.file_name()).with_extension("json"), value.to_string())?;
    }
    Ok(())
}
