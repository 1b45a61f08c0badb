//! What one policy says about a request (a [`Verdict`]), and what the whole chain says (a [`Decision`]).

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Digest, Effects, Marks, PolicyName};

/// Whose policy it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Layer {
    Platform,
    Tenant,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Mode {
    /// A denial or a failure stops the request.
    #[default]
    Enforce,
    /// Verdicts are only recorded.
    Monitor,
    /// The policy is not called.
    Off,
}

/// Exactly which policy gave a verdict.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct PolicyId {
    pub name: PolicyName,
    pub layer: Layer,
    pub mode: Mode,
    pub module: Digest,
    /// The digest of the settings as compact JSON with sorted keys.
    pub settings: Digest,
}

/// Why a request does not run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Denial {
    pub policy: String,
    pub rule: String,
    pub message: String,
}

impl Denial {
    /// A denial by the gateway itself, not by one of its policies.
    pub fn by_gateway(rule: &str, message: impl Into<String>) -> Self {
        Self { policy: "sandgate".into(), rule: rule.into(), message: message.into() }
    }
}

/// Why a person must approve a request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Question {
    #[serde(flatten)]
    pub reason: Denial,
    /// Whose approvers may answer, besides those of the policy's own layer.
    pub approvers: Layer,
}

/// What one policy says.
#[derive(Clone, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Verdict {
    Allow,
    /// The request is outside the policy's interests, so the policy was not called.
    Skipped,
    Ask(Box<Question>),
    Deny(Box<Denial>),
    /// The module crashed or passed a limit. This counts as a denial, and the rule names the cause.
    Failed(Box<Denial>),
}

impl Verdict {
    /// The rule and message of any verdict that does not simply let the request pass.
    pub fn reason(&self) -> Option<&Denial> {
        match self {
            Self::Allow | Self::Skipped => None,
            Self::Ask(question) => Some(&question.reason),
            Self::Deny(denial) | Self::Failed(denial) => Some(denial),
        }
    }
}

/// A verdict, with the policy that gave it.
#[derive(Clone, Copy, Debug)]
pub struct PolicyVerdict<'a> {
    pub policy: &'a PolicyId,
    pub verdict: &'a Verdict,
    /// The verdict is about giving the session a sandbox, not about the operation.
    pub opening: bool,
}

/// What a chain of policies says about one request.
#[derive(Clone, Debug, Default)]
pub struct Decision {
    /// Absent when the command could not be analysed, or the request only opens a session.
    pub effects: Option<Effects>,
    /// The gateway's own denial, as of a command that does not parse.
    pub gateway_denial: Option<Denial>,
    /// The chain, in the order in which it runs.
    pub policies: Arc<[PolicyId]>,
    /// Each policy's verdict on the operation, up to the first that denies it.
    pub operation: Vec<Verdict>,
    /// Each policy's verdict on giving the session a sandbox, if it has none.
    pub opening: Vec<Verdict>,
    /// The labels for the session's new claim.
    pub labels: BTreeMap<String, String>,
    /// The session's marks after this request, if a policy changed them.
    pub marks: Option<Marks>,
    /// The egress proxy must terminate TLS on this connection and have each request decided.
    pub inspect: bool,
    /// The CPU time of the policy calls that ran on other threads.
    pub offloaded_time: Duration,
}

/// What becomes of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Outcome<'a> {
    Allow,
    /// The first question. [`Decision::questions`] has all of them.
    Ask(&'a Question),
    Deny(&'a Denial),
}

impl Decision {
    pub fn denied_by_gateway(denial: Denial) -> Self {
        Self { gateway_denial: Some(denial), ..Self::default() }
    }

    /// In the order in which the policies ran.
    pub fn verdicts(&self) -> impl Iterator<Item = PolicyVerdict<'_>> {
        [(&self.operation, false), (&self.opening, true)].into_iter().flat_map(|(verdicts, opening)| {
            self.policies.iter().zip(verdicts).map(move |(policy, verdict)| PolicyVerdict { policy, verdict, opening })
        })
    }

    /// The denial that stops the request. A policy in `monitor` mode stops nothing.
    pub fn denial(&self) -> Option<&Denial> {
        let by_policy = self.enforced().find_map(|verdict| match verdict {
            Verdict::Deny(denial) | Verdict::Failed(denial) => Some(&**denial),
            _ => None,
        });
        by_policy.or(self.gateway_denial.as_ref())
    }

    /// What a person must approve before the request runs.
    pub fn questions(&self) -> impl Iterator<Item = &Question> {
        self.enforced().filter_map(|verdict| match verdict {
            Verdict::Ask(question) => Some(&**question),
            _ => None,
        })
    }

    /// A denial beats a question.
    pub fn outcome(&self) -> Outcome<'_> {
        match (self.denial(), self.questions().next()) {
            (Some(denial), _) => Outcome::Deny(denial),
            (None, Some(question)) => Outcome::Ask(question),
            (None, None) => Outcome::Allow,
        }
    }

    fn enforced(&self) -> impl Iterator<Item = &Verdict> {
        self.verdicts().filter(|it| it.policy.mode == Mode::Enforce).map(|it| it.verdict)
    }
}
