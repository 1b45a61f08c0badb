//! Prepares the component's data, so that it needs no parser for YAML or for the host's program tables.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    error::Error,
    fs,
    path::Path,
};

const TABLES: &str = "../../gateway/effects/src/programs/tables";

fn main() -> Result<(), Box<dyn Error>> {
    build_support::write_json("presets", |_| {})?;
    println!("cargo::rerun-if-changed={TABLES}");
    let out = env::var("OUT_DIR")?;
    let (mut aliases, mut versioned, mut downloaders) = (BTreeMap::new(), BTreeSet::new(), BTreeSet::new());
    for entry in fs::read_dir(TABLES)? {
        let path = entry?.path();
        if path.extension().is_none_or(|extension| extension != "txt") {
            continue;
        }
        for line in fs::read_to_string(path)?.replace("\n ", " ").lines().filter(|line| !line.starts_with('#')) {
            let (names, facts) = line.split_once(':').unwrap_or_default();
            for name in names.split_whitespace() {
                add_aliases(name, &mut aliases);
                let usual = name.split('=').next().map(String::from);
                versioned.extend(usual.clone().filter(|_| facts.contains("@versioned")));
                downloaders.extend(usual.filter(|_| facts.contains("@downloads")));
            }
        }
    }
    fs::write(Path::new(&out).join("aliases.rs"), format!("&{:?}", Vec::from_iter(aliases)))?;
    fs::write(Path::new(&out).join("versioned.rs"), format!("&{:?}", Vec::from_iter(versioned)))?;
    fs::write(Path::new(&out).join("downloaders.rs"), format!("&{:?}", Vec::from_iter(downloaders)))?;
    Ok(())
}

/// From `npm/install=i|ci`, learns that `npm i` is reported as `install`.
fn add_aliases(name: &str, aliases: &mut BTreeMap<String, String>) {
    let (parents, last) =
        name.rsplit_once('/').map_or((String::new(), name), |(parents, last)| (parents.replace('/', " ") + " ", last));
    for (usual, others) in last.split('|').filter_map(|spellings| spellings.split_once('=')) {
        aliases.extend(others.split('=').map(|other| (format!("{parents}{other}"), usual.into())));
    }
}
