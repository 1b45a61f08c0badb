//! `sandgate policy`.

mod build;
mod new;
mod test;

use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Start a policy project in Rust or Python
    New(new::Args),
    /// Build a project into a module
    Build(build::Args),
    /// Run a policy against its cases
    Test(test::Args),
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    match args.command {
        Command::New(args) => new::run(args),
        Command::Build(args) => build::run(args),
        Command::Test(args) => test::run(args),
    }
}
