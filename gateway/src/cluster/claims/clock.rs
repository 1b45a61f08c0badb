//! The cluster's time, read from the `Date` header of the API server's responses.
//!
//! Every replica and the controller must agree on when a claim expires, even if one node's clock is hours off.

use std::{sync::Arc, time::Instant};

use arc_swap::ArcSwapOption;
use http::{Request, header::DATE};
use jiff::{SignedDuration, Timestamp, fmt::rfc2822::DateTimeParser};
use kube::client::Body;

/// `Date` has whole seconds, so a local clock that is this close to it is the more precise of the two.
const TOLERANCE: SignedDuration = SignedDuration::from_secs(2);

#[derive(Default)]
pub(super) struct ClusterClock(ArcSwapOption<ClockReading>);

/// The time is carried forward on the monotonic clock, so a jump of the local clock between readings has no effect.
struct ClockReading {
    time: Timestamp,
    taken: Instant,
    /// Whether the local clock was right.
    agrees: bool,
}

impl ClusterClock {
    pub fn now(&self) -> Timestamp {
        let local = Timestamp::now();
        let reading = self.0.load();
        let cluster = reading.as_ref().and_then(|reading| reading.time.checked_add(reading.taken.elapsed()).ok());
        cluster.filter(|cluster| cluster.duration_since(local).abs() > TOLERANCE).unwrap_or(local)
    }

    /// A client that sends requests through `inner` and sets this clock from each response.
    pub fn observing(self: Arc<Self>, inner: kube::Client) -> kube::Client {
        let namespace = inner.default_namespace().to_owned();
        let send = move |request: Request<Body>| {
            let clock = self.clone();
            let inner = inner.clone();
            async move {
                let sent = Timestamp::now();
                let response = inner.send(request).await?;
                let date = response.headers().get(DATE);
                if let Some(date) = date.and_then(|date| DateTimeParser::new().parse_timestamp(date.as_bytes()).ok()) {
                    clock.set(date, sent);
                }
                Ok::<_, kube::Error>(response)
            }
        };
        kube::Client::new(tower::service_fn(send), namespace)
    }

    /// The server wrote `date` at some moment between `sent` and now, which are both on the local clock.
    fn set(&self, date: Timestamp, sent: Timestamp) {
        let local = Timestamp::now();
        let agrees = sent.duration_since(date) <= TOLERANCE && date.duration_since(local) <= TOLERANCE;
        if !agrees && self.0.load().as_ref().is_none_or(|previous| previous.agrees) {
            let seconds = local.duration_since(date).as_secs();
            tracing::warn!(
                "this machine's clock is off by {seconds:+} seconds, so sessions use the API server's clock"
            );
        }
        let time = if agrees { local } else { date };
        self.0.store(Some(Arc::new(ClockReading { time, taken: Instant::now(), agrees })));
    }
}
