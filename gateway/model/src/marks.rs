//! The small values that policies keep on a session.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::PolicyId;

/// The marks of one policy.
pub type PolicyMarks = BTreeMap<String, String>;

/// The marks of every policy on one session, under `LAYER/NAME`. They outlast a change of module or settings.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Marks(BTreeMap<String, PolicyMarks>);

impl Marks {
    /// The marks of a new session.
    pub const NONE: &'static Self = &Self(BTreeMap::new());

    pub fn of(&self, policy: &PolicyId) -> Option<&PolicyMarks> {
        if self.is_empty() { None } else { self.0.get(&key(policy)) }
    }

    pub fn set(&mut self, policy: &PolicyId, marks: PolicyMarks) {
        if marks.is_empty() {
            self.0.remove(&key(policy));
        } else {
            self.0.insert(key(policy), marks);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

fn key(policy: &PolicyId) -> String {
    format!("{}/{}", policy.layer, policy.name)
}
