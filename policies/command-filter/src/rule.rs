//! A rule that denies runs.

use std::collections::BTreeMap;

use sandgate_policy::{Context, Denial, Example, Glob, Match, Pair, Run, Word, excerpt};
use serde::Deserialize;

use crate::{
    command::{Command, flag_values},
    values::{List, Named, Scope},
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rule {
    pub name: String,
    message: Option<String>,
    #[serde(flatten)]
    pub command: Command,
    #[serde(flatten)]
    triggers: Triggers,
    and: List<Triggers>,
    ignore_case: bool,
    when: Scope,
    unless: Scope,
    examples: Examples,
}

/// Met when any one of its parts is, or when it has none.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Triggers {
    /// With their allowed values.
    flags: Named,
    /// With their denied values.
    flag_values: Named,
    arguments: List<Glob>,
    /// With their allowed values.
    variables: Named,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Examples {
    deny: Vec<Sample>,
    allow: Vec<Sample>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Sample {
    Command(String),
    Scoped {
        command: String,
        #[serde(default)]
        scope: BTreeMap<String, String>,
    },
}

impl Rule {
    pub fn prepare(&mut self) -> Result<(), String> {
        self.command.prepare().map_err(|problem| format!("in the rule `{}`, {problem}", self.name))?;
        let groups = [&self.triggers].into_iter().chain(self.and.iter());
        let is_option = |glob: &&Glob| glob.as_str().len() > 1 && glob.as_str().starts_with('-');
        if let Some(option) = groups.flat_map(|triggers| triggers.arguments.iter()).find(is_option) {
            return Err(format!(
                "in the rule `{}`, the argument `{option}` is an option; put it under `flags`",
                self.name
            ));
        }
        if self.ignore_case {
            self.command.subcommand.iter_mut().flat_map(|phrase| &mut phrase.0).for_each(Glob::ignore_case);
            for triggers in [&mut self.triggers].into_iter().chain(self.and.iter_mut()) {
                let named = [&mut triggers.flags, &mut triggers.flag_values, &mut triggers.variables];
                let values = named.into_iter().flat_map(|named| &mut named.0).flat_map(|(_, globs)| globs.iter_mut());
                values.chain(triggers.arguments.iter_mut()).for_each(Glob::ignore_case);
            }
        }
        Ok(())
    }

    /// A key that the caller's scope lacks earns no exemption.
    pub fn applies(&self, context: &Context) -> bool {
        self.when.holds(context, true) && (self.unless.is_empty() || !self.unless.holds(context, false))
    }

    pub fn check(&self, run: &Run) -> Result<(), Denial> {
        let found = match self.command.suspects(run) {
            (Match::Yes, length) => {
                let all = [&self.triggers].into_iter().chain(self.and.iter());
                all.map(|triggers| triggers.met(run, length)).fold(Match::Yes, Match::min)
            }
            // With the subcommand unknown, the host could not tell what the options mean.
            (uncertain, _) => uncertain,
        };
        let program = excerpt(&run.program);
        let message = match (found, &self.message) {
            (Match::No, _) => return Ok(()),
            (Match::Maybe, _) => format!(
                "An argument of {program} is not known until it runs, and could break this rule. Write its value out literally."
            ),
            (Match::Yes, Some(message)) => message.clone(),
            (Match::Yes, None) => {
                format!("This use of {program} is not allowed here. Find another way, or ask the user.")
            }
        };
        Err(Denial::new(&self.name, message))
    }

    pub fn examples(&self) -> impl Iterator<Item = Example> {
        let Examples { deny, allow } = &self.examples;
        let samples = deny.iter().map(|sample| (sample, true)).chain(allow.iter().map(|sample| (sample, false)));
        samples.map(|(sample, denied)| {
            let (command, scope) = match sample {
                Sample::Command(command) => (command.clone(), BTreeMap::new()),
                Sample::Scoped { command, scope } => (command.clone(), scope.clone()),
            };
            let scope = scope.into_iter().map(|(key, value)| Pair { key, value }).collect();
            Example { command, scope, rule: self.name.clone(), denied }
        })
    }
}

impl Triggers {
    fn met(&self, run: &Run, subcommand_length: usize) -> Match {
        let Self { flags: Named(flags), flag_values: Named(denied_values), arguments, variables: Named(variables) } =
            self;
        if flags.is_empty() && denied_values.is_empty() && arguments.is_empty() && variables.is_empty() {
            return Match::Yes;
        }
        let mut found = Match::No;
        for (name, allowed) in flags {
            let values = flag_values(run, name);
            found = found.max(Match::any(
                values.iter().map(|value| value.as_ref().map_or(Match::Yes, |v| !v.matches_any(allowed))),
            ));
        }
        for (name, denied) in denied_values {
            found =
                found.max(Match::any(flag_values(run, name).iter().flatten().map(|value| value.matches_any(denied))));
        }
        for (name, allowed) in variables {
            let set = run.variables.iter().filter(|variable| variable.name == *name);
            found = found.max(Match::any(set.map(|variable| !variable.value.matches_any(allowed))));
        }
        let operands = run.positionals().skip(subcommand_length);
        found = found.max(Match::any(operands.clone().map(|operand| operand.matches_any(arguments))));
        let unseen = (!flags.is_empty() && run.may_hide_flags())
            || (!arguments.is_empty() && operands.clone().any(Word::may_split));
        found.max(if unseen { Match::Maybe } else { Match::No })
    }
}
