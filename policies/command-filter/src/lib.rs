//! Denies commands by what they would run.

mod allowance;
mod command;
mod programs;
mod root;
mod rule;
mod settings;
mod values;

use allowance::Allowance;
use programs::DOWNLOADERS;
use sandgate_policy::{Access, Actions, Context, Denial, Example, Hidden, Interests, Policy, Request, Run, excerpt};
use settings::{DOWNLOAD_TO_SHELL, HIDDEN_CODE, NOT_ALLOWED, ROOT_DELETE, Settings};

struct CommandFilter(Settings);

impl Policy for CommandFilter {
    const NAME: &str = env!("CARGO_PKG_NAME");
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    const SUMMARY: &str = "Denies commands by what they would run";
    const SETTINGS_SCHEMA: &str = include_str!("../settings.schema.json");

    type Settings = Settings;

    fn new(settings: Settings) -> Result<Self, String> {
        settings.complete().map(Self)
    }

    fn interests(&self) -> Interests {
        let Settings { rules, allow, defaults, .. } = &self.0;
        let programs = rules.iter().flat_map(|rule| rule.command.program.iter());
        let every_command = allow.is_some() || programs.clone().any(|program| !program.is_literal());
        Interests {
            actions: if every_command { Actions::EXECUTE } else { Actions::empty() },
            programs: programs.map(|program| program.as_str().into()).collect(),
            accesses: defaults.then_some(Access::Delete).into_iter().collect(),
            hidden: self.0.denies_hidden_code(),
            ..Interests::default()
        }
    }

    fn examples(&self) -> Vec<Example> {
        self.0.rules.iter().flat_map(rule::Rule::examples).collect()
    }

    fn check(&self, Request { context, effects, .. }: &Request) -> Result<(), Denial> {
        for rule in self.0.rules.iter().filter(|rule| rule.applies(context)) {
            for run in &effects.runs {
                rule.check(run).or_else(|denial| self.unless_excepted(denial, context, Some(run)))?;
            }
        }
        if self.0.defaults && root::is_wiped(&effects.files, context) {
            let message = "This would delete all of / or the home folder. Name just the folders that you mean.";
            self.unless_excepted(Denial::new(ROOT_DELETE, message), context, None)?;
        }
        if self.0.denies_hidden_code() {
            effects.hidden.iter().try_for_each(|hidden| self.check_hidden(hidden, &effects.runs, context))?;
        }
        let Some(allow) = &self.0.allow else { return Ok(()) };
        for run in
            effects.runs.iter().filter(|run| !allow.iter().any(|allowance| allowance.permits(context, Some(run))))
        {
            self.unless_excepted(not_allowed(run, allow), context, Some(run))?;
        }
        Ok(())
    }
}

impl CommandFilter {
    fn unless_excepted(&self, denial: Denial, context: &Context, run: Option<&Run>) -> Result<(), Denial> {
        let mut exceptions = self.0.exceptions.iter().filter(|exception| exception.rule.contains(&denial.rule));
        if exceptions.any(|exception| exception.allowance.permits(context, run)) { Ok(()) } else { Err(denial) }
    }

    /// Hidden code passes only when an exception covers every program whose output it is.
    fn check_hidden(&self, hidden: &Hidden, runs: &[Run], context: &Context) -> Result<(), Denial> {
        let sources = hidden.sources.iter().map(|&index| &runs[index as usize]);
        let (downloads, others): (Vec<_>, Vec<_>) =
            sources.partition(|run| DOWNLOADERS.contains(&run.program.as_str()));
        for run in downloads {
            let message =
                "A download may not be run unseen. Save it to a file and read it first, or use a package manager.";
            self.unless_excepted(Denial::new(DOWNLOAD_TO_SHELL, message), context, Some(run))?;
        }
        let message = format!("This runs code that cannot be checked ({}). Write it out literally.", hidden.reason);
        let denial = || Denial::new(HIDDEN_CODE, &message);
        if hidden.sources.is_empty() {
            return self.unless_excepted(denial(), context, None);
        }
        others.into_iter().try_for_each(|run| self.unless_excepted(denial(), context, Some(run)))
    }
}

fn not_allowed(run: &Run, allow: &[Allowance]) -> Denial {
    let program = excerpt(&run.program);
    let (own, others): (Vec<_>, Vec<_>) = allow.iter().map(|one| &one.command).partition(|command| command.names(run));
    let (what, choices) = if own.is_empty() { ("", others) } else { ("This use of ", own) };
    let choices: Vec<_> = choices.iter().map(ToString::to_string).collect();
    let choices = choices.join(", ");
    let advice = format!("Use what is ({}), or ask the user.", excerpt(&choices));
    Denial::new(NOT_ALLOWED, format!("{what}{program} is not on the allow-list. {advice}"))
}

sandgate_policy::export!(CommandFilter);
