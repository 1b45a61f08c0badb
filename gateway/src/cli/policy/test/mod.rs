//! `sandgate policy test`: a module against its cases.

mod case;

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::{Context, ensure};
use sandgate_policy::{Chain, ModuleSource, Policy};

use self::case::{Answer, TestCase};
use super::build::MODULE;
use crate::{
    cli::text::printable,
    config::{Config, read_settings, read_yaml},
    policies::{Policies, builtin},
};

#[derive(clap::Args)]
pub struct Args {
    /// The project
    #[arg(default_value = ".")]
    folder: PathBuf,
    /// A module's file or a built-in's name, in place of the project's policy.wasm
    #[arg(long)]
    module: Option<PathBuf>,
    /// In place of the project's settings.yaml
    #[arg(long, value_name = "FILE")]
    settings: Option<PathBuf>,
    /// In place of the project's cases.yaml
    #[arg(long, value_name = "FILE")]
    cases: Option<PathBuf>,
}

pub fn run(Args { folder, module, settings, cases }: Args) -> anyhow::Result<ExitCode> {
    let source = match module {
        Some(module) => builtin::or_file(&module, &module)?,
        None => builtin::read_file(&folder.join(MODULE))
            .map(ModuleSource::new)
            .context("no module to test; run `sandgate policy build` first")?,
    };
    let settings = settings.or_else(|| Some(folder.join("settings.yaml")).filter(|file| file.exists()));
    let settings = settings.as_deref().map(read_settings).transpose()?.unwrap_or_default();
    let file = cases.unwrap_or_else(|| folder.join("cases.yaml"));
    let mut cases: Vec<TestCase> = read_yaml::<Option<_>>(&file)?.unwrap_or_default();
    ensure!(!cases.is_empty(), "{} holds no cases", file.display());

    crate::cli::block_on(async {
        let trial = Policies::offline_policy(&Config::default(), &"policy".parse()?, &source, &settings).await?;
        // A trial runs as a tenant's policy, and those may not use the prefix that this built-in exists to fill.
        if trial.module_name() == "scope-labels" {
            cases.iter_mut().for_each(|case| case.tenant.scope.label_prefix.clear());
        }
        // After this pass, each case meets an instance that has served all the others.
        let mut earlier = Vec::new();
        for case in &cases {
            earlier.push(case.ask(&Chain::of(trial.clone())).await);
        }
        let mut failed = 0;
        for (case, earlier) in cases.iter().zip(earlier) {
            match fault(&trial, case, earlier).await {
                None => writeln!(io::stdout(), "ok      {}", printable(&case.name))?,
                Some(fault) => {
                    failed += 1;
                    writeln!(io::stdout(), "FAILED  {}\n        {}", printable(&case.name), printable(&fault))?;
                }
            }
        }
        writeln!(io::stdout(), "\n{} passed, {failed} failed", cases.len() - failed)?;
        Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    })
}

async fn fault(trial: &Policy, case: &TestCase, earlier: Answer) -> Option<String> {
    let fresh = case.ask(&Chain::of(trial.with_new_instances())).await;
    if !case.is_met_by(&fresh) {
        let fault = format!("expected {}, but got {fresh}", case.expected);
        let unheard = case.is_met_by(&case.ask(&Chain::of(trial.with_new_instances().ignoring_interests())).await);
        let hint = if unheard { "; the policy would give that, but its interests leave this request out" } else { "" };
        return Some(fault + hint);
    }
    let reused = [earlier, case.ask(&Chain::of(trial.clone())).await].into_iter().find(|reused| *reused != fresh)?;
    Some(format!("a fresh instance gave {fresh}, but a reused instance gave {reused}; keep no state between calls"))
}
