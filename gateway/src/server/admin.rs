//! The admin port: probes, metrics and other replicas.

use std::sync::Arc;

use tokio_rustls::TlsAcceptor;

use super::{
    listener::{Peer, Site},
    routes::healthy,
};
use crate::{
    answer::{self, Request, Response},
    gateway::Gateway,
    refusal::Refusal,
};

pub struct Admin(pub Arc<Gateway>);

impl Site for Admin {
    fn tls(&self) -> Option<TlsAcceptor> {
        None
    }

    async fn answer(self: Arc<Self>, request: Request, _: &Peer) -> Response {
        let answer = match request.uri().path() {
            "/healthz" => Ok(healthy()),
            "/readyz" => {
                self.0.unready().map_or_else(|| Ok(healthy()), |reason| Err(Refusal::Unavailable(reason.into())))
            }
            "/metrics" => Ok(self.0.telemetry.render()),
            path if path.starts_with("/peer/") => self.0.search.handle_peer(request).await,
            _ => Err(Refusal::NotFound("The admin port serves /healthz, /readyz and /metrics".into())),
        };
        answer.unwrap_or_else(|refusal| answer::refuse(&refusal))
    }
}
