//! The verdicts that a replay would change, by rule.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    io::{self, Write},
};

use sandgate_audit::Record;
use serde::Serialize;
use serde_json::{Value, json};

use crate::cli::text::printable;

/// Enough to see what a rule catches, on one screen.
const EXAMPLES: usize = 5;
const EXAMPLE_LENGTH: usize = 160;

/// A denial, without its wording.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct Objection {
    pub(super) policy: String,
    pub(super) rule: String,
    pub(super) monitor: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Change {
    NewlyDenied,
    NoLongerDenied,
}

#[derive(Default)]
struct Group {
    count: u64,
    examples: Vec<String>,
}

#[derive(Default)]
pub(super) struct Tally {
    replayed: u64,
    changed: u64,
    pub(super) masked: u64,
    pub(super) truncated: u64,
    /// Denied before the candidate's turn.
    pub(super) stopped: u64,
    groups: BTreeMap<(Change, Objection), Group>,
}

impl Tally {
    pub(super) fn add(&mut self, record: &Record, then: &[Objection], now: &[Objection]) {
        let new = now.iter().filter(|it| !then.contains(it)).map(|it| (Change::NewlyDenied, it.clone()));
        let gone = then.iter().filter(|it| !now.contains(it)).map(|it| (Change::NoLongerDenied, it.clone()));
        let changes: Vec<_> = new.chain(gone).collect();
        self.replayed += 1;
        self.changed += u64::from(!changes.is_empty());
        for change in changes {
            let (group, example) = (self.groups.entry(change).or_default(), example(record));
            group.count += 1;
            if group.examples.len() < EXAMPLES && !group.examples.contains(&example) {
                group.examples.push(example);
            }
        }
    }

    pub(super) fn is_unchanged(&self) -> bool {
        self.changed == 0
    }

    fn largest_first(&self) -> Vec<(&(Change, Objection), &Group)> {
        let mut groups: Vec<_> = self.groups.iter().collect();
        groups.sort_by_key(|((change, _), group)| (*change, Reverse(group.count)));
        groups
    }

    pub(super) fn to_json(&self) -> Value {
        let groups = self.largest_first().into_iter().map(|((change, Objection { policy, rule, monitor }), group)| {
            let Group { count, examples } = group;
            json!({ "change": change, "policy": policy, "rule": rule, "monitor": monitor, "count": count, "examples": examples })
        });
        let Self { replayed, changed, masked, truncated, stopped, .. } = self;
        json!({
            "replayed": replayed, "changed": changed, "masked": masked, "truncated": truncated, "stopped": stopped,
            "changes": groups.collect::<Vec<_>>(),
        })
    }

    pub(super) fn print(&self, out: &mut impl Write, against: &str) -> io::Result<()> {
        writeln!(out, "Requests replayed against {}: {}", printable(against), self.replayed)?;
        writeln!(out, "Verdicts that would change: {}", self.changed)?;
        let apart = [
            (self.masked, "a credential in them was masked"),
            (self.truncated, "their records were cut"),
            (self.stopped, "they were denied before this policy's turn"),
        ];
        for (count, reason) in apart.into_iter().filter(|(count, _)| *count > 0) {
            writeln!(out, "Not replayed, because {reason}: {count}")?;
        }
        for ((change, Objection { policy, rule, monitor }), group) in self.largest_first() {
            let change = if *change == Change::NewlyDenied { "Newly denied" } else { "No longer denied" };
            let mode = if *monitor { " in monitor mode" } else { "" };
            writeln!(out, "\n{change}{mode} by {}, rule {}: {}", printable(policy), printable(rule), group.count)?;
            for example in &group.examples {
                writeln!(out, "  {}", printable(example))?;
            }
        }
        Ok(())
    }
}

fn example(record: &Record) -> String {
    let user = record.user().unwrap_or_default();
    let Some(decision) = record.decision() else { return user.into() };
    match (decision.command(), decision.path().or(record.common.session.as_deref())) {
        (Some(command), _) => format!("{user}: {command:.EXAMPLE_LENGTH$}"),
        (None, target) => {
            format!("{user}: {} {:.EXAMPLE_LENGTH$}", decision.operation.kind(), target.unwrap_or_default())
        }
    }
}
