//! `sandgate check`: the verdict on a command, offline.

mod report;

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::{Context, anyhow, bail};
use sandgate_model::{Access, Decision, Operation, Scope, ScopeSource, ScopeValues, TenantName};
use sandgate_policy::{Chain, Request};
use serde::Deserialize;

use crate::{
    config::{Config, Tenant},
    policies::{Policies, decision_json},
};

#[derive(clap::Args)]
pub struct Args {
    /// The command, in quotes: 'git status'. It is not run
    #[arg(required_unless_present = "jsonl", conflicts_with = "jsonl")]
    command: Option<String>,
    #[arg(hide = true, allow_hyphen_values = true)]
    unquoted: Vec<String>,
    /// The configuration whose policies to ask. By default, the built-ins as they come
    #[arg(long, value_name = "FILE", env = "SANDGATE_CONFIG")]
    config: Option<PathBuf>,
    /// The tenant whose workspace and home to use. By default, the first
    #[arg(long, value_name = "NAME")]
    tenant: Option<TenantName>,
    /// A key of the caller's scope; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    scope: Vec<(String, String)>,
    /// The caller
    #[arg(long, default_value = "agent")]
    subject: String,
    /// The caller's session
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// Read {"command"} lines from stdin, write a verdict for each, and exit 0
    #[arg(long)]
    jsonl: bool,
    /// With --jsonl, add the command's effects to each line
    #[arg(long, conflicts_with = "command")]
    effects: bool,
}

/// Other keys pass, so that a labelled data set can be fed as it is.
#[derive(Deserialize)]
struct Line {
    command: String,
    #[serde(default)]
    scope: ScopeValues,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    // Joining the words would judge another command, since the user's shell has taken its quotes, pipes and variables.
    if let (Some(command), [unexpected, ..]) = (&args.command, &args.unquoted[..]) {
        let whole = format!("{command} {}", args.unquoted.join(" "));
        let whole = shlex::try_quote(&whole)?;
        bail!("unexpected argument '{unexpected}'; put the whole command in quotes: sandgate check {whole}");
    }
    let config = Config::load(args.config.as_deref())?;
    let tenant = tenant(&config, args.tenant.as_ref())?;
    let scope = Scope::from_values(args.scope, ScopeSource::Credential);
    let asker = tenant.context(&args.subject, args.session.as_deref(), &scope);
    super::block_on(async {
        let policies = Policies::offline(&config).await?;
        let Some(command) = &args.command else { return check_lines(&policies, asker, args.effects).await };
        let judgement = decide(&policies, asker, command).await;
        report::write(io::stdout().lock(), &judgement)?;
        Ok(if judgement.denial().is_some() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    })
}

async fn decide(policies: &Chain, context: sandgate_model::Context<'_>, command: &str) -> Decision {
    let operation = Operation::script(sandgate_effects::unwrap_shell(command).unwrap_or(command.into()));
    policies.decide_offline(&Request { context, operation: &operation, opening: None }, &[]).await
}

async fn check_lines(
    policies: &Chain,
    asker: sandgate_model::Context<'_>,
    with_effects: bool,
) -> anyhow::Result<ExitCode> {
    for (index, text) in io::stdin().lines().enumerate() {
        let place = || format!("line {} of the input is not like {{\"command\": \"ls\"}}", index + 1);
        let text = text.with_context(place)?;
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.is_empty() {
            continue;
        }
        let line: Line = serde_json::from_str(text)
            .map_err(|error| anyhow!(error.to_string().replace(" at line 1 column", " at column")))
            .with_context(place)?;
        let scope = Scope::from_values(asker.scope.values().into_iter().chain(line.scope), ScopeSource::Credential);
        let judgement = decide(policies, sandgate_model::Context { scope: &scope, ..asker }, &line.command).await;
        writeln!(io::stdout(), "{}", decision_json(&judgement, with_effects))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn tenant(config: &Config, name: Option<&TenantName>) -> anyhow::Result<Tenant> {
    Ok(match (config.tenants.first(), name) {
        (Some(_), Some(name)) => Tenant::clone(super::tenant_named(config, name)?),
        (Some(first), None) => Tenant::clone(first),
        (None, Some(name)) => Tenant::named(name),
        (None, None) => Tenant::named(&"default".parse()?),
    })
}

fn access_name(access: Access) -> &'static str {
    match access {
        Access::Read => "read",
        Access::Write => "write",
        Access::Delete => "delete",
        Access::Name => "name",
    }
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("expected KEY=VALUE")?;
    Ok((key.into(), value.into()))
}
