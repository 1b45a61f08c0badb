//! Metrics and traces.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::FilePath;

/// Traces. Metrics are always served at `/metrics` on the admin port.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Telemetry {
    /// Sends a span for each request to an OpenTelemetry collector. A change needs a restart.
    pub traces: Option<Traces>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Traces {
    /// The collector's OTLP/HTTP base URL, such as `http://collector:4318`. Headers for it are read from `OTEL_EXPORTER_OTLP_HEADERS`.
    pub endpoint: String,
    /// The share, from 0 to 1, of requests without a `traceparent` that are traced. The others follow their caller's choice.
    #[serde(default = "all")]
    pub sample_ratio: f64,
    /// The authorities to trust for an `https` collector. By default, the system's.
    pub ca_file: Option<FilePath>,
}

fn all() -> f64 {
    1.0
}
