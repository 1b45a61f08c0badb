//! Work whose cost a module's author chooses. It runs in a child process, under limits of time and memory.

use std::{
    io::{self, Read, Write},
    os::unix::process::ExitStatusExt,
    process::{self, ExitCode, Output, Stdio},
    thread,
    time::Duration,
};

use nix::time::ClockId;
use sandgate_model::Layer;
use serde_json::Value;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, Command},
};

use crate::{CompileBudget, ModuleLimits, PolicyError, PolicyOwner, cpu, wasm};

/// The exit status of a child that refuses its input, with the reason on its standard error.
const REFUSED: u8 = 1;

/// A schema's patterns and references can take any time, and an ordinary schema takes milliseconds.
const VALIDATE_SECONDS: u64 = 5;

/// Each thread of the compiler needs its own memory. With one thread for each core, a module that compiles on a small
/// node could pass the memory limit on a large node.
const COMPILER_THREADS: &str = "2";

#[derive(Clone, Copy, Debug, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Job {
    /// Takes a component, and returns machine code.
    Module,
    /// Takes a JSON array of a schema's text and settings, and returns nothing.
    Settings,
}

impl Job {
    pub(crate) fn run(self, input: &[u8]) -> Result<Vec<u8>, String> {
        match self {
            Self::Module => wasm::precompile(input),
            Self::Settings => validate(input).map(|()| Vec::new()),
        }
    }
}

/// Where modules are compiled and settings are checked.
#[derive(Clone, Copy, Debug)]
pub enum Isolation {
    /// In a copy of this program, which must pass `compile JOB SECONDS BYTES [--background]` on to [`main`].
    ChildProcess,
    /// On a thread with no limits. This is only for modules that the caller trusts.
    InProcess,
}

impl Isolation {
    pub(crate) async fn run(
        self,
        job: Job,
        input: &[u8],
        owner: &PolicyOwner,
        limits: &ModuleLimits,
    ) -> Result<Vec<u8>, PolicyError> {
        match self {
            Self::ChildProcess => {
                let output = run_child(job, input, owner, limits).await;
                let unavailable = |error| PolicyError::Unavailable(format!("cannot start the compiler: {error}"));
                result(job, output.map_err(unavailable)?)
            }
            Self::InProcess => {
                let input = input.to_vec();
                owner.offload(move || job.run(&input)).await?.map_err(PolicyError::Invalid)
            }
        }
    }
}

async fn run_child(job: Job, input: &[u8], owner: &PolicyOwner, limits: &ModuleLimits) -> io::Result<Output> {
    let seconds = match job {
        Job::Module => limits.compile_seconds,
        Job::Settings => VALIDATE_SECONDS,
    };
    // The link still leads to this program after an upgrade has replaced its file.
    let program = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let mut command = Command::new(program);
    command.args(["compile", &job.to_string(), &seconds.to_string(), &limits.compile_bytes.to_string()]);
    command.args((owner.layer == Layer::Tenant).then_some("--background"));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.env_clear().env("RAYON_NUM_THREADS", COMPILER_THREADS).kill_on_drop(true).spawn()?;
    let (stdout, stderr) = MeteredChild { child: &mut child, budget: &owner.compile_budget }.exchange(input).await?;
    Ok(Output { status: child.wait().await?, stdout, stderr })
}

/// Charges a child's CPU time when it is dropped: after the child has finished, or just before the child is killed.
struct MeteredChild<'a> {
    child: &'a mut Child,
    budget: &'a CompileBudget,
}

impl MeteredChild<'_> {
    /// Sends the input, and returns the standard output and error.
    async fn exchange(self, input: &[u8]) -> io::Result<(Vec<u8>, Vec<u8>)> {
        let mut stdin = self.child.stdin.take().expect("the stream is piped");
        // If the child stops reading, its exit status gives the reason.
        _ = stdin.write_all(input).await;
        drop(stdin);
        let mut stdout = Vec::new();
        let mut stderr = Vec::new();
        tokio::try_join!(
            self.child.stdout.as_mut().expect("the stream is piped").read_to_end(&mut stdout),
            self.child.stderr.as_mut().expect("the stream is piped").read_to_end(&mut stderr),
        )?;
        Ok((stdout, stderr))
    }
}

impl Drop for MeteredChild<'_> {
    fn drop(&mut self) {
        self.budget.charge(self.child.id().and_then(process_time).unwrap_or_default());
    }
}

#[cfg(target_os = "linux")]
fn process_time(pid: u32) -> Option<Duration> {
    let clock = ClockId::pid_cpu_clock_id(nix::unistd::Pid::from_raw(pid.try_into().ok()?)).ok()?;
    clock.now().ok().map(Duration::from)
}

/// Other systems run only `sandgate dev` and the offline commands.
#[cfg(not(target_os = "linux"))]
fn process_time(_: u32) -> Option<Duration> {
    None
}

fn result(job: Job, Output { status, stdout, stderr }: Output) -> Result<Vec<u8>, PolicyError> {
    let message = String::from_utf8_lossy(&stderr);
    let ended = || format!("checking the {job} ended with {status}: {}", message.trim());
    match (status.code(), status.signal()) {
        (Some(0), _) => Ok(stdout),
        (Some(code), _) if code == i32::from(REFUSED) => Err(PolicyError::Invalid(message.trim().into())),
        // These signals come from outside, as on a node that is short of memory, so the module may be fine.
        (_, Some(libc::SIGKILL | libc::SIGTERM | libc::SIGINT)) => Err(PolicyError::Unavailable(ended())),
        _ => Err(PolicyError::Invalid(ended())),
    }
}

/// The child process. It runs `job` on its standard input, and exits when it passes a limit.
pub fn main(job: Job, seconds: u64, bytes: usize, background: bool) -> io::Result<ExitCode> {
    thread::spawn(move || {
        let limit = wait_for_excess(seconds, bytes);
        eprintln!("preparing the module takes more than {limit}; make it smaller or simpler");
        process::exit(REFUSED.into());
    });
    if background {
        cpu::lower_priority();
    }
    let mut input = Vec::new();
    io::stdin().read_to_end(&mut input)?;
    match job.run(&input) {
        Ok(output) => {
            let mut stdout = io::stdout().lock();
            stdout.write_all(&output)?;
            stdout.flush()?;
            Ok(ExitCode::SUCCESS)
        }
        Err(reason) => {
            eprintln!("{reason}");
            Ok(ExitCode::from(REFUSED))
        }
    }
}

/// Waits until this process passes a limit, and returns that limit.
fn wait_for_excess(seconds: u64, bytes: usize) -> String {
    loop {
        if ClockId::CLOCK_PROCESS_CPUTIME_ID.now().is_ok_and(|used| Duration::from(used).as_secs() >= seconds) {
            return format!("{seconds} s of CPU time");
        }
        // A limit on address space would count what the allocator merely reserves.
        if resident_bytes().is_some_and(|resident| resident > bytes) {
            return format!("{bytes} bytes of memory");
        }
        thread::sleep(Duration::from_millis(10));
    }
}

fn resident_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB"))?;
    Some(kibibytes.trim().parse::<usize>().ok()? << 10)
}

fn validate(input: &[u8]) -> Result<(), String> {
    let unusable = |error: &dyn std::fmt::Display| format!("the module's settings schema is not valid: {error}");
    let (schema, settings): (String, Value) = serde_json::from_slice(input).map_err(|error| error.to_string())?;
    let schema: Value = serde_json::from_str(&schema).map_err(|error| unusable(&error))?;
    let validator = jsonschema::validator_for(&schema).map_err(|error| unusable(&error))?;
    let describe = |error: jsonschema::ValidationError| format!("settings{}: {error}", error.instance_path());
    let mistakes: Vec<_> = validator.iter_errors(&settings).take(10).map(describe).collect();
    if mistakes.is_empty() {
        return Ok(());
    }
    let known = schema["properties"].as_object().into_iter().flat_map(|known| known.keys().map(String::as_str));
    Err(format!(
        "the settings do not fit the module's schema: {} (its settings are [{}])",
        mistakes.join("; "),
        known.collect::<Vec<_>>().join(", ")
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_compiler_that_was_killed_is_tried_again_and_one_that_crashed_is_not() {
        for (signal, again) in [(libc::SIGKILL, true), (libc::SIGABRT, false)] {
            let output = Output { status: ExitStatusExt::from_raw(signal), stdout: Vec::new(), stderr: Vec::new() };
            assert_eq!(result(Job::Module, output).unwrap_err().is_temporary(), again);
        }
    }
}
