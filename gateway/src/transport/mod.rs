//! Carrying out authorised operations, through the sandbox router.
//!
//! Each request is built afresh from the operation that was checked, and is sent once. The only requests without an
//! [`Authorized`] value are the gateway's own fixed ones: the readiness probe, reading a script, and `doctor`'s checks.

mod credential;
mod execution;
mod inspect;
mod legacy;
mod pool;
mod relay;
mod router;

use std::{io, time::Duration};

use http::HeaderMap;
use sandgate_model::Operation;

use self::router::{Destination, Router};
pub use self::{
    execution::{Event, Execution, Exit, JsonText, OutputStream, Timeouts},
    relay::Passthrough,
    router::Unhealthy,
};
use crate::{
    config::{self, Tenant},
    http::response::Response,
    pipeline::Authorized,
    refusal::Refusal,
};

pub struct Transport {
    router: Router,
}

impl Transport {
    pub fn new(config: &config::Router) -> io::Result<Self> {
        Ok(Self { router: Router::new(config)? })
    }

    pub async fn health(&self) -> Result<(), Unhealthy> {
        self.router.health().await
    }

    /// Refuses an operation that the tenant's runtime cannot carry out, before any policy is asked.
    pub fn check(tenant: &Tenant, operation: &Operation) -> Result<(), Refusal> {
        legacy::check(tenant, operation)
    }

    /// Prepares a command, which starts when the execution is first polled. An error means that nothing was started.
    pub async fn execute(&self, authorized: Authorized, timeouts: Timeouts) -> Result<Execution, Refusal> {
        let Operation::Execute(command) = authorized.operation() else {
            return Err(unsupported(authorized.operation()));
        };
        let tenant = authorized.tenant();
        let timeouts = timeouts.within(Duration::from_secs(tenant.limits.command_seconds.get().into()));
        let request = legacy::command_request(&legacy::command_line(tenant, command)?, timeouts.run);
        let destination = self.destination(&authorized, timeouts.wait).await?;
        let outbound = self.router.prepare(request, &destination).await?;
        Ok(Execution::new(legacy::events(outbound, Some(authorized.log().clone())), &authorized, timeouts))
    }

    /// Carries out a file operation, and gives the response of the router's protocol. A download may have `range`
    /// headers.
    pub async fn file(
        &self,
        mut authorized: Authorized,
        range: HeaderMap,
        timeout: Option<Duration>,
    ) -> Result<Response, Refusal> {
        let (content, progress) = authorized.take_content().map(relay::with_progress).unzip();
        let request = legacy::file_request(authorized.operation(), content, range)?;
        let outbound = self.router.prepare(request, &self.destination(&authorized, timeout).await?).await?;
        relay::file(outbound, &authorized, timeout, progress).await
    }

    /// Passes on a request for a path or port that the tenant lists.
    pub async fn listed_route(
        &self,
        authorized: Authorized,
        passthrough: Passthrough,
        timeout: Option<Duration>,
    ) -> Result<Response, Refusal> {
        let Operation::Http(checked) = authorized.operation() else { return Err(unsupported(authorized.operation())) };
        let (request, upgrade) = passthrough.into_request(checked)?;
        let destination = Destination { port: checked.port, ..self.destination(&authorized, timeout).await? };
        relay::listed_route(self.router.prepare(request, &destination).await?, &authorized, timeout, upgrade).await
    }

    /// The runtime of an operation's sandbox, once it answers.
    async fn destination<'a>(
        &self,
        authorized: &'a Authorized,
        timeout: Option<Duration>,
    ) -> Result<Destination<'a>, Refusal> {
        let lease = authorized.lease();
        self.wait_for_workspace(authorized.tenant(), lease).await?;
        Ok(Destination { route: lease.route(), port: authorized.tenant().port, timeout, log: Some(authorized.log()) })
    }
}

fn unsupported(operation: &Operation) -> Refusal {
    Refusal::BadRequest(format!("This tenant's runtime has no {} operation", operation.kind()))
}
