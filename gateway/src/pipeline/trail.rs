//! What is known of a request so far. It writes its last record when dropped, so a cancelled request has one too.

use std::{
    net::IpAddr,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Instant,
};

use http::{HeaderMap, HeaderValue, StatusCode};
use sandgate_audit::{Event, RefusalEntry, WriteError};
use sandgate_model::{Context, Decision, Mode, Operation, Verdict};

use crate::{
    auth::Caller,
    gateway::Gateway,
    http::response::{
        Response, {self},
    },
    protocol::{Call, headers},
    quota::Slot,
    refusal::Refusal,
    session::{Lease, ResolvedTarget, Route, Target},
    shutdown,
    telemetry::{
        Objection, Observation, Trace, {self},
    },
    upstream::{
        Head, Labels, Outbound, Report, Witness, {self},
    },
};

pub struct Trail {
    gateway: Arc<Gateway>,
    id: HeaderValue,
    trace: Trace,
    action: telemetry::Action,
    peer: IpAddr,
    caller: Option<Caller>,
    target: Option<Target>,
    /// The session of a sandbox that an SDK claimed.
    labelled_session: Option<String>,
    /// Whether the request was allowed, once the log has taken the decision. An outcome is then owed.
    allowed: Option<bool>,
    began: Instant,
    marks: Marks,
    report: Report,
    slot: Option<Slot>,
    lease: Option<Lease>,
}

/// When each stage ended.
#[derive(Default)]
struct Marks {
    looked_up: Option<Instant>,
    decided: Option<Instant>,
    opened: Option<Instant>,
}

impl Trail {
    pub fn begin(gateway: Arc<Gateway>, action: telemetry::Action, headers: &HeaderMap, peer: IpAddr) -> Box<Self> {
        let mut id = [0; 24];
        hex::encode_to_slice(&fastrand::u128(..).to_le_bytes()[..12], &mut id).expect("two digits for each byte");
        gateway.in_flight.fetch_add(1, Relaxed);
        Box::new(Self {
            id: HeaderValue::from_bytes(&id).expect("hex is a valid header"),
            trace: gateway.telemetry.trace(headers),
            gateway,
            action,
            peer,
            caller: None,
            target: None,
            labelled_session: None,
            allowed: None,
            began: Instant::now(),
            marks: Marks::default(),
            report: Report::default(),
            slot: None,
            lease: None,
        })
    }

    pub fn log_reader<'a>(
        &'a self,
        tenant: Option<&'a str>,
        principal: &'a sandgate_model::Principal,
    ) -> sandgate_audit::LogReader<'a> {
        sandgate_audit::LogReader { request: self.id(), tenant, principal, peer: Some(self.peer) }
    }

    fn id(&self) -> &str {
        self.id.to_str().unwrap_or_default()
    }

    /// Notes who is calling, also when its tenant has no slot left.
    pub fn admit(&mut self, caller: &Caller, slot: Result<Slot, Refusal>) -> Result<(), Refusal> {
        self.caller = Some(caller.clone());
        self.slot = Some(slot?);
        Ok(())
    }

    pub(super) fn aim(&mut self, target: &Target) {
        self.target = Some(target.clone());
    }

    pub(super) fn looked_up(&mut self, place: &ResolvedTarget) {
        if let Some(Target::Sandbox(_)) = self.target {
            self.labelled_session = place.session().map(Into::into);
        }
        self.marks.looked_up = Some(Instant::now());
    }

    pub(super) async fn record(
        &mut self,
        caller: &Caller,
        context: &Context<'_>,
        place: &ResolvedTarget,
        call: Option<&Call>,
        judgement: &Decision,
    ) -> Result<(), Refusal> {
        self.marks.decided = Some(Instant::now());
        let decision = sandgate_audit::DecisionEntry {
            request: self.id(),
            trace: self.trace.id(),
            principal: &caller.principal,
            context,
            sandbox: place.sandbox().map(|name| name.as_str()),
            operation: call.map_or(&Operation::Open, |call| &call.action),
            decision: judgement,
            peer: Some(self.peer),
            protocol: Some(sandgate_audit::Protocol::Router),
            advice: false,
            approval: None,
            parent: None,
        };
        let refusal = |error: WriteError| match error {
            WriteError::Stalled => Refusal::Unavailable(error.to_string()),
            WriteError::OverShare => Refusal::OverQuota(error.to_string()),
        };
        let queued = self.gateway.log.decision(&decision).map_err(refusal)?;
        self.allowed = Some(judgement.outcome() == sandgate_model::Outcome::Allow);
        self.count_objections(caller, judgement);
        queued.written().await.map_err(refusal)
    }

    fn count_objections(&self, caller: &Caller, judgement: &Decision) {
        let count = |policy: &str, objection| self.gateway.telemetry.objection(&caller.tenant.name, policy, objection);
        if let Some(denial) = &judgement.gateway_denial {
            count(&denial.policy, Objection::Denied);
        }
        for verdict in judgement.verdicts() {
            let objection = match (verdict.verdict, verdict.policy.mode) {
                (Verdict::Allow | Verdict::Skipped, _) => continue,
                (Verdict::Failed(_), _) => Objection::Failed,
                (Verdict::Deny(_) | Verdict::Ask(_), Mode::Enforce) => Objection::Denied,
                (Verdict::Deny(_) | Verdict::Ask(_), _) => Objection::Monitored,
            };
            count(verdict.policy.name.as_str(), objection);
        }
    }

    /// Keeps the session alive for as long as the request lasts.
    pub(super) fn hold(&mut self, lease: Lease) -> &Route {
        self.marks.opened = Some(Instant::now());
        self.lease.insert(lease).route()
    }

    pub(super) fn labels(&self) -> Labels {
        Labels { request_id: Some(self.id.clone()), traceparent: self.trace.header() }
    }

    /// Sends the request. The trail then lasts as long as the exchange does.
    pub async fn forward(self: Box<Self>, outbound: Outbound, head: Head) -> Response {
        let stamp = self.stamp();
        stamp(outbound.send(head, self).await)
    }

    /// Ends a request that went no further than the gateway.
    pub fn answer(mut self: Box<Self>, answer: Result<Response, Refusal>) -> Response {
        let response = answer.unwrap_or_else(|refusal| {
            let as_result = (self.action == telemetry::Action::Execute).then(|| upstream::not_run(&refusal)).flatten();
            let (exit_code, response) = as_result.unzip();
            let response = response.unwrap_or_else(|| response::refuse(&refusal));
            (self.report.exit_code, self.report.failure) = (exit_code, Some(refusal));
            response
        });
        (self.report.status, self.report.delivered) = (Some(response.status()), true);
        self.stamp()(response)
    }

    fn stamp(&self) -> impl FnOnce(Response) -> Response + use<> {
        let decision = self.allowed.map(|allowed| HeaderValue::from_static(if allowed { "allow" } else { "deny" }));
        let claim = self.lease.as_ref().and_then(|lease| HeaderValue::from_str(&lease.route().claim_uid).ok());
        let stamps =
            [(&headers::REQUEST_ID, Some(self.id.clone())), (&headers::DECISION, decision), (&headers::SANDBOX, claim)];
        move |mut response| {
            headers::set(stamps, response.headers_mut());
            response
        }
    }

    fn write(&self, timings: telemetry::Timings, cut_off: bool) {
        let (request, report, log) = (self.id(), &self.report, &self.gateway.log);
        let route = self.lease.as_ref().map(Lease::route);
        let (session, sandbox) = match &self.target {
            Some(Target::Session(id)) => (Some(id.as_str()), route.map(|route| route.sandbox.as_str())),
            Some(Target::Sandbox(name)) => (self.labelled_session.as_deref(), Some(name.as_str())),
            None => (None, None),
        };
        match (&self.caller, self.allowed, &report.failure) {
            (Some(caller), Some(_), failure) => {
                _ = log.outcome(&sandgate_audit::OutcomeEntry {
                    request,
                    tenant: caller.tenant.name.as_str(),
                    session,
                    sandbox,
                    claim_uid: route.map(|route| &*route.claim_uid),
                    status: report.status.map(|status| status.as_u16()),
                    exit_code: report.exit_code.map(Into::into),
                    error: failure
                        .as_ref()
                        .filter(|it| !matches!(it, Refusal::Denied(_)))
                        .map(ToString::to_string)
                        .as_deref(),
                    content: report.upload.as_ref().and_then(|content| content.get().copied()),
                    timings: sandgate_audit::PhaseTimes {
                        total: timings.total,
                        decide: timings.decide.unwrap_or_default(),
                        open: timings.open.unwrap_or_default(),
                        upstream: timings.upstream.unwrap_or_default(),
                    },
                    caller_left: !report.delivered && !cut_off,
                    ..Default::default()
                })
            }
            (Some(caller), None, Some(refusal)) => log.event(Event::Refused(RefusalEntry {
                request,
                tenant: Some(caller.tenant.name.as_str()),
                principal: &caller.principal,
                peer: Some(self.peer),
                scope: Some(&caller.scope),
                session,
                sandbox,
                status: refusal.status().as_u16(),
                reason: &refusal.to_string(),
            })),
            (None, _, Some(refusal)) => {
                log.event(Event::AuthFailed { request, peer: Some(self.peer), reason: &refusal.to_string() })
            }
            (_, _, None) => {}
        }
    }
}

impl Witness for Box<Trail> {
    fn report(&mut self) -> &mut Report {
        &mut self.report
    }
}

impl Drop for Trail {
    fn drop(&mut self) {
        /// nginx's status for a caller that left before there was one.
        const LEFT: u16 = 499;
        let (now, Marks { looked_up, decided, opened }) = (Instant::now(), &self.marks);
        let between = |from: Option<Instant>, to: Option<Instant>| Some(to? - from?);
        let timings = telemetry::Timings {
            total: now - self.began,
            decide: between(*looked_up, *decided),
            open: between(*decided, *opened),
            upstream: between(*opened, Some(now)),
        };
        let cut_off = !self.report.delivered && self.caller.is_some() && shutdown::is_past();
        if cut_off {
            let stopped = || Refusal::Unavailable("The gateway stopped before the request had ended".into());
            self.report.failure.get_or_insert_with(stopped);
        }
        self.write(timings, cut_off);
        self.gateway.telemetry.request(&Observation {
            tenant: self.caller.as_ref().map(|caller| &caller.tenant.name),
            action: self.action,
            refusal: self.report.failure.as_ref(),
            status: self.report.status.or(StatusCode::from_u16(LEFT).ok()).unwrap_or_default(),
            timings,
            request_id: self.id(),
            trace: &self.trace,
        });
        self.gateway.in_flight.fetch_sub(1, Relaxed);
    }
}
