//! A request that needs approval: what identifies it, and what the approver is shown.

use jiff::Timestamp;
use sandgate_audit::Masker;
use sandgate_effects::StoredFiles;
use sandgate_model::{Decision, Layer, Mode, Operation, Scope, Verdict, text::one_line};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Approval, ApprovalError, PolicyQuestion, State};
use crate::{auth::Caller, keys::random_hex, policies::decision_json, session::Target};

/// Half of what a ConfigMap holds.
const MAX_DETAILS_BYTES: usize = 512 * 1024;
const SUMMARY_CHARACTERS: usize = 300;

#[derive(Clone, Copy)]
pub struct ApprovalRequest<'a> {
    pub request_id: &'a str,
    pub caller: &'a Caller,
    pub target: &'a Target,
    pub session: Option<&'a str>,
    pub scope: &'a Scope,
    pub operation: &'a Operation,
    /// The start of an upload's content.
    pub content: &'a [u8],
    pub scripts: &'a StoredFiles,
    pub decision: &'a Decision,
}

impl ApprovalRequest<'_> {
    /// The same for two requests only if one grant may cover either of them.
    pub fn key(&self) -> String {
        let target = match self.target {
            Target::Session(id) => ("session", id.as_str()),
            Target::Sandbox(name) => ("sandbox", name.as_str()),
        };
        let principal = &self.caller.principal;
        let who = (&self.caller.tenant.name, &principal.issuer, &principal.subject, target, self.scope.values());
        let hash = |bytes: &[u8]| hex::encode(Sha256::digest(bytes));
        // Every file that the command would run counts, including those that are not shell scripts.
        let scripts: Vec<_> = self.scripts.iter().map(|(path, content)| (path, content.as_deref().map(hash))).collect();
        let questions: Vec<_> = self.questions().map(|it| (it.policy, it.rule, it.approvers)).collect();
        let identity = serde_json::to_vec(&(who, self.operation, hash(self.content), scripts, questions));
        hash(&identity.expect("the request is JSON"))[..48].into()
    }

    fn questions(&self) -> impl Iterator<Item = PolicyQuestion> {
        self.decision.verdicts().filter(|given| given.policy.mode == Mode::Enforce).filter_map(|given| {
            let Verdict::Ask(question) = given.verdict else { return None };
            let may_answer = |layer: &Layer| [given.policy.layer, question.approvers].contains(layer);
            Some(PolicyQuestion {
                policy: question.reason.policy.clone(),
                rule: question.reason.rule.clone(),
                message: question.reason.message.clone(),
                approvers: [Layer::Platform, Layer::Tenant].into_iter().filter(may_answer).collect(),
                approved_by: None,
            })
        })
    }

    /// A new pending approval, and its compressed details. Credentials are masked as in the audit log.
    pub(super) async fn describe(
        &self,
        content_sha256: Option<[u8; 32]>,
    ) -> Result<(Approval, Vec<u8>), ApprovalError> {
        let script = |(path, content): (&String, &Option<std::sync::Arc<[u8]>>)| {
            Some(json!({ "path": path, "content": String::from_utf8_lossy(content.as_ref()?) }))
        };
        let mut details = json!({
            "operation": self.operation,
            "scripts": self.scripts.iter().filter_map(script).collect::<Vec<_>>(),
            "effects": decision_json(self.decision, true)["effects"].take(),
        });
        let created_at = Timestamp::now();
        let mut approval = Approval {
            id: random_hex::<6>(),
            state: State::Pending,
            tenant: self.caller.tenant.name.clone(),
            requester: self.caller.principal.clone(),
            session: self.session.map(Into::into),
            scope: self.scope.values(),
            request: self.request_id.into(),
            summary: String::new(),
            questions: self.questions().collect(),
            content_sha256: content_sha256.map(hex::encode),
            reason: None,
            created_at,
            expires_at: super::expiry(created_at, &self.caller.tenant),
        };
        let encoded = tokio::task::spawn_blocking(move || {
            let mut masker = Masker::new(None);
            mask_details(&mut details, &mut masker);
            approval.questions.iter_mut().for_each(|it| it.message = masker.message(&it.message).into_owned());
            approval.summary = summary(&details["operation"]);
            let compressed = zstd::encode_all(details.to_string().as_bytes(), 0).ok()?;
            (compressed.len() <= MAX_DETAILS_BYTES).then_some((approval, compressed))
        });
        encoded.await.ok().flatten().ok_or(ApprovalError::TooLarge)
    }
}

/// The sources come first, so that the masker knows their credentials when it meets pieces of them in the effects.
fn mask_details(details: &mut Value, masker: &mut Masker) {
    for (field, value) in details["operation"].as_object_mut().into_iter().flatten() {
        match (field.as_str(), value) {
            ("env", Value::Object(variables)) => {
                for (name, value) in variables {
                    map_strings(value, &mut |text| masker.variable(name, text).into_owned());
                }
            }
            (_, value) => map_strings(value, &mut |text| masker.source(text).into_owned()),
        }
    }
    map_strings(&mut details["scripts"], &mut |text| masker.source(text).into_owned());
    map_strings(&mut details["effects"], &mut |text| masker.derived(text).into_owned());
}

fn map_strings(value: &mut Value, change: &mut impl FnMut(&str) -> String) {
    match value {
        Value::String(text) => *text = change(text),
        Value::Array(items) => items.iter_mut().for_each(|item| map_strings(item, change)),
        Value::Object(members) => members.values_mut().for_each(|member| map_strings(member, change)),
        _ => {}
    }
}

fn summary(operation: &Value) -> String {
    let fields: &[&str] = match operation.get("command") {
        Some(_) => &["command"],
        None => &["action", "method", "host", "path", "destination", "signal", "text"],
    };
    let words: Vec<_> = fields.iter().filter_map(|field| operation[field].as_str()).collect();
    one_line(&words.join(" "), SUMMARY_CHARACTERS)
}
