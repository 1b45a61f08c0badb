//! What a chain of policies said about one request.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Digest;
use crate::{
    config::Mode,
    names::PolicyName,
    refusal::{Denial, Refusal},
};

/// Whose policy it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Layer {
    Platform,
    Tenant,
}

/// Exactly which policy gave a verdict.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Identity {
    pub name: PolicyName,
    pub layer: Layer,
    pub mode: Mode,
    pub module: Digest,
    /// Of the settings as compact JSON with sorted keys.
    pub settings: Digest,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Allow,
    /// The request is outside the policy's interests, so it was not called.
    Skipped,
    Deny(Box<Denial>),
    /// The module trapped or passed a limit. The denial's rule names the cause.
    Failed(Box<Denial>),
}

impl Outcome {
    pub fn as_str(&self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Skipped => "skipped",
            Self::Deny(_) => "deny",
            Self::Failed(_) => "failed",
        }
    }

    pub fn denial(&self) -> Option<&Denial> {
        match self {
            Self::Allow | Self::Skipped => None,
            Self::Deny(denial) | Self::Failed(denial) => Some(denial),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Verdict<'a> {
    pub policy: &'a Identity,
    pub outcome: &'a Outcome,
}

/// The verdicts of a chain, up to the first that stops the request.
#[derive(Clone, Debug)]
pub struct Ruling {
    pub(super) policies: Arc<[Identity]>,
    pub(super) outcomes: Vec<Outcome>,
}

/// Proof that the policies allowed a request.
#[derive(Debug)]
pub struct Permit(());

impl Ruling {
    #[cfg(test)]
    pub fn of(verdicts: Vec<(Identity, Outcome)>) -> Self {
        let (policies, outcomes): (Vec<_>, _) = verdicts.into_iter().unzip();
        Self { policies: policies.into(), outcomes }
    }

    /// In the order in which the policies ran.
    pub fn verdicts(&self) -> impl Iterator<Item = Verdict<'_>> {
        self.policies.iter().zip(&self.outcomes).map(|(policy, outcome)| Verdict { policy, outcome })
    }

    /// The denial that stops the request. Those of policies in `monitor` mode are only among the verdicts.
    pub fn denial(&self) -> Option<&Denial> {
        self.verdicts()
            .filter(|verdict| verdict.policy.mode == Mode::Enforce)
            .find_map(|verdict| verdict.outcome.denial())
    }

    pub fn permit(&self) -> Result<Permit, Refusal> {
        match self.denial() {
            Some(denial) => Err(Refusal::Denied(Box::new(denial.clone()))),
            None => Ok(Permit(())),
        }
    }
}

impl Permit {
    /// For the one fixed script of `sandgate doctor`, which must run whatever the policies say.
    pub(crate) fn for_doctor() -> Self {
        Self(())
    }
}
