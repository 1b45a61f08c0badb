use std::{
    io::{BufReader, Read, Write},
    time::Duration,
};

use super::{diagnostics::QUEUED_LINES, requests::NAMED_POLICIES, *};
use crate::{config::Traces, refusal::Refusal};

const CALLER: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

fn acme() -> TenantName {
    "acme".parse().unwrap()
}

fn metrics_only() -> Arc<Telemetry> {
    Telemetry::start(&config::Telemetry::default()).unwrap()
}

fn with_traceparent(value: &str) -> HeaderMap {
    HeaderMap::from_iter([("traceparent".parse().unwrap(), value.parse().unwrap())])
}

fn assert_has(telemetry: &Telemetry, line: &str) {
    let page = telemetry.metrics.text();
    assert!(page.lines().any(|found| found == line), "no {line} in\n{page}");
}

#[test]
fn a_failure_under_a_200_counts_as_that_failure() {
    let telemetry = metrics_only();
    telemetry.request(&Observation {
        tenant: Some(&acme()),
        action: "execute",
        refusal: Some(&Refusal::UpstreamTimeout("slow".into())),
        status: 200,
        timings: Timings { total: Duration::from_secs(2), decide: Some(Duration::ZERO), ..Timings::default() },
        request_id: "1",
        trace: &Trace::default(),
    });
    assert_has(&telemetry, r#"sandgate_requests_total{tenant="acme",action="execute",outcome="upstream_timeout"} 1"#);
    assert_has(&telemetry, r#"sandgate_request_duration_seconds_sum{tenant="acme",stage="total"} 2.0"#);
    assert_has(&telemetry, r#"sandgate_request_duration_seconds_count{tenant="acme",stage="decide"} 1"#);
    assert_has(&telemetry, r#"sandgate_request_duration_seconds_count{tenant="acme",stage="upstream"} 0"#);
}

#[test]
fn policies_past_the_limit_share_one_series() {
    let telemetry = metrics_only();
    let object = |number| telemetry.objection(&acme(), &format!("p{number}"), Objection::Monitored);
    (0..NAMED_POLICIES).for_each(object);
    assert!(!telemetry.metrics.text().contains("_other"));
    [0, NAMED_POLICIES, NAMED_POLICIES + 1].into_iter().for_each(object);
    assert_has(&telemetry, r#"sandgate_policy_objections_total{tenant="acme",policy="p0",kind="monitored"} 2"#);
    assert_has(&telemetry, r#"sandgate_policy_objections_total{tenant="acme",policy="_other",kind="monitored"} 2"#);
}

#[test]
fn gauges_and_reloads_show_their_latest_value() {
    let telemetry = metrics_only();
    telemetry.gauge("answer", "An answer.", || 42.0);
    assert_has(&telemetry, "sandgate_answer 42.0");
    assert_has(&telemetry, "sandgate_config_ok 1");
    telemetry.reloaded(false);
    assert_has(&telemetry, "sandgate_config_ok 0");
}

#[test]
fn with_traces_off_the_callers_trace_passes_through() {
    let trace = metrics_only().trace(&with_traceparent(CALLER), Default::default());
    assert_eq!(trace.id(), Some(&CALLER[3..35]));
    assert_eq!(trace.header().unwrap(), CALLER);
}

#[test]
fn a_malformed_traceparent_is_ignored() {
    for header in ["", "00-zz-zz-01", &CALLER.to_uppercase(), &format!("00-{:032}-{:016}-01", 0, 0)] {
        assert_eq!(metrics_only().trace(&with_traceparent(header), Default::default()).header(), None, "{header}");
    }
}

#[test]
fn the_callers_choice_overrides_the_sample_ratio() {
    assert!(Trace::begin(&with_traceparent(CALLER), Default::default(), Some(0.0)).sampled().is_some());
    assert!(
        Trace::begin(&with_traceparent(&CALLER.replace("-01", "-00")), Default::default(), Some(1.0))
            .sampled()
            .is_none()
    );
    assert!(Trace::begin(&HeaderMap::new(), Default::default(), Some(1.0)).sampled().is_some());
    assert!(Trace::begin(&HeaderMap::new(), Default::default(), Some(0.0)).id().is_none());
}

#[test]
fn bad_trace_settings_are_named() {
    for (endpoint, sample_ratio, named) in
        [("collector:4318", 1.0, "endpoint"), ("http://127.0.0.1", 5.0, "sampleRatio")]
    {
        let traces = Some(Traces { endpoint: endpoint.into(), sample_ratio, ca_file: None });
        let error = Telemetry::start(&config::Telemetry { traces }).err().unwrap();
        assert!(error.to_string().contains(named), "{error}");
    }
}

#[test]
fn diagnostics_are_kept_up_to_the_limit_and_never_block_past_it() {
    let (reader, writer) = std::io::pipe().unwrap();
    let (mut queue, guard) = diagnostics::start(writer);
    let mut write = |count| (0..count).for_each(|_| queue.write_all(&[b'\n'; 1024]).unwrap());
    write(QUEUED_LINES);
    assert_eq!(diagnostics::DROPPED.get(), 0);
    write(QUEUED_LINES);
    let dropped = diagnostics::DROPPED.get() as usize;
    assert!(dropped > 0);
    let read = std::thread::spawn(move || BufReader::new(reader).bytes().count());
    drop((guard, queue));
    assert_eq!(read.join().unwrap(), (2 * QUEUED_LINES - dropped) * 1024);
}
