//! The commands that a rule must stop, and those that it must not.

use std::collections::BTreeMap;

use sandgate_policy::{Example, Pair};
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Examples {
    deny: Vec<Sample>,
    ask: Vec<Sample>,
    allow: Vec<Sample>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Sample {
    Command(String),
    InContext {
        command: String,
        #[serde(default)]
        scope: BTreeMap<String, String>,
        #[serde(default)]
        marks: BTreeMap<String, u32>,
    },
}

impl Examples {
    pub fn of_rule(&self, rule: &str) -> impl Iterator<Item = Example> {
        let stopped = self.deny.iter().chain(&self.ask).map(|sample| sample.to_example(rule, true));
        stopped.chain(self.allow.iter().map(|sample| sample.to_example(rule, false)))
    }
}

impl Sample {
    fn to_example(&self, rule: &str, denied: bool) -> Example {
        let (command, scope, marks) = match self {
            Self::Command(command) => (command, Vec::new(), Vec::new()),
            Self::InContext { command, scope, marks } => (command, pairs(scope), pairs(marks)),
        };
        Example { command: command.clone(), scope, marks, rule: rule.into(), denied }
    }
}

fn pairs(map: &BTreeMap<String, impl ToString>) -> Vec<Pair> {
    map.iter().map(|(key, value)| Pair { key: key.clone(), value: value.to_string() }).collect()
}
