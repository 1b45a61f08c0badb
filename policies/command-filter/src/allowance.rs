//! What an exception or an entry of the allow-list lets through. Nothing passes on the strength of an unknown word.

use common::{Command, List, Named, Scope, flag_values};
use sandgate_policy::{Context, Glob, Match, Run, Word};
use serde::Deserialize;

/// Permits a run that meets all of its parts.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Allowance {
    #[serde(flatten)]
    pub command: Command,
    /// Flags that must be given, each time with one of their values.
    flags: Named,
    /// Flags that must not be given.
    without: List<String>,
    /// Every operand must match one. An empty list permits no operands.
    arguments: Option<List<Glob>>,
    scope: Scope,

    // Only the built-in rule sets have the keys below.
    /// Programs that it does not cover.
    other_than: List<String>,
    /// The name of a variable that the command must set for the program.
    variable: Option<Glob>,
}

impl Allowance {
    pub fn is_about_a_run(&self) -> bool {
        let Command { program, subcommand } = &self.command;
        !(program.is_empty() && subcommand.is_empty() && self.flags.0.is_empty())
            || self.limits_words()
            || self.variable.is_some()
    }

    /// Whether one more option or operand could make a permitted run a forbidden one.
    fn limits_words(&self) -> bool {
        let limits_values = self.flags.0.iter().any(|(_, allowed)| !allowed.is_empty());
        limits_values || !self.without.is_empty() || self.arguments.is_some()
    }

    /// `run` is `None` for a denial that no one program caused.
    pub fn permits(&self, context: &Context, run: Option<&Run>) -> bool {
        self.scope.holds(context, false) && run.map_or(!self.is_about_a_run(), |run| self.describes(run))
    }

    /// Whether `run` could be permitted, once its unknown words are known.
    pub fn may_permit(&self, context: &Context, run: &Run) -> bool {
        self.scope.holds(context, false)
            && self.command.suspects(run).0 != Match::No
            && run.arguments.iter().any(|word| word.literal().is_none())
    }

    fn describes(&self, run: &Run) -> bool {
        let Some(subcommand_length) = self.command.recognises(run) else { return false };
        if self.other_than.contains(&run.program) || (self.limits_words() && run.may_hide_flags()) {
            return false;
        }
        let is_given = |(name, allowed): &(String, List<Glob>)| {
            let values = flag_values(run, name);
            let is_allowed = |value: &Option<Word>| value.as_ref().is_some_and(|value| is_one_of(value, allowed));
            !values.is_empty() && (allowed.is_empty() || values.iter().all(is_allowed))
        };
        let skipped = if self.command.subcommand.is_empty() { run.subcommand.len() } else { subcommand_length };
        let mut operands = run.positionals().skip(skipped);
        let is_set = |name: &Glob| run.variables.iter().any(|variable| name.matches(&variable.name));
        self.flags.0.iter().all(is_given)
            && self.variable.as_ref().is_none_or(is_set)
            && self.without.iter().all(|name| flag_values(run, name).is_empty())
            && self.arguments.as_ref().is_none_or(|globs| operands.all(|word| is_one_of(word, globs)))
    }
}

fn is_one_of(word: &Word, globs: &[Glob]) -> bool {
    !word.may_split() && word.matches_any(globs) == Match::Yes
}
