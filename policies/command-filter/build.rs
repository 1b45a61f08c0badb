//! Turns the rule sets into JSON, so that the component needs no YAML parser.

use std::{env, error::Error, fs, path::Path};

use serde_json::Value;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=rules");
    for entry in fs::read_dir("rules")? {
        let entry = entry?;
        let mut set: Value = serde_saphyr::from_str(&fs::read_to_string(entry.path())?)?;
        // The tests check these. At load, an operator's exception would rightly contradict them.
        for rule in set["rules"].as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut) {
            rule.remove("examples");
        }
        fs::write(Path::new(&env::var("OUT_DIR")?).join(entry.file_name()).with_extension("json"), set.to_string())?;
    }
    Ok(())
}
