//! Everything that the report shows, gathered in bounded memory.

use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::Timestamp;
use sandgate_audit::{Record, record::RecordKind};

use super::chart::Chart;
use crate::cli::{
    audit::text::{describe, monitored},
    text::shortened,
};

/// Names that are counted apart in one ranking. Users and programs are far fewer, unless someone makes them up.
pub const MAX_NAMES: usize = 50_000;

/// The latest denials that the page lists, of each kind. It stays small enough to mail.
pub const MAX_DENIALS: usize = 500;

/// The characters of a name, and of a listed command.
const MAX_NAME: usize = 200;
const MAX_COMMAND: usize = 4000;

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub allowed: u64,
    /// Allowed, though a policy in monitor mode would have denied it.
    pub monitored: u64,
    pub denied: u64,
}

impl Counts {
    pub fn total(self) -> u64 {
        self.allowed + self.monitored + self.denied
    }

    pub fn add(&mut self, other: Self) {
        self.allowed += other.allowed;
        self.monitored += other.monitored;
        self.denied += other.denied;
    }
}

#[derive(Default)]
pub struct Ranking(HashMap<String, Counts>);

impl Ranking {
    pub fn add(&mut self, name: &str, counts: Counts) {
        let name = shortened(name, MAX_NAME);
        let has_room = self.len() < MAX_NAMES;
        match self.0.get_mut(&*name) {
            Some(known) => known.add(counts),
            None if has_room => _ = self.0.insert(name.into(), counts),
            None => self.0.entry("(others)".into()).or_default().add(counts),
        }
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn top(&self, most: usize) -> Vec<(&str, Counts)> {
        let mut all: Vec<_> = self.0.iter().map(|(name, counts)| (name.as_str(), *counts)).collect();
        all.sort_by_key(|(name, counts)| (std::cmp::Reverse(counts.total()), *name));
        all.truncate(most);
        all
    }
}

pub struct Denial {
    pub enforced: bool,
    pub rule: String,
    pub user: String,
    pub what: String,
    pub facts: Vec<(&'static str, String)>,
}

/// By time, and then by the record's hash.
pub type Latest = BTreeMap<(Timestamp, String), Denial>;

#[derive(Default)]
pub struct Summary {
    pub counts: Counts,
    pub period: Option<(Timestamp, Timestamp)>,
    pub chart: Chart,
    pub rules: Ranking,
    pub monitored_rules: Ranking,
    pub users: Ranking,
    pub programs: Ranking,
    pub tenants: Ranking,
    pub denials: Latest,
    pub monitored_denials: Latest,
    pub events: HashMap<RecordKind, u64>,
    pub masked: u64,
}

impl Summary {
    pub fn add(&mut self, record: &Record) {
        let events = self.events.entry(record.kind()).or_default();
        *events = events.saturating_add(record.common.count.unwrap_or(1));
        let Some(decision) = record.decision().filter(|decision| !decision.advice) else { return };
        let would_deny = monitored(decision);
        let counts = match (decision.reason(), would_deny.is_empty()) {
            (Some(_), _) => Counts { denied: 1, ..Counts::default() },
            (None, false) => Counts { monitored: 1, ..Counts::default() },
            (None, true) => Counts { allowed: 1, ..Counts::default() },
        };
        let (from, to) = self.period.unwrap_or((record.time, record.time));
        self.period = Some((from.min(record.time), to.max(record.time)));
        self.counts.add(counts);
        self.masked += u64::from(record.common.masked);
        self.chart.add(record.time, counts);
        self.users.add(record.user().unwrap_or_default(), counts);
        self.tenants.add(record.common.tenant.as_deref().unwrap_or_default(), counts);
        decision
            .programs
            .iter()
            .collect::<HashSet<_>>()
            .into_iter()
            .for_each(|program| self.programs.add(program, counts));
        if let Some(denial) = decision.reason() {
            let rule = format!("{}/{}", denial.policy, denial.rule);
            self.rules.add(&rule, counts);
            list(&mut self.denials, record, rule, Some(&*denial.message));
        } else if let Some(verdict) = decision.monitored().next() {
            would_deny.iter().for_each(|rule| self.monitored_rules.add(rule, counts));
            list(&mut self.monitored_denials, record, would_deny[0].clone(), verdict.message.as_deref());
        }
    }
}

fn list(latest: &mut Latest, record: &Record, rule: String, message: Option<&str>) {
    let scope = record.common.scope.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(", ");
    let place = format!("{} of chain {}, replica {}", record.seq, record.chain, record.replica);
    let facts = [
        ("Reason", message),
        ("Tenant", record.common.tenant.as_deref()),
        ("Caller", record.common.subject.as_deref()),
        ("Scope", Some(&*scope).filter(|scope| !scope.is_empty())),
        ("Session", record.common.session.as_deref()),
        ("Sandbox", record.common.sandbox.as_deref()),
        ("Request", record.common.request.as_deref()),
        ("Record", Some(&*place)),
    ];
    let denial = Denial {
        enforced: record.decision().is_some_and(|decision| decision.reason().is_some()),
        rule: shortened(&rule, MAX_NAME).into(),
        user: shortened(record.user().unwrap_or_default(), MAX_NAME).into(),
        what: shortened(&describe(record), MAX_COMMAND).into(),
        facts: facts
            .into_iter()
            .filter_map(|(name, value)| Some((name, shortened(value?, MAX_COMMAND).into())))
            .collect(),
    };
    latest.insert((record.time, record.hash.clone()), denial);
    if latest.len() > MAX_DENIALS {
        latest.pop_first();
    }
}
