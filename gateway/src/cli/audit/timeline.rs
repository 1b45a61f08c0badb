//! A session as what it did: `wrote app.py`, not the Python that wrote it.

use std::io::{
    Write, {self},
};

use jiff::tz::TimeZone;

use super::{
    requests::Entry,
    text::{ending, monitored, subject},
};
use crate::{
    audit::{
        Record,
        record::{ActionKind, Kind, Touch},
    },
    cli::text::{printable, shortened},
};

/// A command up to this long says best itself what it does.
const READABLE: usize = 80;

/// The paths or programs named in one phrase.
const LISTED: usize = 4;

pub struct Timeline {
    zone: TimeZone,
    /// The day and session of the last heading.
    under: Option<(String, Option<String>)>,
}

impl Timeline {
    pub fn new(zone: TimeZone) -> Self {
        Self { zone, under: None }
    }

    pub fn write(&mut self, out: &mut impl Write, entry: &Entry) -> io::Result<()> {
        let record = &entry.record;
        let time = record.time.to_zoned(self.zone.clone());
        let under = (time.strftime("%A %F (%Z)").to_string(), record.session.clone());
        if self.under.as_ref() != Some(&under) {
            let parts =
                [("session", record.session.as_deref()), ("user", record.user()), ("tenant", record.tenant.as_deref())];
            let parts: String =
                parts.iter().filter_map(|(name, value)| Some(format!(", {name} {}", (*value)?))).collect();
            writeln!(out, "{}{}{}", if self.under.is_some() { "\n" } else { "" }, under.0, printable(&parts))?;
            self.under = Some(under);
        }
        writeln!(out, "  {}  {}", time.strftime("%T"), printable(&tell(entry)))
    }
}

fn tell(entry: &Entry) -> String {
    let (record, end) = (&entry.record, entry.end());
    if let Some(denial) = &record.denial {
        return format!("DENIED by {}/{}: {}", denial.policy, denial.rule, deeds(record, true));
    }
    let mut told = if record.kind == Kind::Decision { deeds(record, false) } else { subject(record).into() };
    let failed = end.exit_code.map_or(end.status.is_none_or(|status| status >= 400), |code| code != 0);
    let size = end
        .size
        .filter(|_| record.action == Some(ActionKind::Upload))
        .map(|size| indicatif::HumanBytes(size).to_string());
    let asides = size
        .into_iter()
        .chain(ending(end).filter(|_| failed || record.kind == Kind::Outcome))
        .chain(monitored(record).into_iter().map(|rule| format!("{rule} would deny this")));
    told.extend(asides.map(|aside| format!(" [{aside}]")));
    told
}

/// What a request did or, when it was denied, tried to do.
fn deeds(record: &Record, tried: bool) -> String {
    let verb = |did: &'static str, to_do: &'static str| if tried { to_do } else { did };
    let path = record.path.as_deref().unwrap_or_default();
    let done = match record.action {
        Some(ActionKind::Upload) => format!("{} {path}", verb("uploaded", "upload")),
        Some(ActionKind::Download) => format!("{} {path}", verb("downloaded", "download")),
        Some(ActionKind::List) => format!("{} {}", verb("listed", "list"), if path.is_empty() { "." } else { path }),
        Some(ActionKind::Exists) => format!("{} {path}", verb("looked for", "look for")),
        Some(ActionKind::Open) => format!("{} a sandbox", verb("asked for", "ask for")),
        Some(ActionKind::Http) => format!("{} {}", verb("sent", "send"), subject(record)),
        Some(ActionKind::Execute) | None => {
            let touched = |touch, verb| listed(paths(record, touch)).map(|paths| format!("{verb} {paths}"));
            let changes =
                [touched(Touch::Write, verb("wrote", "write")), touched(Touch::Delete, verb("deleted", "delete"))];
            let mut phrases: Vec<_> = changes.into_iter().flatten().collect();
            let command = record.command.as_deref().unwrap_or_default().trim();
            let programs = listed(record.programs.iter().map(String::as_str).collect());
            match programs.filter(|_| command.len() > READABLE || command.contains('\n')) {
                None => phrases.push(format!("{} `{}`", verb("ran", "run"), shortened(command, READABLE))),
                Some(programs) => {
                    if phrases.is_empty() {
                        phrases.extend(touched(Touch::Read, "read"));
                    }
                    phrases.push(format!("{} {programs}", verb("ran", "run")));
                }
            }
            phrases.join("; ")
        }
    };
    format!("{}{done}", verb("", "tried to "))
}

/// Relative to the workspace, and without the folders that were only made to hold another path.
fn paths(record: &Record, touch: Touch) -> Vec<&str> {
    let all = record.files.iter().filter(|file| file.access == touch && !file.path.starts_with("/dev/"));
    let within = |path: &'_ str, folder: &str| path.strip_prefix(folder).is_some_and(|rest| rest.starts_with('/'));
    let leaves = all.clone().filter(|file| file.recursive || !all.clone().any(|other| within(&other.path, &file.path)));
    let workspace = record.workspace.as_deref().unwrap_or_default().trim_end_matches('/');
    leaves
        .map(|file| {
            if within(&file.path, workspace) && !workspace.is_empty() {
                &file.path[workspace.len() + 1..]
            } else {
                &file.path
            }
        })
        .collect()
}

/// `a, b, c, d and 3 more`, each once.
fn listed(mut names: Vec<&str>) -> Option<String> {
    let mut seen = std::collections::HashSet::new();
    names.retain(|name| seen.insert(*name));
    let more = names.len().checked_sub(LISTED + 1).map(|more| format!(" and {} more", more + 1)).unwrap_or_default();
    names.truncate(LISTED);
    (!names.is_empty()).then(|| names.join(", ") + &more)
}
