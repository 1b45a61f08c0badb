//! `sandgate policy delete`.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use http::Method;
use sandgate_model::PolicyName;
use serde::de::IgnoredAny;

use crate::cli::remote::Remote;

#[derive(clap::Args)]
pub struct Args {
    /// The policy's name; its revisions go with it
    name: PolicyName,
    #[command(flatten)]
    remote: Remote,
}

pub fn run(Args { name, remote }: Args) -> anyhow::Result<ExitCode> {
    super::call::<IgnoredAny>(&remote, Method::DELETE, &format!("/{name}"), None)?;
    writeln!(io::stdout(), "{name}: deleted")?;
    Ok(ExitCode::SUCCESS)
}
