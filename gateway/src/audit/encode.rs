//! Turns entries into the fields that `record` describes.

use std::{ops::Range, time::Duration};

use sandgate_effects::MAX_COMMAND;
use sandgate_model::{Access, Decision, Effects, Layer, Operation, ScopeValues};

use super::{
    DecisionEntry, Event, Outcome, PolicyChange, Session,
    fields::Fields,
    mask::Masker,
    record::{Decided, Kind, Touch},
};

/// A command that can run is kept whole, with room for its masks.
pub(super) const MAX_SOURCE: usize = 2 * MAX_COMMAND;

/// Braces can turn a short command into a great many paths. This holds thousands.
pub(super) const MAX_EFFECTS: usize = 256 << 10;

/// Errors and reasons may quote a sandbox or a caller at any length.
pub(super) const MAX_MESSAGE: usize = 2 << 10;

/// The fields by which a refusal is counted under a flood.
pub(super) struct Group<'a> {
    pub kind: Kind,
    pub tenant: Option<&'a str>,
    pub fields: Range<usize>,
}

pub(super) fn decision(out: &mut Vec<u8>, entry: &DecisionEntry<'_>) {
    let DecisionEntry { principal, context, decision, .. } = *entry;
    let effects = decision.effects.as_ref();
    let mut record = Encoder::new(out, Kind::Decision);
    record.fields.text("request", entry.request).maybe("trace", entry.trace);
    record.fields.word("tenant", context.tenant.as_str()).text("issuer", &principal.issuer);
    record.text("subject", Some(&principal.subject)).scope(&context.scope.values()).text("session", context.session);
    record.fields.maybe("sandbox", entry.sandbox);
    record.action(entry.operation, effects);
    match decision.denial() {
        None => _ = record.fields.word("decision", Decided::Allow.as_str()),
        Some(denial) => {
            record
                .fields
                .word("decision", Decided::Deny.as_str())
                .key("denial")
                .raw("{")
                .text("policy", &denial.policy);
            record.message("rule", Some(&denial.rule)).message("message", Some(&denial.message)).fields.raw("}");
        }
    }
    effects.inspect(|effects| record.effects(effects));
    record.fields.text("workspace", context.workspace).text("home", context.home).key("verdicts").raw("[");
    record.verdicts(decision);
    record.fields.raw("]");
    record.finish();
}

pub(super) fn outcome(out: &mut Vec<u8>, outcome: &Outcome<'_>) {
    let mut record = Encoder::new(out, Kind::Outcome);
    record.fields.text("request", outcome.request).text("tenant", outcome.tenant);
    record.text("session", outcome.session).message("error", outcome.error);
    let fields = record.fields.maybe("sandbox", outcome.sandbox).maybe("claim_uid", outcome.claim_uid);
    outcome.status.inspect(|status| _ = fields.value("status", status));
    outcome.exit_code.inspect(|code| _ = fields.value("exit_code", code));
    outcome.upload.inspect(|(size, sha256)| _ = fields.value("size", size).word("sha256", &hex::encode(sha256)));
    let micros = |time: Duration| time.as_micros() as u64;
    let timings = outcome.timings;
    fields.key("micros").raw("{").value("total", micros(timings.total)).value("decide", micros(timings.decide));
    fields.value("open", micros(timings.open)).value("upstream", micros(timings.upstream)).raw("}");
    fields.flag("caller_left", outcome.caller_left);
    record.finish();
}

/// Gives a group for the events that anyone can cause at any rate.
pub(super) fn event<'a>(out: &mut Vec<u8>, event: &Event<'a>) -> Option<Group<'a>> {
    match *event {
        Event::AuthFailed { request, peer, reason } => {
            let mut record = Encoder::new(out, Kind::AuthFailed);
            let from = record.fields.text("request", request).0.len();
            record.message("reason", Some(reason)).text("peer", peer.map(|peer| peer.to_string()).as_deref());
            record.finish();
            return Some(Group { kind: Kind::AuthFailed, tenant: None, fields: from..out.len() });
        }
        Event::Refused { request, caller, session, sandbox, refusal } => {
            let tenant = caller.tenant.name.as_str();
            let mut record = Encoder::new(out, Kind::Refused);
            record.fields.text("request", request);
            let from = record.text("session", session).text("sandbox", sandbox).fields.0.len();
            record
                .fields
                .word("tenant", tenant)
                .text("issuer", &caller.principal.issuer)
                .value("status", refusal.status().as_u16());
            record
                .text("subject", Some(&caller.principal.subject))
                .scope(&caller.scope.values())
                .message("reason", Some(&refusal.to_string()));
            record.finish();
            return Some(Group { kind: Kind::Refused, tenant: Some(tenant), fields: from..out.len() });
        }
        Event::SessionOpened(ref session) => Encoder::new(out, Kind::SessionOpened).session(session).finish(),
        Event::SessionEnded { ref session, reason } => {
            Encoder::new(out, Kind::SessionEnded).session(session).message("reason", Some(reason)).finish();
        }
        Event::PolicyChanged(PolicyChange { tenant, subject, policy, change, mode, module, settings, error }) => {
            let mut record = Encoder::new(out, Kind::Policy);
            record.fields.maybe("tenant", tenant).text("policy", policy).text("change", change);
            record.fields.maybe("mode", mode).maybe("module", module).maybe("settings", settings);
            record.text("subject", subject).message("error", error).finish();
        }
        Event::Config { digest, error } => {
            Encoder::new(out, Kind::Config).text("sha256", digest).message("error", error).finish()
        }
    }
    None
}

/// Writes the fields that come from outside, and remembers whether any was masked or cut.
struct Encoder<'a> {
    fields: Fields<'a>,
    masker: Masker<'a>,
    truncated: bool,
}

impl<'a> Encoder<'a> {
    fn new(out: &'a mut Vec<u8>, kind: Kind) -> Self {
        Self { fields: Fields::record(out, kind), masker: Masker::default(), truncated: false }
    }

    #[inline]
    fn text(&mut self, key: &str, text: Option<&str>) -> &mut Self {
        text.inspect(|text| _ = self.fields.text(key, &self.masker.text(text)));
        self
    }

    fn message(&mut self, key: &str, text: Option<&str>) -> &mut Self {
        if let Some(text) = text {
            let text = self.masker.derived(text);
            self.fields.text(key, &text[..text.floor_char_boundary(MAX_MESSAGE)]);
        }
        self
    }

    fn scope(&mut self, scope: &ScopeValues) -> &mut Self {
        if !scope.is_empty() {
            self.fields.key("scope").raw("{");
            for (key, value) in scope {
                self.fields.next().string(&self.masker.text(key)).raw(":").string(&self.masker.text(value));
            }
            self.fields.raw("}");
        }
        self
    }

    fn session(&mut self, session: &Session<'_>) -> &mut Self {
        self.fields.text("tenant", session.tenant).maybe("issuer", session.issuer);
        self.text("subject", session.subject).scope(session.scope).text("session", Some(session.session));
        self.fields.maybe("sandbox", session.sandbox).text("claim", session.claim).text("claim_uid", session.claim_uid);
        self
    }

    fn action(&mut self, operation: &'a Operation, effects: Option<&Effects>) {
        self.fields.word("action", operation.kind().into());
        let (key, source) = match operation {
            Operation::Execute(command) => ("command", &command.script),
            Operation::Upload { path }
            | Operation::Download { path }
            | Operation::List { path, .. }
            | Operation::Exists { path } => ("path", path),
            Operation::Http(request) => ("path", &request.path),
            _ => return,
        };
        // The analysis has already searched the command, which is the one long text of a record.
        let clean = key == "command" && effects.is_some_and(|effects| effects.secrets.is_empty());
        let source = if clean { source.into() } else { self.masker.source(source) };
        self.truncated |= source.len() > MAX_SOURCE;
        self.fields.text(key, &source[..source.floor_char_boundary(MAX_SOURCE)]);
        if let Operation::Http(request) = operation {
            self.text("method", Some(&request.method))
                .fields
                .value("port", request.port)
                .flag("upgrade", request.upgrade);
        }
    }

    fn effects(&mut self, effects: &Effects) {
        let limit = self.fields.0.len() + MAX_EFFECTS;
        let string = |record: &mut Self, text: &str| {
            let text = record.masker.derived(text);
            record.fields.string(&text[..text.floor_char_boundary(MAX_MESSAGE * 2)]);
        };
        self.list("secrets", &effects.secrets, limit, |record, kind| _ = record.fields.string(kind));
        self.list("hidden", &effects.hidden, limit, |record, hidden| string(record, &hidden.reason));
        self.list("programs", &effects.runs, limit, |record, run| string(record, &run.program));
        self.list("files", &effects.files, limit, |record, file| {
            let touch = match file.access {
                Access::Read => Touch::Read,
                Access::Write => Touch::Write,
                Access::Delete => Touch::Delete,
                Access::Name => Touch::Name,
            };
            record.fields.raw("{").key("path");
            string(record, &file.path);
            record.fields.word("access", touch.as_str()).flag("recursive", file.recursive).raw("}");
        });
    }

    fn list<T>(&mut self, key: &str, items: &[T], limit: usize, write: impl Fn(&mut Self, &T)) {
        if items.is_empty() {
            return;
        }
        self.fields.key(key).raw("[");
        for item in items {
            if self.fields.0.len() > limit {
                self.truncated = true;
                break;
            }
            self.fields.next();
            write(self, item);
        }
        self.fields.raw("]");
    }

    fn verdicts(&mut self, decision: &Decision) {
        for verdict in decision.verdicts() {
            let policy = verdict.policy;
            let layer = if policy.layer == Layer::Platform { "platform" } else { "tenant" };
            self.fields.next().raw("{").word("policy", policy.name.as_str()).word("layer", layer);
            self.fields.word("mode", policy.mode.into()).word("module", policy.module.as_str());
            self.fields.word("settings", policy.settings.as_str()).word("verdict", verdict.verdict.into());
            if let Some(denial) = verdict.verdict.reason() {
                self.message("rule", Some(&denial.rule)).message("message", Some(&denial.message));
            }
            self.fields.flag("opening", verdict.opening).raw("}");
        }
    }

    fn finish(&mut self) {
        self.fields.flag("masked", self.masker.masked).flag("truncated", self.truncated);
    }
}
