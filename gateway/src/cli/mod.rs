//! The command line.

mod audit;
mod check;
mod compile;
mod dev;
mod doctor;
mod key;
mod policy;
mod reference;
pub mod remote;
mod sandbox_init;
mod serve;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use tokio::runtime::Builder;

/// A policy gateway for agent sandboxes.
#[derive(Parser)]
#[command(name = "sandgate", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
#[expect(clippy::large_enum_variant, reason = "there is only ever one")]
enum Command {
    /// Run the gateway on sandboxes on this machine, with no cluster
    Dev(dev::Args),
    /// Run the gateway on a Kubernetes cluster
    Serve(serve::Args),
    /// Show the verdict on a command and its effects, without running it
    Check(check::Args),
    /// Write, test, upload and roll back policies
    Policy(policy::Args),
    /// Verify, search, report on and export audit logs
    Audit(audit::Args),
    /// Check an installation, and print the fix for each failure
    Doctor(doctor::Args),
    /// Make an API key and its hash
    Key,
    /// Print the configuration reference
    Reference(reference::Args),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    #[command(hide = true)]
    Compile(compile::Args),
    #[command(hide = true)]
    SandboxInit(sandbox_init::Args),
}

/// Exits 0 for success, 1 for a negative answer (a denial, a failed check) and 2 for an error.
pub fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Dev(args) => dev::run(args),
        Command::Serve(args) => serve::run(args),
        Command::Key => key::run(),
        Command::Check(args) => check::run(args),
        Command::Policy(args) => policy::run(args),
        Command::Audit(args) => audit::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Reference(args) => reference::run(args),
        Command::Compile(args) => compile::run(args),
        Command::SandboxInit(args) => sandbox_init::run(args),
        Command::Completions { shell } => {
            clap_complete::generate(shell, &mut Cli::command(), "sandgate", &mut std::io::stdout());
            Ok(ExitCode::SUCCESS)
        }
    };
    result.unwrap_or_else(|error| {
        // A reader that has seen enough, such as `head`, is no failure.
        if error.downcast_ref::<std::io::Error>().is_some_and(|e| e.kind() == std::io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        eprintln!("error: {error:#}");
        ExitCode::from(2)
    })
}

/// Runs a command's asynchronous part.
pub fn block_on<T>(future: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    // On one core, a scheduler that can share work between threads is pure cost.
    let one_core = std::thread::available_parallelism().is_ok_and(|cores| cores.get() == 1);
    let runtime =
        if one_core { Builder::new_current_thread() } else { Builder::new_multi_thread() }.enable_all().build()?;
    let result = runtime.block_on(future);
    runtime.shutdown_background();
    result
}
