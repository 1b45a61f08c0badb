//! `POST /execute`.

use std::{
    io::{
        PipeReader, Read, {self},
    },
    process::{Command, Stdio},
    sync::Arc,
    time::Duration,
};

use http::StatusCode;
use http_body_util::BodyExt;
use serde::{Deserialize, Serialize};
use tokio::{io::AsyncReadExt, net::unix::pipe};
use tokio_util::sync::CancellationToken;

use super::{EndpointError, SandboxRuntime, children};
use crate::http::response::{
    Request, Response, {self},
};

/// Bytes kept of stdout and of stderr: room for a 20 MiB file in base64, while `yes` cannot fill memory.
const MAX_OUTPUT: usize = 32 << 20;
/// The most that a pipe holds, unless root has raised `fs.pipe-max-size`.
const PIPE_CAPACITY: u64 = 1 << 20;

#[derive(Deserialize)]
struct ExecuteRequest {
    command: String,
    timeout_seconds: Option<f64>,
}

#[derive(Default, Serialize)]
struct ExecuteResult {
    stdout: String,
    stderr: String,
    exit_code: i32,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    timed_out: bool,
}

pub async fn handle(runtime: Arc<SandboxRuntime>, request: Request) -> Result<Response, EndpointError> {
    let header = request.headers().get("x-sandbox-timeout").and_then(|value| value.to_str().ok()?.parse().ok());
    let body = request.into_body().collect().await.map_err(EndpointError::bad_request)?.to_bytes();
    let execute: ExecuteRequest = serde_json::from_slice(&body).map_err(EndpointError::bad_request)?;
    let limits = [header, execute.timeout_seconds].into_iter().flatten();
    let limit = limits.filter_map(|seconds| Duration::try_from_secs_f64(seconds).ok()).min().unwrap_or(Duration::MAX);

    // A task of its own, so that the time limit holds after the caller has left.
    let task = tokio::spawn(async move { run(&runtime, &execute.command, limit).await });
    let result = task.await.unwrap_or_else(|panic| Err(panic.into())).unwrap_or_else(|error| ExecuteResult {
        stderr: format!("The command could not start ({error})\n"),
        exit_code: 1,
        ..ExecuteResult::default()
    });
    Ok(response::json(StatusCode::OK, &result))
}

async fn run(runtime: &SandboxRuntime, script: &str, limit: Duration) -> io::Result<ExecuteResult> {
    let (stdout, stdout_writer) = io::pipe()?;
    let (stderr, stderr_writer) = io::pipe()?;
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script]).envs(&runtime.env).stdin(Stdio::null()).stdout(stdout_writer).stderr(stderr_writer);
    runtime.limiter.restrict(&mut command).await?;
    let started = tokio::time::Instant::now();
    let (child, exit) = runtime.children.spawn(&mut command)?;
    // The command holds the pipes' writing ends.
    drop(command);
    let ended = CancellationToken::new();
    let wait = async {
        let _ended = ended.drop_guard_ref();
        let code = tokio::time::timeout(limit, exit).await.ok().and_then(Result::ok);
        if code.is_none() {
            children::kill(children::group(&child));
        }
        code
    };
    let (code, stdout, stderr) = tokio::join!(wait, capture(stdout, &ended), capture(stderr, &ended));

    let mut notes = String::new();
    let [stdout, stderr] = [("stdout", stdout?), ("stderr", stderr?)].map(|(name, mut bytes)| {
        if bytes.len() > MAX_OUTPUT {
            bytes.truncate(MAX_OUTPUT);
            notes += &format!("\n[{name} was cut at {} MiB]\n", MAX_OUTPUT >> 20);
        }
        String::from_utf8_lossy(&bytes).into_owned()
    });
    if let Some(cause) = runtime.limiter.explain_failure(started).filter(|_| code != Some(0)) {
        notes += &format!("\n[{cause}]\n");
    }
    if code.is_none() {
        notes += &format!("\n[The command was killed at its time limit of {} s]\n", limit.as_secs_f64());
    }
    Ok(ExecuteResult { stdout, stderr: stderr + &notes, exit_code: code.unwrap_or(124), timed_out: code.is_none() })
}

/// What was written until the shell `ended`. A process in the background may hold the pipe for much longer.
async fn capture(reader: PipeReader, ended: &CancellationToken) -> io::Result<Vec<u8>> {
    let mut pipe = pipe::Receiver::from_owned_fd(reader.try_clone()?.into())?;
    let mut bytes = Vec::new();
    let read = async {
        while bytes.len() <= MAX_OUTPUT && pipe.read_buf(&mut bytes).await? > 0 {}
        tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await
    };
    if ended.run_until_cancelled(read).await.transpose()?.is_none() {
        // The pipe no longer blocks, so this takes what is in it and then fails.
        let _ = reader.take(PIPE_CAPACITY).read_to_end(&mut bytes);
        // A closed pipe would kill that process at its next line of output.
        tokio::spawn(async move { tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await });
    }
    Ok(bytes)
}
