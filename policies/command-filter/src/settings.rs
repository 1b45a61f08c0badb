//! The settings, joined with the rule sets that they select.

use serde::Deserialize;

use crate::{allowance::Allowance, rule::Rule, values::List};

pub const ROOT_DELETE: &str = "root-delete";
pub const DOWNLOAD_TO_SHELL: &str = "download-to-shell";
pub const HIDDEN_CODE: &str = "hidden-code";
pub const NOT_ALLOWED: &str = "not-allowed";

macro_rules! rule_set {
    ($name:literal) => {
        include_str!(concat!(env!("OUT_DIR"), "/", $name, ".json"))
    };
}

#[derive(Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Settings {
    pub rules: Vec<Rule>,
    pub exceptions: Vec<Exception>,
    pub allow: Option<Vec<Allowance>>,
    pub defaults: bool,
    rule_sets: Vec<RuleSet>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { rules: Vec::new(), exceptions: Vec::new(), allow: None, defaults: true, rule_sets: Vec::new() }
    }
}

#[derive(Deserialize)]
pub struct Exception {
    pub rule: List<String>,
    #[serde(flatten)]
    pub allowance: Allowance,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum RuleSet {
    Cloud,
    Databases,
    GitHistory,
}

impl Settings {
    /// Adds the selected rule sets after the operator's own rules, and checks that the whole makes sense.
    pub fn complete(mut self) -> Result<Self, String> {
        let selected = self.rule_sets.iter().map(|set| match set {
            RuleSet::Cloud => rule_set!("cloud"),
            RuleSet::Databases => rule_set!("databases"),
            RuleSet::GitHistory => rule_set!("git-history"),
        });
        let sets = [
            self.defaults.then_some(rule_set!("default")),
            self.denies_hidden_code().then_some(rule_set!("set-up")),
            self.allow.is_some().then_some(rule_set!("shell")),
        ];
        for json in sets.into_iter().flatten().chain(selected).collect::<Vec<_>>() {
            let set: Self = serde_json::from_str(json).map_err(|error| error.to_string())?;
            self.rules.extend(set.rules);
            self.exceptions.extend(set.exceptions);
        }
        self.rules.iter_mut().try_for_each(Rule::prepare)?;
        let excepted = self.exceptions.iter_mut().map(|exception| &mut exception.allowance);
        excepted.chain(self.allow.iter_mut().flatten()).try_for_each(|allowance| allowance.command.prepare())?;
        self.check_names()?;
        Ok(self)
    }

    /// An allow-list would mean nothing if hidden code could run.
    pub fn denies_hidden_code(&self) -> bool {
        self.defaults || self.allow.is_some()
    }

    fn check_names(&self) -> Result<(), String> {
        let mut names = vec![ROOT_DELETE, DOWNLOAD_TO_SHELL, HIDDEN_CODE, NOT_ALLOWED];
        for Rule { name, .. } in &self.rules {
            if names.contains(&name.as_str()) {
                return Err(format!("two rules are named `{name}`; to narrow a built-in rule, add an exception"));
            }
            names.push(name);
        }
        for Exception { rule, allowance } in &self.exceptions {
            if let Some(name) = rule.iter().find(|name| !names.contains(&name.as_str())) {
                return Err(format!("an exception names the rule `{name}`, but the rules are {}", names.join(", ")));
            }
            if rule.iter().any(|name| name == ROOT_DELETE) && allowance.is_about_a_run() {
                return Err(format!("`{ROOT_DELETE}` is about files, so its exception can only have a `scope`"));
            }
        }
        Ok(())
    }
}
