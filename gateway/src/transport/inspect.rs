//! The gateway's own requests to a sandbox. They are fixed and change nothing, so no policy is asked.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::TryStreamExt;
use http::{Request, header};
use sandgate_effects::StoredFiles;
use sandgate_model::Command;
use tokio::time::{sleep, timeout};

use super::{
    Event, OutputStream, Transport, legacy,
    router::{Destination, short_body},
    sandboxd,
};
use crate::{
    config::{Runtime, Tenant},
    http::response::Body,
    pipeline::{Authorized, ScriptReader},
    refusal::Refusal,
    sandboxd::{messages::TerminalSize, rest},
    session::{Lease, Route},
};

/// The pause between probes of a runtime that is starting. It doubles up to the second value.
const FIRST_PROBE_PAUSE: Duration = Duration::from_millis(25);
const LAST_PROBE_PAUSE: Duration = Duration::from_millis(400);

/// For one of the gateway's own commands.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(30);

/// A larger script is not followed. A generated `configure` is usually below this size.
const MAX_SCRIPT_BYTES: usize = 1 << 20;

/// Prints one line for each file: its start in base64, or nothing if it is missing or a compiled program. A download
/// would not do, because some runtimes read an absolute path as one below their own folder.
const READ_FILES: &str = r#"limit=$1; shift; command -v base64 head tr >/dev/null || exit 127
for file; do
  if [ -f "$file" ] && [ "$(head -c 4 "$file" | base64)" != f0VMRg== ]; then head -c "$limit" "$file" | base64 | tr -d '\n'; fi
  echo
done"#;

impl Transport {
    /// Waits until a sandbox's runtime listens. Without a readiness probe, a pod is ready before its runtime is.
    pub async fn wait_for_runtime(&self, tenant: &Tenant, route: &Route) -> Result<(), Refusal> {
        let mut last_failure = Refusal::UpstreamFailed("It gave no response".into());
        let (path, port) = match tenant.runtime {
            Runtime::Sandboxd => (rest::HEALTH, tenant.sandboxd.rest_port),
            Runtime::Shell | Runtime::Argv => ("/", tenant.port),
        };
        let probing = async {
            let mut pause = FIRST_PROBE_PAUSE;
            loop {
                let request = Request::get(path).header(header::USER_AGENT, "sandgate-probe").body(Body::default());
                let mut request = request.expect("the request is fixed");
                self.add_daemon_token(tenant, &mut request);
                let outbound =
                    self.router.prepare(request, &Destination { route, port, timeout: None, log: None }).await?;
                // Any other status comes from the runtime, or is a fault that waiting would not fix.
                match outbound.send(|status| !status.is_server_error()).await {
                    Ok(response) => {
                        // Reading the body lets the connection be used again.
                        short_body(response.into_body()).await;
                        return Ok(());
                    }
                    Err(failure) => last_failure = failure,
                }
                sleep(pause).await;
                pause = LAST_PROBE_PAUSE.min(2 * pause);
            }
        };
        let seconds = tenant.ready_seconds;
        let probed = timeout(Duration::from_secs(seconds.into()), probing).await;
        probed.unwrap_or_else(|_| {
            Err(Refusal::Unavailable(format!(
                "Nothing was started; the sandbox's runtime did not answer within {seconds} s. {last_failure}"
            )))
        })
    }

    /// As [`Self::wait_for_runtime`], but each replica asks a workspace only until it has answered once.
    pub(super) async fn wait_for_workspace(&self, tenant: &Tenant, lease: &Lease) -> Result<(), Refusal> {
        let workspace = lease.workspace();
        if workspace.runtime_ready.initialized() {
            return Ok(());
        }
        let probe = workspace.runtime_ready.get_or_try_init(|| self.wait_for_runtime(tenant, lease.route()));
        let replaced = || Refusal::Unavailable("Nothing was started; the sandbox ended while it was starting".into());
        Box::pin(workspace.ended.run_until_cancelled(probe)).await.ok_or_else(replaced)?.copied()
    }

    /// Whether the runtime gives commands to a shell, whatever the tenant's `runtime` says.
    pub async fn has_shell(&self, authorized: &Authorized) -> Result<bool, Refusal> {
        let lease = authorized.lease();
        self.wait_for_workspace(authorized.tenant(), lease).await?;
        let detect = || self.detect_shell(authorized.tenant(), lease.route());
        lease.workspace().runtime_has_shell.get_or_try_init(detect).await.copied()
    }

    pub async fn detect_shell(&self, tenant: &Tenant, route: &Route) -> Result<bool, Refusal> {
        Ok(self.run_line(tenant, route, "echo a && echo b", 1024).await? == b"a\nb\n")
    }

    /// The standard output of one of the gateway's own scripts, which must exit with 0.
    pub async fn run_script(
        &self,
        tenant: &Tenant,
        route: &Route,
        script: &str,
        arguments: &[&str],
        max_output: usize,
    ) -> Result<Vec<u8>, Refusal> {
        let words = ["sh", "-c", script, "sh"].into_iter().chain(arguments.iter().copied());
        self.run_line(tenant, route, &crate::shell::join(words), max_output).await
    }

    async fn run_line(
        &self,
        tenant: &Tenant,
        route: &Route,
        line: &str,
        max_output: usize,
    ) -> Result<Vec<u8>, Refusal> {
        let destination = Destination { route, port: tenant.port, timeout: Some(COMMAND_TIMEOUT), log: None };
        let mut events = if tenant.runtime == Runtime::Sandboxd {
            let command = Command { script: line.into(), ..Command::default() };
            let request = sandboxd::start_request(tenant, &command, TerminalSize::default());
            self.start(tenant, &request, false, destination).await?
        } else {
            legacy::events(self.router.prepare(legacy::command_request(line, None), &destination).await?, None)
        };
        let mut output = [Vec::new(), Vec::new()];
        let running = async {
            loop {
                let (stream, bytes) = match events.try_next().await? {
                    Some(Event::Output(stream, bytes)) => (stream, bytes),
                    Some(Event::Captured(stream, text)) => (stream, text.decode()),
                    Some(Event::Exit(exit)) => return Ok(exit.code),
                    _ => return Err(Refusal::UpstreamFailed("The sandbox's response has no exit code".into())),
                };
                output[stream as usize].extend(bytes);
                if output[stream as usize].len() > max_output {
                    return Err(Refusal::UpstreamFailed(format!("The sandbox printed more than {max_output} bytes")));
                }
            }
        };
        match timeout(COMMAND_TIMEOUT, running).await.map_err(|_| Refusal::timeout(COMMAND_TIMEOUT))?? {
            0 => Ok(std::mem::take(&mut output[OutputStream::Stdout as usize])),
            code => {
                let stderr = String::from_utf8_lossy(&output[OutputStream::Stderr as usize]);
                let stderr = sandgate_model::text::one_line(stderr.trim(), 300);
                Err(Refusal::UpstreamFailed(format!("The sandbox answered with exit code {code} ({stderr})")))
            }
        }
    }
}

impl ScriptReader for Transport {
    async fn read_scripts(&self, tenant: &Tenant, lease: &Lease, paths: &[String]) -> Result<StoredFiles, Refusal> {
        self.wait_for_workspace(tenant, lease).await?;
        let unreadable = |cause: &dyn std::fmt::Display| {
            Refusal::Unavailable(format!(
                "Nothing was started; the command's scripts could not be read, which needs sh, head, tr and base64 in \
                 the sandbox. {cause}"
            ))
        };
        let limit = (MAX_SCRIPT_BYTES + 1).to_string();
        let arguments: Vec<_> = [&limit].into_iter().chain(paths).map(String::as_str).collect();
        let output = self.run_script(tenant, lease.route(), READ_FILES, &arguments, 2 * MAX_SCRIPT_BYTES * paths.len());
        let output = output.await.map_err(|refusal| unreadable(&refusal))?;
        let mut lines = output.split(|byte| *byte == b'\n');
        let files = paths.iter().map(|path| {
            let content = lines.next().and_then(|line| BASE64_STANDARD.decode(line).ok());
            let content = content.ok_or_else(|| unreadable(&"The sandbox's response was malformed"))?;
            Ok((path.clone(), (1..=MAX_SCRIPT_BYTES).contains(&content.len()).then(|| content.into())))
        });
        files.collect()
    }
}
