//! Counting a connection's bytes, holding it to its tenant's bandwidth, and knowing when it must close.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use http_body::{Frame, SizeHint};
use tokio::time::{Sleep, sleep};
use tokio_util::sync::CancellationToken;

use crate::{
    budget::TakingTurns,
    http::response::{Body, BoxError},
    pipeline::{Authorized, Direction, RequestLog},
    refusal::Refusal,
    session::Workspace,
    shutdown,
};

/// While the proxy stops, an idle connection must not hold it up for the whole grace period.
const IDLE_AT_SHUTDOWN: Duration = Duration::from_secs(2);

/// Decides when one connection of a sandbox has lasted long enough.
pub struct Watchdog {
    workspace: Arc<Workspace>,
    idle_timeout: Duration,
    stopping: CancellationToken,
    was_active: AtomicBool,
}

impl Watchdog {
    pub fn new(authorized: &Authorized, idle_timeout: Duration, stopping: CancellationToken) -> Arc<Self> {
        let workspace = authorized.lease().workspace().clone();
        Arc::new(Self { workspace, idle_timeout, stopping, was_active: AtomicBool::new(false) })
    }

    /// Runs `work` until the session ends, the connection goes idle or the process ends.
    pub async fn guard<T>(&self, work: impl Future<Output = Result<T, Refusal>>) -> Result<T, Refusal> {
        tokio::select! {
            biased;
            done = work => done,
            reason = self.expired() => Err(reason),
        }
    }

    async fn expired(&self) -> Refusal {
        let idle = async {
            let timed_out = self.stopping.run_until_cancelled(self.idle_for(self.idle_timeout)).await;
            if timed_out.is_none() {
                self.idle_for(IDLE_AT_SHUTDOWN).await;
                return Refusal::gateway_stopped();
            }
            let seconds = self.idle_timeout.as_secs();
            Refusal::UpstreamTimeout(format!("The connection carried nothing for {seconds} s (egress.idleSeconds)"))
        };
        tokio::select! {
            biased;
            () = self.workspace.ended.cancelled() => Refusal::session_ended(),
            reason = idle => reason,
            () = shutdown::reached() => Refusal::gateway_stopped(),
        }
    }

    async fn idle_for(&self, time: Duration) {
        sleep(time).await;
        while self.was_active.swap(false, Relaxed) {
            sleep(time).await;
        }
    }
}

/// Counts the bytes of one tunnel or request.
#[derive(Clone)]
pub struct Meter {
    pub log: RequestLog,
    pub watchdog: Arc<Watchdog>,
}

impl Meter {
    /// Returns how long to pause, if the tenant is past its bandwidth.
    pub fn count(&self, direction: Direction, bytes: usize) -> Option<Duration> {
        self.watchdog.was_active.store(true, Relaxed);
        self.log.count_egress(direction, bytes);
        self.log.share().charge_egress(bytes)
    }

    pub async fn count_and_pause(&self, direction: Direction, bytes: usize) {
        if let Some(pause) = self.count(direction, bytes) {
            Box::pin(sleep(pause)).await;
        }
        if let Some(turn) = self.log.share().turns().wait(bytes) {
            turn.await.ok();
        }
    }
}

/// A body that is counted and paced. It keeps its request's record open until it is dropped.
pub struct MeteredBody {
    body: TakingTurns<Body>,
    meter: Meter,
    direction: Direction,
    pause: Option<Pin<Box<Sleep>>>,
    expired: Option<BoxFuture<'static, Refusal>>,
}

impl MeteredBody {
    pub fn new(body: Body, meter: Meter, direction: Direction) -> Self {
        Self { body: meter.log.share().turns().body(body), meter, direction, pause: None, expired: None }
    }

    /// For a body whose connection no watchdog guards as a whole.
    pub fn guarded(mut self) -> Self {
        let watchdog = self.meter.watchdog.clone();
        self.expired = Some(async move { watchdog.expired().await }.boxed());
        self
    }
}

impl http_body::Body for MeteredBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        if let Some(Poll::Ready(reason)) = this.expired.as_mut().map(|expired| expired.poll_unpin(cx)) {
            this.expired = None;
            this.meter.log.fail(&reason);
            return Poll::Ready(Some(Err(reason.into())));
        }
        if let Some(pause) = &mut this.pause {
            ready!(pause.poll_unpin(cx));
            this.pause = None;
        }
        let frame = ready!(Pin::new(&mut this.body).poll_frame(cx));
        match &frame {
            Some(Ok(frame)) => {
                let bytes = frame.data_ref().map_or(0, Bytes::len);
                this.pause = this.meter.count(this.direction, bytes).map(|pause| Box::pin(sleep(pause)));
            }
            Some(Err(error)) => this.meter.log.fail(&Refusal::UpstreamFailed(format!("The body broke off: {error}"))),
            None => {}
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
