//! Running a gateway: its ports, reloads and shutdown.

mod admin;
mod listener;
mod reload;
mod routes;
mod socket;
mod streams;
pub mod tls;

use std::{
    io,
    net::SocketAddr,
    path::Path,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::FutureExt;
use nix::sys::{
    resource::{Resource, getrlimit, setrlimit},
    statvfs::statvfs,
};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

pub use self::reload::Source;
use self::{admin::Admin, listener::Listener};
use crate::{audit::Event, config::Config, cutoff, gateway::Gateway, upstream::Unhealthy};

/// For the records of requests that were cut off, and the renewals of sessions that were just used.
const LAST_WRITES: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
    #[error("cannot handle signals: {0}")]
    Signals(io::Error),
    #[error(transparent)]
    Router(Unhealthy),
}

/// The bound ports. Binding comes first, so that a second gateway on the same address touches nothing else.
pub struct Server {
    main: Listener,
    admin: Option<Listener>,
}

impl Server {
    pub fn bind(config: &Config, admin: Option<SocketAddr>) -> Result<Self, Error> {
        // The usual soft limit of 1,024 descriptors is far below `limits.connections`.
        getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard)).ok();
        let bind = |address| Listener::bind(address, &config.limits).map_err(|error| Error::Listen(address, error));
        Ok(Self { main: bind(config.listen)?, admin: admin.map(bind).transpose()? })
    }

    pub fn url(&self, config: &Config) -> String {
        format!("{}://{}", if config.tls.is_some() { "https" } else { "http" }, self.main.address)
    }

    pub fn admin_address(&self) -> Option<SocketAddr> {
        self.admin.as_ref().map(|admin| admin.address)
    }

    /// Serves until SIGTERM or SIGINT, lets running requests finish, and seals the audit log.
    pub async fn run(self, gateway: Arc<Gateway>, source: Source) -> Result<(), Error> {
        let mut stop_signal = stop_signals().map_err(Error::Signals)?;
        gateway.log.event(Event::Config { digest: source.digest.as_deref(), error: None });
        self.add_gauges(&gateway);
        if let Some(address) = self.admin_address() {
            tracing::info!("admin on http://{address}");
        }
        tracing::info!("listening on {}", self.url(&gateway.settings.load().config));

        let stop = CancellationToken::new();
        let spawn = |task| AbortOnDropHandle::new(tokio::spawn(task));
        let main = tokio::spawn(self.main.serve(gateway.clone(), stop.clone()));
        let _admin =
            self.admin.map(|admin| spawn(admin.serve(Arc::new(Admin(gateway.clone())), CancellationToken::new())));
        let result = tokio::select! {
            () = stop_signal() => Ok(()),
            error = router_loop(&gateway) => Err(Error::Router(error)),
            () = reload::follow(gateway.clone(), source) => Ok(()),
        };

        gateway.stopping.store(true, Relaxed);
        if result.is_ok() {
            tracing::info!("shutting down when running requests have finished; a second signal stops at once");
            tokio::select! {
                () = drain(&gateway, &stop, main) => {}
                () = stop_signal() => {}
            }
        }
        if let left @ 1.. = gateway.in_flight.load(Relaxed) {
            tracing::warn!("cutting off {left} requests that are still running");
        }
        stop.cancel();
        cutoff::cut();
        tokio::time::timeout(LAST_WRITES, requests_ended(&gateway).then(|()| gateway.sessions.settle())).await.ok();
        tokio::join!(gateway.log.seal(), gateway.telemetry.shutdown());
        result
    }

    fn add_gauges(&self, gateway: &Arc<Gateway>) {
        let add = |name, help, read: fn(&Gateway) -> usize| {
            let weak = Arc::downgrade(gateway);
            gateway.telemetry.gauge(name, help, move || weak.upgrade().map_or(0, |gateway| read(&gateway)) as f64);
        };
        add("ready", "Whether the replica takes traffic", |gateway| gateway.unready().is_none().into());
        add("audit_stalled", "Whether the audit log cannot be written", |gateway| gateway.log.is_stalled().into());
        add("requests_in_flight", "Requests that have not ended", |gateway| gateway.in_flight.load(Relaxed));
        add("sessions", "Live sessions over all tenants", |gateway| gateway.sessions.live());
        add("tasks", "Tasks of the async runtime", |_| tokio::runtime::Handle::current().metrics().num_alive_tasks());
        if let Some(folder) = gateway.log.file().and_then(Path::parent).map(Path::to_owned) {
            let used = move || {
                statvfs(&folder).map_or(f64::NAN, |disk| 1.0 - disk.blocks_available() as f64 / disk.blocks() as f64)
            };
            gateway.telemetry.gauge("audit_disk_used_ratio", "How full the audit file's disk is, from 0 to 1", used);
        }
        let connections = self.main.connections.clone();
        gateway.telemetry.gauge("connections", "Open connections on the main port", move || connections.len() as f64);
    }
}

fn stop_signals() -> io::Result<impl AsyncFnMut()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move || {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Returns only if the router's URL leads to a gateway. A router that is down may yet come up.
async fn router_loop(gateway: &Gateway) -> Unhealthy {
    match gateway.settings.load_full().router.health().await {
        Err(Unhealthy::Loop) => return Unhealthy::Loop,
        Err(unreachable) => tracing::warn!("{unreachable}"),
        Ok(()) => {}
    }
    std::future::pending().await
}

async fn drain(gateway: &Gateway, stop: &CancellationToken, serving: tokio::task::JoinHandle<()>) {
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

async fn requests_ended(gateway: &Gateway) {
    while gateway.in_flight.load(Relaxed) > 0 {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
