//! What a policy said about a case, and what the case expects.

use std::{collections::BTreeMap, fmt};

use sandgate_model::{Denial, Layer, Operation, PolicyMarks, Verdict};
use serde::Deserialize;

#[derive(PartialEq)]
pub struct CaseResult {
    /// An error is the gateway's own denial, before the policy was asked.
    pub verdict: Result<Verdict, Denial>,
    pub labels: BTreeMap<String, String>,
    /// The policy's marks after the request.
    pub marks: PolicyMarks,
    /// Present for an egress request.
    pub grant: Option<bool>,
    pub inspect: bool,
}

#[derive(Clone, Copy, PartialEq, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum ExpectedVerdict {
    Allow,
    Ask,
    Deny,
}

/// A field that is absent matches every result.
pub struct Expectation {
    pub verdict: ExpectedVerdict,
    pub rule: Option<String>,
    /// A part of the message.
    pub message: Option<String>,
    pub tenant_may_approve: Option<bool>,
    pub labels: Option<BTreeMap<String, String>>,
    pub marks: Option<PolicyMarks>,
    pub grant: Option<bool>,
    pub inspect: Option<bool>,
}

impl Expectation {
    /// Refuses keys that cannot apply to the case.
    pub fn validate(&self, operation: &Operation) -> Result<(), &'static str> {
        let allows = self.verdict == ExpectedVerdict::Allow;
        if allows && (self.rule.is_some() || self.message.is_some()) {
            return Err("`rule` and `message` need `expect: deny` or `expect: ask`");
        }
        if self.tenant_may_approve.is_some() && self.verdict != ExpectedVerdict::Ask {
            return Err("`tenantMayApprove` needs `expect: ask`");
        }
        if self.labels.is_some() && !(allows && *operation == Operation::Open) {
            return Err("`labels` needs `open` and `expect: allow`");
        }
        if (self.grant.is_some() || self.inspect.is_some()) && !matches!(operation, Operation::Egress(_)) {
            return Err("`grant` and `inspect` need `egress`");
        }
        Ok(())
    }

    pub fn is_met_by(&self, result: &CaseResult) -> bool {
        let Ok(verdict) = &result.verdict else { return false };
        let is_same_verdict = match verdict {
            Verdict::Allow | Verdict::Skipped => self.verdict == ExpectedVerdict::Allow,
            Verdict::Ask(question) => {
                self.verdict == ExpectedVerdict::Ask
                    && self.tenant_may_approve.is_none_or(|may| may == (question.approvers == Layer::Tenant))
            }
            Verdict::Deny(_) => self.verdict == ExpectedVerdict::Deny,
            Verdict::Failed(_) => false,
        };
        let is_same_reason = verdict.reason().is_none_or(|reason| {
            self.rule.as_ref().is_none_or(|rule| *rule == reason.rule)
                && self.message.as_ref().is_none_or(|part| reason.message.contains(part))
        });
        is_same_verdict
            && is_same_reason
            && self.labels.as_ref().is_none_or(|labels| *labels == result.labels)
            && self.marks.as_ref().is_none_or(|marks| *marks == result.marks)
            && self.grant.is_none_or(|grant| Some(grant) == result.grant)
            && self.inspect.is_none_or(|inspect| inspect == result.inspect)
    }
}

impl fmt::Display for Expectation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.verdict)?;
        self.rule.iter().try_for_each(|rule| write!(f, " by rule {rule}"))?;
        self.message.iter().try_for_each(|part| write!(f, " with {part:?} in the message"))?;
        self.labels.iter().try_for_each(|labels| write!(f, " with the labels {labels:?}"))?;
        self.marks.iter().try_for_each(|marks| write!(f, " with the marks {marks:?}"))?;
        self.tenant_may_approve.iter().try_for_each(|may| write!(f, ", tenantMayApprove: {may}"))?;
        self.grant.iter().try_for_each(|grant| write!(f, ", grant: {grant}"))?;
        self.inspect.iter().try_for_each(|inspect| write!(f, ", inspect: {inspect}"))
    }
}

impl fmt::Display for CaseResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.verdict {
            Ok(Verdict::Allow | Verdict::Skipped) => f.write_str("allow")?,
            Ok(Verdict::Ask(question)) => {
                let Denial { rule, message, .. } = &question.reason;
                write!(f, "ask by rule {rule} ({message}), tenantMayApprove: {}", question.approvers == Layer::Tenant)?;
            }
            Ok(Verdict::Deny(denial)) => return write!(f, "deny by rule {} ({})", denial.rule, denial.message),
            Ok(Verdict::Failed(denial)) => return write!(f, "no verdict, as the module failed ({})", denial.message),
            Err(denial) => return write!(f, "a refusal before any policy was asked ({})", denial.message),
        }
        for (name, map) in [("labels", &self.labels), ("marks", &self.marks)] {
            if !map.is_empty() {
                write!(f, " with the {name} {map:?}")?;
            }
        }
        self.grant.iter().try_for_each(|grant| write!(f, ", grant: {grant}, inspect: {}", self.inspect))
    }
}
