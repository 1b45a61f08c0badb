//! The child process in which the gateway compiles a module, or checks settings against its schema.

use std::{
    io::{
        Read, Write, {self},
    },
    process::{
        ExitCode, {self},
    },
    thread,
};

use crate::policy::child::{
    Job, {self},
};

#[derive(clap::Args)]
pub struct Args {
    job: Job,
    seconds: u64,
    bytes: usize,
    /// Give way to the gateway's requests
    #[arg(long)]
    background: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    thread::spawn(move || {
        let limit = child::wait_for_excess(args.seconds, args.bytes);
        eprintln!("preparing the module takes more than {limit}; make it smaller or simpler");
        process::exit(child::REFUSED.into());
    });
    if args.background {
        // SAFETY: the call takes no pointer.
        unsafe { libc::nice(5) };
    }
    let mut input = Vec::new();
    io::stdin().read_to_end(&mut input)?;
    match args.job.run(&input) {
        Ok(output) => {
            let mut stdout = io::stdout().lock();
            stdout.write_all(&output)?;
            stdout.flush()?;
            Ok(ExitCode::SUCCESS)
        }
        Err(reason) => {
            eprintln!("{reason}");
            Ok(ExitCode::from(child::REFUSED))
        }
    }
}
