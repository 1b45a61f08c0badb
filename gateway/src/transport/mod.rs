//! Carrying out authorised operations, through the sandbox router.
//!
//! Each request is built afresh from the operation that was checked, and is sent once. The only requests without an
//! [`Authorized`] value are the gateway's own fixed ones: the readiness probe, reading a script, and `doctor`'s checks.

mod absolute_paths;
mod credential;
mod execution;
mod grpc_pool;
mod inspect;
mod legacy;
mod pool;
mod relay;
mod router;
mod sandboxd;

use std::{io, sync::Arc, time::Duration};

use http::HeaderMap;
use sandgate_model::{Operation, Stdin};

use self::router::{Destination, Router};
pub use self::{
    execution::{Event, Execution, Exit, JsonText, OutputStream, Timeouts},
    legacy::ListedFile,
    relay::{Passthrough, error_message, read_json},
    router::Unhealthy,
    sandboxd::SANDBOXD_TOKEN,
};
use crate::{
    config::{self, Runtime, Tenant},
    http::response::Response,
    pipeline::Authorized,
    refusal::Refusal,
    sandboxd::messages::TerminalSize,
};

#[derive(Clone)]
pub struct Transport {
    router: Arc<Router>,
    daemon_tokens: Arc<sandboxd::DaemonTokens>,
}

impl Transport {
    pub fn new(config: &config::Router, tenants: &[Arc<Tenant>]) -> io::Result<Self> {
        Ok(Self { router: Router::new(config)?.into(), daemon_tokens: sandboxd::load_tokens(tenants)?.into() })
    }

    pub async fn health(&self) -> Result<(), Unhealthy> {
        self.router.health().await
    }

    /// Refuses an operation that the tenant's runtime cannot carry out, before any policy is asked.
    pub fn check(tenant: &Tenant, operation: &Operation) -> Result<(), Refusal> {
        match tenant.runtime {
            Runtime::Sandboxd => sandboxd::check(tenant, operation),
            Runtime::Shell | Runtime::Argv => legacy::check(tenant, operation),
        }
    }

    /// Prepares a command, which starts when the execution is first polled. An error means that nothing was started.
    pub async fn execute(&self, authorized: Authorized, timeouts: Timeouts) -> Result<Execution, Refusal> {
        self.execute_with_size(authorized, timeouts, TerminalSize::default()).await
    }

    /// As [`Self::execute`]. A command that has a terminal gets one of this `size`.
    pub async fn execute_with_size(
        &self,
        authorized: Authorized,
        timeouts: Timeouts,
        size: TerminalSize,
    ) -> Result<Execution, Refusal> {
        let Some(command) = &authorized.command() else {
            return Err(unsupported(authorized.operation()));
        };
        let tenant = authorized.tenant();
        let timeouts = timeouts.within(Duration::from_secs(tenant.limits.command_seconds.get().into()));
        let destination = self.destination(&authorized, timeouts.wait).await?;
        if tenant.runtime == Runtime::Sandboxd {
            let mut request = sandboxd::start_request(tenant, command, size);
            let cancellation = sandboxd::Cancellation::new(self, &authorized, &mut request);
            let takes_input = matches!(command.stdin, Stdin::Open | Stdin::Terminal);
            let events = Box::pin(self.start(tenant, &request, takes_input, destination)).await?;
            return Ok(Execution::new(events, &authorized, timeouts, Some(cancellation)));
        }
        let request = legacy::command_request(&legacy::command_line(tenant, command)?, timeouts.run);
        let outbound = self.router.prepare(request, &destination).await?;
        Ok(Execution::new(legacy::events(outbound, Some(authorized.log().clone())), &authorized, timeouts, None))
    }

    /// Carries out a file operation, and gives the response of the router's protocol. A download may have `range`
    /// headers.
    pub async fn file(
        &self,
        mut authorized: Authorized,
        range: HeaderMap,
        timeout: Option<Duration>,
    ) -> Result<Response, Refusal> {
        if authorized.tenant().runtime == Runtime::Sandboxd {
            return Box::pin(self.file_on_sandboxd(authorized, range, timeout)).await;
        }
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
