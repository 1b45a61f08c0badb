//! Which records a search wants. The options of the command line are also the parameters of `/v1/audit`.

use std::{collections::HashSet, mem};

use globset::{Glob, GlobMatcher};
use jiff::Timestamp;
use memchr::memmem::Finder;
use serde::{Deserialize, Serialize};

use super::{
    Record,
    fields::is_plain,
    line::Header,
    record::{ActionKind, Decided, Kind, Touch},
    when,
};

/// Outcomes are found for at least this many unfinished requests: four times what a replica has connections for.
pub(super) const MAX_AWAITED: usize = 1 << 16;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, clap::Args)]
#[serde(default, deny_unknown_fields)]
#[command(next_help_heading = "Filters")]
pub struct Filter {
    /// Only this tenant
    #[arg(long)]
    pub tenant: Option<String>,
    /// Only this user, as the scope's `user` or as the subject
    #[arg(long)]
    pub user: Option<String>,
    /// Only this session
    #[arg(long)]
    pub session: Option<String>,
    /// Only the request with this X-Request-ID
    #[arg(long, value_name = "ID")]
    pub request: Option<String>,
    /// Only this type of record
    #[arg(long = "type", value_name = "TYPE", hide_possible_values = true)]
    #[serde(rename = "type")]
    pub kind: Option<Kind>,
    /// Only this kind of request
    #[arg(long)]
    pub action: Option<ActionKind>,
    /// Only this decision; `monitor` is what a policy in monitor mode would have denied
    #[arg(long)]
    pub decision: Option<Wanted>,
    /// Only what this rule denied, or would have in monitor mode
    #[arg(long)]
    pub rule: Option<String>,
    /// Only what this policy denied, or would have in monitor mode, and changes to it
    #[arg(long)]
    pub policy: Option<String>,
    /// Only commands that run this program
    #[arg(long)]
    pub program: Option<String>,
    /// Only what touches this path or anything below it; also a file's name or a glob
    #[arg(long)]
    pub path: Option<String>,
    /// From this time on: 2027-01-05, "2027-01-05 14:30", an RFC 3339 time, tuesday, yesterday, 90m, 7d
    #[arg(long, value_name = "TIME", value_parser = when::instant)]
    pub since: Option<Timestamp>,
    /// Before this time
    #[arg(long, value_name = "TIME", value_parser = when::instant)]
    pub until: Option<Timestamp>,
    /// Adds the outcome of each decision that matches.
    #[arg(skip)]
    pub outcomes: bool,
    /// Waits for new records at the end.
    #[arg(skip)]
    pub follow: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Wanted {
    Allow,
    Deny,
    Monitor,
}

/// A filter at work on one stream.
pub struct Matcher {
    filter: Filter,
    glob: Option<GlobMatcher>,
    /// A line can match only if it holds one text of each list, which spares parsing most lines.
    needles: Vec<Vec<Finder<'static>>>,
    since: Option<String>,
    until: Option<String>,
    /// The requests whose decision matched, as a newer and an older generation.
    awaited: [HashSet<Box<[u8]>, foldhash::fast::RandomState>; 2],
}

impl Matcher {
    pub fn new(filter: &Filter) -> Result<Self, globset::Error> {
        let mut filter = filter.clone();
        filter.path = filter.path.map(|path| path.trim_start_matches("./").trim_end_matches('/').into());
        let pattern = filter.path.as_deref().filter(|path| path.contains(['*', '?']));
        let anywhere = |pattern: &str| if pattern.starts_with('/') { pattern.into() } else { format!("**/{pattern}") };
        let glob = pattern.map(|pattern| Glob::new(&anywhere(pattern))).transpose()?.map(|glob| glob.compile_matcher());
        let Filter { tenant, user, session, request, rule, policy, program, .. } = &filter;
        let values =
            [request, session, user, rule, program, tenant].into_iter().flatten().filter(|value| is_plain(value));
        let mut needles: Vec<_> = values.map(|value| vec![format!("\"{value}\"")]).collect();
        needles.extend(filter.decision.map(|wanted| {
            vec![match wanted {
                Wanted::Allow => r#""decision":"allow""#.into(),
                Wanted::Deny => r#""decision":"deny""#.into(),
                Wanted::Monitor => r#""mode":"monitor""#.into(),
            }]
        }));
        needles.extend(filter.action.map(|action| vec![format!(r#""action":"{}""#, action.as_str())]));
        needles.extend(policy.as_ref().map(|_| vec![r#""rule":"#.into(), r#""change":"#.into()]));
        let plain_path = filter.path.clone().filter(|path| glob.is_none() && is_plain(path));
        needles.extend(plain_path.map(|path| vec![path, r#""recursive":true"#.into()]));
        // Records have whole microseconds, and a bound between two must not move past either.
        let text =
            |time: Timestamp| format!("{:.6}", time.checked_add(jiff::SignedDuration::from_nanos(999)).unwrap_or(time));
        Ok(Self {
            glob,
            needles: needles
                .iter()
                .map(|any| any.iter().map(|text| Finder::new(text).into_owned()).collect())
                .collect(),
            since: filter.since.map(text),
            until: filter.until.map(text),
            awaited: Default::default(),
            filter,
        })
    }

    /// The line's record, if it is wanted.
    pub fn accept(&mut self, line: &[u8]) -> serde_json::Result<Option<Record>> {
        let header = Header::of(line);
        let request = header.as_ref().and_then(Header::request).filter(|_| self.filter.outcomes);
        if let Some(header) = &header {
            let is_outcome = header.kind == Kind::Outcome.as_str().as_bytes();
            if is_outcome && request.is_some_and(|request| self.awaited.iter_mut().any(|set| set.remove(request))) {
                return Ok(Some(Record::parse(line)?).filter(|record| is(&self.filter.tenant, &record.tenant)));
            }
            if !self.may_match(header, line) {
                return Ok(None);
            }
        }
        let record = Record::parse(line)?;
        if !self.matches(&record) {
            return Ok(None);
        }
        if let Some(request) = request.filter(|_| record.kind == Kind::Decision) {
            if self.awaited[0].len() >= MAX_AWAITED {
                self.awaited[1] = mem::take(&mut self.awaited[0]);
            }
            self.awaited[0].insert(request.into());
        }
        Ok(Some(record))
    }

    fn may_match(&self, header: &Header<'_>, line: &[u8]) -> bool {
        self.filter.kind.is_none_or(|kind| kind.as_str().as_bytes() == header.kind)
            && self.since.as_ref().is_none_or(|since| header.time >= since.as_bytes())
            && self.until.as_ref().is_none_or(|until| header.time < until.as_bytes())
            && self.needles.iter().all(|any| any.iter().any(|needle| needle.find(line).is_some()))
    }

    fn matches(&self, record: &Record) -> bool {
        let filter = &self.filter;
        is(&filter.tenant, &record.tenant)
            && is(&filter.session, &record.session)
            && is(&filter.request, &record.request)
            && is(&filter.action, &record.action)
            && (is(&filter.user, &record.subject) || filter.user.as_ref() == record.scope.get("user"))
            && filter.kind.is_none_or(|kind| kind == record.kind)
            && filter.since.is_none_or(|since| record.time >= since)
            && filter.until.is_none_or(|until| record.time < until)
            && filter.program.as_ref().is_none_or(|program| record.programs.contains(program))
            && filter.path.as_ref().is_none_or(|path| self.touches(record, path))
            && filter.decision.is_none_or(|wanted| match wanted {
                Wanted::Allow => record.decision == Some(Decided::Allow),
                Wanted::Deny => record.decision == Some(Decided::Deny),
                Wanted::Monitor => record.monitored().next().is_some(),
            })
            && self.matches_denial(record)
    }

    fn matches_denial(&self, record: &Record) -> bool {
        let Filter { policy, rule, .. } = &self.filter;
        let enforced = record.denial.iter().map(|denial| (&denial.policy, Some(&denial.rule)));
        let monitored = record.monitored().map(|verdict| (&verdict.policy, verdict.rule.as_ref()));
        let mut named = enforced.chain(monitored).chain(record.policy.iter().map(|policy| (policy, None)));
        (policy.is_none() && rule.is_none())
            || named.any(|(by, under)| {
                policy.as_ref().is_none_or(|policy| policy == by) && (rule.is_none() || rule.as_ref() == under)
            })
    }

    fn touches(&self, record: &Record, wanted: &str) -> bool {
        let below = |path: &str, folder: &str| {
            path.strip_prefix(folder.trim_end_matches('/')).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        let names = |path: &str| match &self.glob {
            Some(glob) => glob.is_match(path),
            None if wanted.starts_with('/') => below(path, wanted),
            None => below(path, wanted) || path.match_indices('/').any(|(at, _)| below(&path[at + 1..], wanted)),
        };
        let changes_above = |file: &super::record::File| {
            file.recursive
                && matches!(file.access, Touch::Write | Touch::Delete)
                && self.glob.is_none()
                && below(wanted, &file.path)
        };
        record.path.as_deref().is_some_and(names)
            || record.files.iter().any(|file| names(&file.path) || changes_above(file))
    }
}

fn is<T: PartialEq>(wanted: &Option<T>, found: &Option<T>) -> bool {
    wanted.is_none() || wanted == found
}
