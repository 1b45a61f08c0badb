//! What an exception or an entry of the allow-list lets through. Nothing passes on the strength of an unknown word.

use sandgate_policy::{Context, Glob, Match, Run};
use serde::Deserialize;

use crate::{
    command::{Command, flag_values},
    values::{List, Named, Scope},
};

/// Permits a run that meets all of its parts.
#[derive(Default, Deserialize)]
#[serde(default)]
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
}

impl Allowance {
    pub fn is_about_a_run(&self) -> bool {
        !(self.command.program.is_empty() && self.command.subcommand.is_empty()) || self.limits_words()
    }

    fn limits_words(&self) -> bool {
        !self.flags.0.is_empty() || !self.without.is_empty() || self.arguments.is_some()
    }

    /// `run` is `None` for a denial that no one program caused.
    pub fn permits(&self, context: &Context, run: Option<&Run>) -> bool {
        self.scope.holds(context, false) && run.map_or(!self.is_about_a_run(), |run| self.describes(run))
    }

    fn describes(&self, run: &Run) -> bool {
        let Some(subcommand_length) = self.command.recognises(run) else { return false };
        if self.limits_words() && run.may_hide_flags() {
            return false;
        }
        let is_given = |(name, allowed): &(String, List<Glob>)| {
            let values = flag_values(run, name);
            let mut answers = values.iter().map(|value| value.as_ref().map(|value| value.matches_any(allowed)));
            !values.is_empty() && (allowed.is_empty() || answers.all(|answer| answer == Some(Match::Yes)))
        };
        let mut operands = run.positionals().skip(subcommand_length);
        self.flags.0.iter().all(is_given)
            && self.without.iter().all(|name| flag_values(run, name).is_empty())
            && self
                .arguments
                .as_ref()
                .is_none_or(|globs| operands.all(|word| !word.may_split() && word.matches_any(globs) == Match::Yes))
    }
}
