//! Running a script and a test command in a sandbox that is claimed for the purpose.

use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use http_body_util::{BodyExt, Limited};
use jiff::Timestamp;
use sandgate_model::Operation;
use serde::Deserialize;
use serde_json::json;
use tokio::time::Instant;

use super::{
    report::{Report, quoted},
    runtime::TEST_COMMAND,
};
use crate::{
    config::Tenant,
    protocol::{Call, Payload, command::Command},
    session::{Backend, Claim, ClaimKey, ClaimState, Labels, NewClaim, Owner, Route},
    upstream::{
        Head, Router, {self},
    },
};

const POLL: Duration = Duration::from_millis(250);
const SCRIPT_SECONDS: u32 = 30;
/// Thousands of mounts.
const OUTPUT_BYTES: usize = 1 << 20;
const UNREACHABLE_FIX: &str =
    "check the router's credential, the tenant's `port`, and that the template's networkPolicy admits the router";

/// What the sandbox printed.
pub struct ProbeOutput {
    pub script: String,
    pub test_command: String,
}

/// The claim expires by itself if the doctor is interrupted.
pub async fn run(
    backend: &dyn Backend,
    router: &Router,
    tenant: &Tenant,
    script: &str,
    report: &mut Report,
) -> Option<ProbeOutput> {
    let fix = format!("kubectl -n {} get events; it says why the controller or the pod is stuck", tenant.namespace);
    let made = backend.create(tenant, &new_claim(tenant)).await;
    let claim = made.map_err(|error| report.fail(format!("cannot claim a sandbox: {error}"), &fix)).ok()?;
    let output = match ready(backend, tenant, &claim).await.context("the sandbox did not become ready") {
        Ok(route) => {
            let ran = examine(router, tenant, &route, script).await.context("cannot run a command in a sandbox");
            ran.map_err(|error| (error, UNREACHABLE_FIX))
        }
        Err(error) => Err((error, fix.as_str())),
    };
    let output = output.map_err(|(error, fix)| report.fail(format!("{error:#}"), fix));
    if let Err(error) = backend.delete(tenant, &claim, None).await {
        let fix = format!("kubectl -n {} delete sandboxclaim {}", tenant.namespace, claim.name);
        report.warn(format!("cannot end the sandbox: {error}"), fix);
    }
    output.ok().inspect(|_| report.pass("a new sandbox runs commands"))
}

fn new_claim(tenant: &Tenant) -> NewClaim {
    let name = format!("sandgate-doctor-{:08x}", fastrand::u32(..));
    let ttl_seconds = tenant.ready_seconds.saturating_add(3 * SCRIPT_SECONDS);
    NewClaim {
        owner: Owner {
            issuer: "sandgate".into(),
            subject: "doctor".into(),
            session: name.parse().expect("plain ASCII"),
        },
        name: name.into(),
        ttl_seconds,
        replica: "doctor".into(),
        scope: Default::default(),
        labels: Labels::new(),
        expires: Timestamp::now() + Duration::from_secs(ttl_seconds.into()),
    }
}

async fn ready(backend: &dyn Backend, tenant: &Tenant, claim: &Claim) -> anyhow::Result<Route> {
    let deadline = Instant::now() + Duration::from_secs(tenant.ready_seconds.into());
    loop {
        let claim = backend.get(tenant, ClaimKey::Name(&claim.name)).await?.context("its claim was deleted")?;
        match (claim.state, claim.sandbox) {
            (ClaimState::Ready { pod_ip }, Some(sandbox)) => {
                return Ok(Route {
                    sandbox,
                    namespace: tenant.namespace.clone(),
                    sandbox_uid: claim.pod.and_then(|pod| pod.sandbox_uid.clone()),
                    claim_uid: claim.uid,
                    pod_ip,
                });
            }
            (ClaimState::Pending(_), _) if Instant::now() < deadline => tokio::time::sleep(POLL).await,
            (ClaimState::Pending(reason), _) => bail!("after {} seconds, {reason}", tenant.ready_seconds),
            (ClaimState::Failed(reason), _) => bail!("{reason}"),
            (state, _) => bail!("its claim is {state:?}"),
        }
    }
}

async fn examine(router: &Router, tenant: &Tenant, route: &Route, script: &str) -> anyhow::Result<ProbeOutput> {
    Ok(ProbeOutput {
        script: execute(router, tenant, route, &format!("sh -c {}", quoted(script))).await?,
        test_command: execute(router, tenant, route, TEST_COMMAND).await?,
    })
}

/// Sends `line` to the runtime unchanged, whatever the tenant's `runtime` setting says.
async fn execute(router: &Router, tenant: &Tenant, route: &Route, line: &str) -> anyhow::Result<String> {
    #[derive(Deserialize)]
    struct Ran {
        stdout: String,
        stderr: String,
        exit_code: i32,
    }

    let command = Command { json: json!({ "command": line }).to_string().into() };
    let timeout = Some(Duration::from_secs(SCRIPT_SECONDS.into()));
    let call = Call {
        action: Operation::script(line.to_owned()),
        payload: Payload::Command(command),
        port: tenant.port,
        timeout,
    };
    let outbound = router.prepare(call, route, upstream::Labels::default()).await?;
    let answer = outbound.send(Head::Soon, upstream::Report::default()).await;
    let answer = Limited::new(answer.into_body(), OUTPUT_BYTES).collect().await.map_err(|error| anyhow!(error))?;
    let ran: Ran = serde_json::from_slice(&answer.to_bytes()).context("the runtime's answer is not a result")?;
    ensure!(ran.exit_code == 0, "exit code {}, {}", ran.exit_code, ran.stderr);
    Ok(ran.stdout)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        config,
        testing::{SlowServer, around},
    };

    /// Whether the script counts as run, when its result has `bytes` and comes after `delay`.
    async fn succeeds(delay: Duration, bytes: usize) -> bool {
        let result = |stdout: &str| json!({ "stdout": stdout, "stderr": "", "exit_code": 0 }).to_string();
        let server = SlowServer::start(delay, result(&"x".repeat(bytes - result("").len()))).await;
        let router = Router::new(&config::Router { url: server.url.clone(), ..Default::default() }).unwrap();
        let tenant = Tenant::named(&"acme".parse().unwrap());
        let (sandbox, namespace) = ("box".parse().unwrap(), tenant.namespace.clone());
        let route = Route { sandbox, namespace, claim_uid: "uid".into(), sandbox_uid: None, pod_ip: None };
        execute(&router, &tenant, &route, "true").await.is_ok()
    }

    #[tokio::test(start_paused = true)]
    async fn the_script_is_limited_in_time_and_output() {
        // The gateway waits half a second longer than the runtime is told to.
        for (delay, in_time) in around(f64::from(SCRIPT_SECONDS) + 0.5) {
            assert_eq!(succeeds(delay, 100).await, in_time);
        }
        assert!(succeeds(Duration::ZERO, OUTPUT_BYTES).await);
        assert!(!succeeds(Duration::ZERO, OUTPUT_BYTES + 1).await);
    }
}
