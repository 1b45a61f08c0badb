//! Stopping: running requests get their grace, the rest are cut off, and the audit log is sealed.

use std::{io, sync::atomic::Ordering::Relaxed, time::Duration};

use futures_util::FutureExt;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::{gateway::Gateway, shutdown};

/// For the records of requests that were cut off, and the renewals of sessions that were just used.
const LAST_WRITES: Duration = Duration::from_secs(3);

pub fn signals() -> io::Result<impl AsyncFnMut()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move || {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

pub async fn drain(gateway: &Gateway, stop: &CancellationToken, serving: tokio::task::JoinHandle<()>) {
    let shutdown = gateway.settings.load().config.shutdown.clone();
    tokio::time::sleep(Duration::from_secs(shutdown.delay_seconds)).await;
    stop.cancel();
    gateway.search.close();
    let finished = async {
        serving.await.ok();
        requests_ended(gateway).await;
    };
    tokio::time::timeout(Duration::from_secs(shutdown.grace_seconds), finished).await.ok();
}

pub async fn finish(gateway: &Gateway) {
    if let left @ 1.. = gateway.in_flight.load(Relaxed) {
        tracing::warn!("cutting off {left} requests that are still running");
    }
    shutdown::cut();
    tokio::time::timeout(LAST_WRITES, requests_ended(gateway).then(|()| gateway.sessions.settle())).await.ok();
    tokio::join!(gateway.log.seal(), gateway.telemetry.shutdown());
}

async fn requests_ended(gateway: &Gateway) {
    while gateway.in_flight.load(Relaxed) > 0 {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
