//! The platform's chain: the built-ins as the configuration adjusts them, then its other entries.

use std::sync::Arc;

use sandgate_model::{Layer, Mode};
use serde_json::Value;

use super::{
    LoadError, Source,
    builtin::BUILTINS,
    load::{Binding, Loader, Policy},
    wasm::Allowance,
};
use crate::{
    audit::PolicyChange,
    config::{Config, PolicyEntry, Settings},
};

#[derive(Debug, thiserror::Error)]
#[error("policy {name}: {reason}")]
pub struct PlatformError {
    name: String,
    reason: LoadError,
}

/// All tenants share these instances.
#[derive(Default)]
pub(super) struct Platform {
    pub(super) policies: Vec<Arc<Policy>>,
    pub(super) read_only_paths: Vec<String>,
}

impl Platform {
    pub(super) async fn load(loader: &Loader, config: &Config) -> Result<Self, PlatformError> {
        let mut entries: Vec<_> = BUILTINS.iter().map(|builtin| unadjusted(builtin.name)).collect();
        for entry in &config.policies {
            match entries.iter_mut().find(|builtin| builtin.name == entry.name) {
                Some(builtin) => builtin.clone_from(entry),
                None => entries.push(entry.clone()),
            }
        }
        let mut platform = Self::default();
        for entry in &entries {
            platform
                .add(loader, entry)
                .await
                .map_err(|reason| PlatformError { name: entry.name.to_string(), reason })?;
        }
        Ok(platform)
    }

    pub(super) fn changes_since<'a>(&'a self, before: &'a Self) -> impl Iterator<Item = PolicyChange<'a>> {
        let change = |policy: &'a Policy, change| PolicyChange {
            policy: policy.identity.name.as_str(),
            change,
            ..Default::default()
        };
        let loaded = self.policies.iter().filter(|new| before.policies.iter().all(|old| old.identity != new.identity));
        let removed =
            before.policies.iter().filter(|old| self.policies.iter().all(|new| new.identity.name != old.identity.name));
        let loaded = loaded.map(move |policy| Policy::describe(Some(policy), change(policy, "loaded")));
        loaded.chain(removed.map(move |policy| change(policy, "removed")))
    }

    async fn add(&mut self, loader: &Loader, entry: &PolicyEntry) -> Result<(), LoadError> {
        let PolicyEntry { name, module, settings, mode } = entry;
        // Found even when it is off, or a misspelt name would leave the built-in on without a word.
        let source = module.as_deref().map_or_else(|| Source::builtin(name.as_str()), Source::read)?;
        if *mode == Mode::Off {
            return Ok(());
        }
        let memory = &Allowance::new(usize::MAX);
        let binding = Binding { name, layer: Layer::Platform, mode: *mode, settings, memory };
        let (policy, description) = loader.load(&source, binding).await?;
        if source.builtin == Some("protected-paths") && *mode == Mode::Enforce {
            self.read_only_paths.extend(read_only_paths(&description.settings_schema, settings));
        }
        self.policies.push(Arc::new(policy));
        Ok(())
    }
}

fn unadjusted(name: &str) -> PolicyEntry {
    let name = name.parse().expect("built-ins have valid names");
    PolicyEntry { name, module: None, settings: Settings::new(), mode: Mode::Enforce }
}

/// The settings add to the schema's default, unless they turn the defaults off.
fn read_only_paths(schema: &str, settings: &Settings) -> Vec<String> {
    let schema: Value = serde_json::from_str(schema).expect("a built-in's schema is JSON");
    let keeps_defaults = settings.get("defaults") != Some(&Value::Bool(false));
    let defaults = keeps_defaults.then(|| &schema["properties"]["readOnly"]["default"]);
    let lists = defaults.into_iter().chain(settings.get("readOnly")).filter_map(Value::as_array);
    lists.flatten().filter_map(Value::as_str).map(Into::into).collect()
}
