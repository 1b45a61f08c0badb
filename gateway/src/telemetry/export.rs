//! Sending spans to a collector, over OTLP/HTTP. A full queue drops spans; no request waits for it.

use std::{
    io,
    sync::Arc,
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use opentelemetry::{
    InstrumentationScope, KeyValue,
    trace::{SpanId, SpanKind, Status},
};
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::{
    Resource,
    trace::{BatchSpanProcessor, SpanData, SpanProcessor},
};
use prometheus_client::metrics::counter::Counter;
use sandgate_model::text::with_causes;
use tokio::runtime::Handle;

use super::{HttpRoute, Observation, Timings};
use crate::{
    config::Traces,
    http::{client, response},
    refusal::Refusal,
};

/// OTLP's own default.
const TIMEOUT: Duration = Duration::from_secs(10);
/// A collector answers with a status message at most.
const ANSWER_BYTES: usize = 64 << 10;

pub(super) struct Exporter {
    queue: Arc<BatchSpanProcessor>,
    scope: InstrumentationScope,
    sample_ratio: f64,
}

impl Exporter {
    pub fn start(config: &Traces, failures: Counter) -> io::Result<Self> {
        let invalid = |cause: &str| io::Error::other(format!("telemetry.traces: {cause}"));
        if !(0.0..=1.0).contains(&config.sample_ratio) {
            return Err(invalid("sampleRatio must be from 0 to 1"));
        }
        if !["http://", "https://"].iter().any(|scheme| config.endpoint.starts_with(scheme)) {
            return Err(invalid("endpoint must be an http or https URL"));
        }
        let base = config.endpoint.trim_end_matches('/').trim_end_matches("/v1/traces");
        let client = client::client(config.ca_file.as_deref())?;
        let exporter = SpanExporter::builder()
            .with_http()
            .with_endpoint(format!("{base}/v1/traces"))
            .with_http_client(Collector { client, runtime: Handle::current(), failures })
            .build()
            .map_err(|error| invalid(&error.to_string()))?;
        let mut queue = BatchSpanProcessor::builder(exporter).build();
        let name = std::env::var("OTEL_SERVICE_NAME").unwrap_or_else(|_| "sandgate".into());
        queue.set_resource(&Resource::builder().with_service_name(name).build());
        let scope = InstrumentationScope::builder("sandgate").with_version(env!("CARGO_PKG_VERSION")).build();
        Ok(Self { queue: Arc::new(queue), scope, sample_ratio: config.sample_ratio })
    }

    pub fn sample_ratio(&self) -> f64 {
        self.sample_ratio
    }

    pub fn end_span(&self, seen: &Observation<'_>) {
        let Some(position) = seen.trace.sampled() else { return };
        let end_time = SystemTime::now();
        let failed = seen.refusal.is_some_and(|refusal| refusal.status().is_server_error());
        self.queue.on_end(SpanData {
            span_context: position.span.clone(),
            parent_span_id: position.parent.unwrap_or(SpanId::INVALID),
            parent_span_is_remote: position.parent.is_some(),
            span_kind: SpanKind::Server,
            name: seen.action.into(),
            start_time: end_time - seen.timings.total,
            end_time,
            attributes: attributes(seen, &position.route),
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: if failed { Status::error(seen.outcome()) } else { Status::Unset },
            instrumentation_scope: self.scope.clone(),
        });
    }

    pub async fn shutdown(&self) {
        let queue = self.queue.clone();
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || queue.shutdown()).await {
            tracing::warn!("the last spans were not sent: {error}");
        }
    }
}

/// Commands, paths and messages stay out: they may hold secrets, and only the audit log masks those.
fn attributes(seen: &Observation<'_>, route: &HttpRoute) -> Vec<KeyValue> {
    const KNOWN_METHODS: [&str; 9] = ["CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT", "TRACE"];
    let method = KNOWN_METHODS.into_iter().find(|known| route.method == *known).unwrap_or("_OTHER");
    let mut attributes = vec![
        KeyValue::new("http.request.method", method),
        KeyValue::new("http.route", route.pattern),
        KeyValue::new("url.path", route.pattern),
        KeyValue::new("url.scheme", route.scheme),
        KeyValue::new("http.response.status_code", i64::from(seen.status)),
        KeyValue::new("sandgate.outcome", seen.outcome()),
        KeyValue::new("sandgate.request_id", seen.request_id.to_owned()),
    ];
    attributes.extend(seen.tenant.map(|tenant| KeyValue::new("sandgate.tenant", tenant.to_string())));
    if seen.refusal.is_some_and(|refusal| refusal.status().is_server_error()) {
        attributes.push(KeyValue::new("error.type", seen.outcome()));
    }
    if let Some(Refusal::Denied(denial)) = seen.refusal {
        attributes.push(KeyValue::new("sandgate.policy", denial.policy.clone()));
    }
    for (stage, time) in Timings::STAGES.iter().zip(seen.timings.stages()) {
        attributes.extend(time.map(|time| KeyValue::new(format!("sandgate.{stage}_seconds"), time.as_secs_f64())));
    }
    attributes
}

/// The queue has a thread of its own with no runtime, so its calls run on the gateway's.
#[derive(Debug)]
struct Collector {
    client: client::Client,
    runtime: Handle,
    failures: Counter,
}

#[async_trait]
impl HttpClient for Collector {
    async fn send_bytes(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>, HttpError> {
        let client = self.client.clone();
        let call = async move {
            let (head, body) = client.request(request.map(response::full)).await?.into_parts();
            let body = Limited::new(body, ANSWER_BYTES).collect().await?.to_bytes();
            Ok::<_, HttpError>(http::Response::from_parts(head, body))
        };
        let answer = self.runtime.spawn(async { tokio::time::timeout(TIMEOUT, call).await? }).await?;
        let cause = match &answer {
            Ok(response) if response.status().is_success() => return answer,
            Ok(response) => format!("it answered {}", response.status()),
            Err(error) => with_causes(&**error),
        };
        self.failures.inc();
        tracing::warn!("cannot send spans to the collector: {cause}");
        answer
    }
}
