//! The process that `sandgate dev` starts for each sandbox.

use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> anyhow::Result<ExitCode> {
    crate::local::init::run()?;
    Ok(ExitCode::SUCCESS)
}
