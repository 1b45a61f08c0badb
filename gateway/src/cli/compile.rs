//! The child process in which the gateway compiles a module, or checks settings against its schema.

use std::process::ExitCode;

use sandgate_policy::child::{self, Job};

#[derive(clap::Args)]
pub struct Args {
    job: Job,
    seconds: u64,
    bytes: usize,
    /// Give way to the gateway's requests
    #[arg(long)]
    background: bool,
}

pub fn run(Args { job, seconds, bytes, background }: Args) -> anyhow::Result<ExitCode> {
    Ok(child::main(job, seconds, bytes, background)?)
}
