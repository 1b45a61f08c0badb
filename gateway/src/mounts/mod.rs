//! Which protected paths get a read-only mount in a sandbox.
//!
//! `rules.yaml` is a link to the chart's file, so the chart, `dev` and `doctor` follow the same lists.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Component, Path, PathBuf},
    sync::LazyLock,
};

use regex::{Regex, RegexSet};
use sandgate_model::Mode;
use serde::Deserialize;
use serde_json::Value;

use crate::config::{Config, PolicyEntry, Settings, Tenant};

const MODULE: &str = "protected-paths";

#[derive(Deserialize)]
struct MountRules {
    defaults: Vec<String>,
    scratch: BTreeMap<String, PathBuf>,
    glob: String,
    files: Vec<String>,
    folders: Vec<String>,
}

static RULES: LazyLock<MountRules> =
    LazyLock::new(|| serde_saphyr::from_str(include_str!("rules.yaml")).expect("the chart's mount rules parse"));
static GLOB: LazyLock<Regex> = LazyLock::new(|| Regex::new(&RULES.glob).expect("the chart's expression is valid"));
static FILES: LazyLock<RegexSet> = LazyLock::new(|| expressions(&RULES.files));
static FOLDERS: LazyLock<RegexSet> = LazyLock::new(|| expressions(&RULES.folders));

fn expressions(sources: &[String]) -> RegexSet {
    RegexSet::new(sources).expect("the chart's expressions are valid")
}

/// The folders that are writable in every sandbox, besides the workspace and home.
pub fn scratch_folders<'a>() -> impl Iterator<Item = &'a Path> {
    RULES.scratch.values().map(PathBuf::as_path)
}

/// The paths that the platform's enforced `protected-paths` policies keep read-only, as they are written.
#[derive(Debug, Default)]
pub struct ProtectedPaths {
    pub mounted: Vec<String>,
    pub read_only: Vec<String>,
    /// Paths that some requests may change, as after an approval. A mount would stop those requests too.
    pub conditional: Vec<String>,
}

/// A protected path in one tenant's sandboxes.
#[derive(Debug)]
pub struct ProtectedPath {
    pub path: PathBuf,
    /// Whether its name is a file's. A folder must not take its place.
    pub is_file: bool,
    /// If false, the path is in the workspace, where an empty mount would break `git clone` and hide checked-out
    /// files. It is then mounted only if a volume fills it.
    pub needs_mount: bool,
}

impl ProtectedPaths {
    pub fn of(config: &Config) -> Self {
        let mut paths = Self::default();
        if config.policies.iter().all(|entry| entry.name.as_str() != MODULE) {
            paths.add(&Settings::new());
        }
        for entry in config.policies.iter().filter(|entry| entry.mode == Mode::Enforce && uses_module(entry)) {
            paths.add(&entry.settings);
        }
        paths
    }

    fn add(&mut self, settings: &Settings) {
        if settings.get("defaults") != Some(&Value::Bool(false)) {
            self.read_only.extend(RULES.defaults.iter().cloned());
        }
        self.mounted.extend(strings(settings.get("mounted")));
        let asks = settings.get("action").is_some_and(|action| action == "ask");
        let listed = if asks { &mut self.conditional } else { &mut self.read_only };
        listed.extend(strings(settings.get("readOnly")));
        self.conditional.extend(items(settings.get("rules")).flat_map(|rule| strings(rule.get("readOnly"))));
    }

    fn entries(&self) -> impl Iterator<Item = &String> {
        self.mounted.iter().chain(&self.read_only)
    }

    /// The entries that no mount can stand for.
    pub fn globs(&self) -> impl Iterator<Item = &String> {
        self.entries().filter(|entry| GLOB.is_match(entry))
    }

    /// Where the other entries are in the tenant's sandboxes. Each path comes once, before the paths inside it.
    pub fn locate(&self, tenant: &Tenant) -> Vec<ProtectedPath> {
        let workspace = normalise(tenant.workspace.as_ref());
        let mut located = BTreeMap::new();
        for entry in self.entries().filter(|entry| !GLOB.is_match(entry)) {
            let path = normalise(&match Path::new(entry).strip_prefix("~") {
                Ok(rest) => Path::new(&tenant.home).join(rest),
                Err(_) => workspace.join(entry),
            });
            let is_file = FILES.is_match(entry) && !FOLDERS.is_match(entry);
            let needs_mount = self.mounted.contains(entry) || !path.starts_with(&workspace) || path == workspace;
            located.entry(path.clone()).or_insert(ProtectedPath { path, is_file, needs_mount });
        }
        let parents: BTreeSet<_> =
            located.keys().flat_map(|path| path.ancestors().skip(1)).map(Path::to_owned).collect();
        let located = located.into_values();
        located.map(|each| ProtectedPath { is_file: each.is_file && !parents.contains(&each.path), ..each }).collect()
    }
}

/// Tells the operator, at start-up, which protected paths a script could still change.
pub fn log_unmounted(config: &Config) {
    let protected = ProtectedPaths::of(config);
    for glob in protected.globs() {
        tracing::warn!("no mount can back the protected path {glob:?}, so a script could still write there");
    }
    for path in &protected.conditional {
        tracing::info!("the protected path {path:?} has no mount, because its rule may allow some changes");
    }
    let located = config.tenants.iter().flat_map(|tenant| protected.locate(tenant));
    let unmounted: BTreeSet<_> = located.filter(|each| !each.needs_mount).map(|each| each.path).collect();
    for path in unmounted {
        tracing::info!(
            "the protected path {path:?} has no mount unless a volume fills it, so a script could still write there; \
             list it under `mounted` to add one"
        );
    }
}

fn items(list: Option<&Value>) -> impl Iterator<Item = &Value> {
    list.and_then(Value::as_array).into_iter().flatten()
}

fn strings(list: Option<&Value>) -> impl Iterator<Item = String> {
    items(list).filter_map(Value::as_str).map(String::from)
}

fn uses_module(entry: &PolicyEntry) -> bool {
    entry.module.as_ref().map_or(entry.name.as_str() == MODULE, |module| module.written.as_os_str() == MODULE)
}

/// An absolute path without `.` or `..`.
pub fn normalise(path: &Path) -> PathBuf {
    let mut normal = PathBuf::from("/");
    for component in path.components() {
        match component {
            Component::Normal(name) => normal.push(name),
            Component::ParentDir => drop(normal.pop()),
            _ => {}
        }
    }
    normal
}
