//! `sandgate policy replay`.

mod tally;

use std::{
    collections::HashMap,
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::Context;
use jiff::Timestamp;
use sandgate_audit::{
    Filter, Record,
    record::{DecisionRecord, RecordKind, VerdictRecord},
    time,
};
use sandgate_model::{Decision, Layer, Mode, Operation, PolicyName};
use sandgate_policy::{Chain, Request, SessionOpening};
use tally::{Objection, Tally};

use crate::{
    cli::audit,
    config::{self, Config, Tenant},
    policies::{Policies, builtin},
};

/// With --name or --module, one tenant's policy is compared with what the policy of that name said. Without, the
/// platform's chain is compared with what it said. Exits 1 if any verdict would change.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("candidate").multiple(true))]
pub struct Args {
    #[command(flatten)]
    source: audit::Source,
    /// The tenant's policy that the candidate would be; by default, the module's own name
    #[arg(long, group = "candidate")]
    name: Option<PolicyName>,
    /// The candidate's component, or a built-in's name; by default, the built-in called NAME
    #[arg(long, value_name = "FILE", group = "candidate")]
    module: Option<PathBuf>,
    /// The candidate's settings, in YAML or JSON
    #[arg(long, value_name = "FILE", requires = "candidate")]
    settings: Option<PathBuf>,
    /// The configuration that holds the platform's chain; by default, the built-ins as they come
    #[arg(long, value_name = "FILE", env = "SANDGATE_CONFIG")]
    config: Option<PathBuf>,
    /// Only this tenant's requests
    #[arg(long)]
    tenant: Option<String>,
    /// Only requests from this time on: 2027-01-05T09:00, tuesday, 2h
    #[arg(long, value_name = "TIME", value_parser = time::instant)]
    since: Option<Timestamp>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut replay = runtime.block_on(Replay::prepare(&args))?;
    let filter =
        Filter { kind: Some(RecordKind::Decision), tenant: args.tenant, since: args.since, ..Filter::default() };
    let mut tally = Tally::default();
    let is_whole = args.source.each(&filter, |record| runtime.block_on(replay.compare(record, &mut tally)))?;
    let mut out = io::stdout().lock();
    match (args.json, &replay.candidate) {
        (true, _) => writeln!(out, "{:#}", tally.to_json())?,
        (false, Some(name)) => tally.print(&mut out, &format!("policy {name}"))?,
        (false, None) => tally.print(&mut out, "the platform's chain")?,
    }
    Ok(if is_whole && tally.is_unchanged() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

struct Replay {
    snapshot: Chain,
    /// The tenant's policy that `snapshot` is, unless it is the platform's chain.
    candidate: Option<String>,
    tenants: HashMap<String, Tenant>,
}

impl Replay {
    async fn prepare(args: &Args) -> anyhow::Result<Self> {
        let config = Config::load(args.config.as_deref())?;
        let tenants = config.tenants.iter().map(|tenant| (tenant.name.to_string(), Tenant::clone(tenant))).collect();
        let source = match (&args.module, &args.name) {
            (Some(module), _) => builtin::or_file(module, module)?,
            (None, Some(name)) => builtin::named(name.as_str())?,
            (None, None) => return Ok(Self { snapshot: Policies::offline(&config).await?, candidate: None, tenants }),
        };
        let settings = args.settings.as_deref().map(config::read_settings).transpose()?;
        let trial =
            Policies::offline_policy(&config, &"candidate".parse()?, &source, &settings.unwrap_or_default()).await?;
        let name = args.name.as_ref().map_or_else(|| trial.module_name().into(), ToString::to_string);
        Ok(Self { snapshot: Chain::of(trial), candidate: Some(name), tenants })
    }

    async fn compare(&mut self, record: &Record, tally: &mut Tally) -> anyhow::Result<()> {
        let Some(decision) = record.decision() else { return Ok(()) };
        // Policies saw text that the record no longer has.
        if record.common.masked || decision.truncated {
            *(if record.common.masked { &mut tally.masked } else { &mut tally.truncated }) += 1;
            return Ok(());
        }
        if !self.is_reached(decision, false) {
            tally.stopped += 1;
            return Ok(());
        }
        let name = self.note_tenant(record)?;
        let (subject, session) =
            (record.common.subject.as_deref().unwrap_or_default(), record.common.session.as_deref());
        let tenant = &self.tenants[name];
        let scope = record.scope();
        let opened = *decision.operation == Operation::Open || decision.verdicts.iter().any(|verdict| verdict.opening);
        let opening = SessionOpening { scope_prefix: &tenant.scope.label_prefix };
        let request = Request {
            context: tenant.context(subject, session, &scope),
            operation: &decision.operation,
            opening: (opened && self.is_reached(decision, true)).then_some(opening),
        };
        let now = self.objections(&self.snapshot.decide_offline(&request, &decision.secrets).await);
        tally.add(record, &self.recorded(decision), &now);
        Ok(())
    }

    /// Makes the record's tenant known, with its sandbox's folders as they were then.
    fn note_tenant<'a>(&mut self, record: &'a Record) -> anyhow::Result<&'a str> {
        let name = record.common.tenant.as_deref().context("a decision in the log names no tenant")?;
        if !self.tenants.contains_key(name) {
            self.tenants.insert(name.into(), Tenant::named(&name.parse()?));
        }
        if let (Some(tenant), Some(decision)) = (self.tenants.get_mut(name), record.decision()) {
            tenant.workspace = decision.workspace.to_string();
            tenant.home = decision.home.to_string();
        }
        Ok(name)
    }

    fn replaces(&self, verdict: &VerdictRecord) -> bool {
        match &self.candidate {
            Some(name) => verdict.layer == Layer::Tenant && verdict.policy == *name,
            None => verdict.layer == Layer::Platform,
        }
    }

    /// Whether the action, or else the session's opening, got past the policies before the candidate.
    fn is_reached(&self, record: &DecisionRecord, opening: bool) -> bool {
        let stage = || record.verdicts.iter().filter(|verdict| verdict.opening == opening);
        let is_stopped =
            is_unanalysed(record) || stage().any(|verdict| verdict.mode == Mode::Enforce && verdict.rule.is_some());
        self.candidate.is_none() || !is_stopped || stage().any(|verdict| self.replaces(verdict))
    }

    fn recorded(&self, record: &DecisionRecord) -> Vec<Objection> {
        if let Some(denial) = record.denial.clone().filter(|_| is_unanalysed(record)) {
            return vec![Objection { policy: denial.policy, rule: denial.rule, monitor: false }];
        }
        let replaced = record.verdicts.iter().filter(|verdict| self.replaces(verdict));
        replaced
            .filter_map(|it| Some(self.objection(&it.policy, it.rule.as_ref()?, it.mode == Mode::Monitor)))
            .collect()
    }

    fn objections(&self, decision: &Decision) -> Vec<Objection> {
        if let Some(denial) = decision.gateway_denial.clone() {
            return vec![Objection { policy: denial.policy, rule: denial.rule, monitor: false }];
        }
        let denials = decision.verdicts().filter_map(|it| Some((it.verdict.reason()?, it.policy.mode)));
        denials.map(|(denial, mode)| self.objection(&denial.policy, &denial.rule, mode == Mode::Monitor)).collect()
    }

    /// A candidate has no mode yet, so only what it says is compared.
    fn objection(&self, policy: &str, rule: &str, monitor: bool) -> Objection {
        let policy = self.candidate.as_deref().unwrap_or(policy).into();
        Objection { policy, rule: rule.into(), monitor: monitor && self.candidate.is_none() }
    }
}

/// The gateway refused the command itself, before any policy.
fn is_unanalysed(record: &DecisionRecord) -> bool {
    record.denial.is_some() && record.verdicts.is_empty()
}
