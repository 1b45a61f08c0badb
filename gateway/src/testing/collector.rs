use std::time::Duration;

use http::HeaderMap;
use http_body_util::BodyExt;

use super::{SlowServer, around};
use crate::{
    config::{self, Traces},
    telemetry::{Observation, Telemetry, Timings},
};

/// Whether a span's export counts as done, when the collector answers with `bytes` after `delay`.
async fn is_exported(delay: Duration, bytes: usize) -> bool {
    let collector = SlowServer::start(delay, vec![0; bytes]).await;
    let traces = Some(Traces { endpoint: collector.url.clone(), sample_ratio: 1.0, ca_file: None });
    let telemetry = Telemetry::start(&config::Telemetry { traces }).unwrap();
    telemetry.request(&Observation {
        tenant: None,
        action: "execute",
        refusal: None,
        status: 200,
        timings: Timings::default(),
        request_id: "1",
        trace: &telemetry.trace(&HeaderMap::new(), Default::default()),
    });
    telemetry.shutdown().await;
    let page = telemetry.render().into_body().collect().await.unwrap().to_bytes();
    str::from_utf8(&page).unwrap().contains("sandgate_trace_export_failures_total 0")
}

#[tokio::test(start_paused = true)]
async fn an_export_may_take_ten_seconds() {
    for (delay, in_time) in around(10.0) {
        assert_eq!(is_exported(delay, 0).await, in_time);
    }
}

#[tokio::test(start_paused = true)]
async fn its_answer_may_hold_64_kibibytes() {
    assert!(is_exported(Duration::ZERO, 64 << 10).await);
    assert!(!is_exported(Duration::ZERO, (64 << 10) + 1).await);
}
