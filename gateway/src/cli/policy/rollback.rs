//! `sandgate policy rollback`.

use std::process::ExitCode;

use http::Method;
use sandgate_model::PolicyName;

use crate::cli::{progress::spinner, remote::Remote};

#[derive(clap::Args)]
pub struct Args {
    /// The policy's name
    name: PolicyName,
    /// A revision that `sandgate policy list NAME` shows; by default, the previous working revision
    #[arg(long, value_name = "REVISION")]
    to: Option<i64>,
    #[command(flatten)]
    remote: Remote,
}

pub fn run(Args { name, to, remote }: Args) -> anyhow::Result<ExitCode> {
    let query = to.map(|to| format!("?to={to}")).unwrap_or_default();
    let spinner = spinner("Waiting for the gateway to load the revision");
    let policy = super::call(&remote, Method::POST, &format!("/{name}/rollback{query}"), None)?;
    drop(spinner);
    super::report(&policy)
}
