//! Work whose cost a module's author chooses. It runs in a child process, under limits of time and memory.

use std::{
    os::unix::process::ExitStatusExt,
    process::{Output, Stdio},
    time::Duration,
};

use sandgate_model::Layer;
use serde_json::Value;
use tokio::{io::AsyncWriteExt, process::Command};

use super::{LoadError, wasm};
use crate::config::PolicyLimits;

/// The exit status of a child that refuses its input, with the reason on its standard error.
pub const REFUSED: u8 = 1;

/// A schema's patterns and references can take any time, and an honest one takes milliseconds.
const VALIDATE_SECONDS: u64 = 5;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Job {
    /// A component in, machine code out.
    Module,
    /// A JSON array of a schema's text and settings in, nothing out.
    Settings,
}

impl Job {
    pub fn run(self, input: &[u8]) -> Result<Vec<u8>, String> {
        match self {
            Self::Module => wasm::precompile(input),
            Self::Settings => validate(input).map(|()| Vec::new()),
        }
    }

    pub(super) async fn in_child(
        self,
        input: &[u8],
        layer: Layer,
        limits: &PolicyLimits,
    ) -> Result<Vec<u8>, LoadError> {
        // A test binary has no such subcommand.
        if cfg!(test) {
            return self.run(input).map_err(LoadError::Invalid);
        }
        let (job, seconds) = match self {
            Self::Module => ("module", limits.compile_seconds),
            Self::Settings => ("settings", VALIDATE_SECONDS),
        };
        let output = async {
            // The link still leads to this program after an upgrade has replaced its file.
            let program = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
            let mut command = Command::new(program);
            command.args(["compile", job, &seconds.to_string(), &limits.compile_bytes.to_string()]);
            command.args((layer == Layer::Tenant).then_some("--background"));
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
            let mut child = command.env_clear().kill_on_drop(true).spawn()?;
            let mut stdin = child.stdin.take().expect("it is piped");
            // A child that stops reading has a reason, which its status gives.
            _ = stdin.write_all(input).await;
            drop(stdin);
            child.wait_with_output().await
        };
        let output = output.await;
        result(job, output.map_err(|error| LoadError::Unavailable(format!("cannot start the compiler: {error}")))?)
    }
}

fn result(job: &str, Output { status, stdout, stderr }: Output) -> Result<Vec<u8>, LoadError> {
    let said = String::from_utf8_lossy(&stderr);
    let ended = || format!("checking the {job} ended with {status}: {}", said.trim());
    match (status.code(), status.signal()) {
        (Some(0), _) => Ok(stdout),
        (Some(code), _) if code == i32::from(REFUSED) => Err(LoadError::Invalid(said.trim().into())),
        // These come from outside, as on a node that is short of memory, and say nothing of the module.
        (_, Some(libc::SIGKILL | libc::SIGTERM | libc::SIGINT)) => Err(LoadError::Unavailable(ended())),
        _ => Err(LoadError::Invalid(ended())),
    }
}

/// Returns the limit that this process has passed, once it has.
pub fn wait_for_excess(seconds: u64, bytes: usize) -> String {
    loop {
        if wasm::cpu_time(libc::CLOCK_PROCESS_CPUTIME_ID) > Duration::from_secs(seconds) {
            return format!("{seconds} s of CPU time");
        }
        // A limit on address space would count what the allocator merely reserves.
        if resident_bytes().is_some_and(|resident| resident > bytes) {
            return format!("{bytes} bytes of memory");
        }
        std::thread::sleep(Duration::from_millis(10));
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
            assert_eq!(result("module", output).unwrap_err().may_pass(), again);
        }
    }
}
