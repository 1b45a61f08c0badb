//! `sandgate key`

use std::{io::Write, process::ExitCode};

use crate::keys;

pub fn run() -> anyhow::Result<ExitCode> {
    let key = keys::generate();
    writeln!(std::io::stdout(), "key:  {key}\nhash: {}", keys::hash(&key))?;
    eprintln!("Give the key to its holder, and put the hash under a member's `keys`. The key is stored nowhere.");
    Ok(ExitCode::SUCCESS)
}
