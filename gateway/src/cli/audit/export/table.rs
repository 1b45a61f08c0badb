//! CSV that a spreadsheet shows as text.

use std::io::{
    Write, {self},
};

use crate::{
    audit::record::{Kind, Touch},
    cli::{
        audit::{
            requests::Entry,
            text::{monitored, subject},
        },
        text::printable_lines,
    },
};

type Column = (&'static str, fn(&Entry) -> Option<String>);

const COLUMNS: &[Column] = &[
    ("time", |entry| Some(format!("{:.6}", entry.record.time))),
    ("type", |entry| Some(entry.record.kind.as_str().into())),
    ("request", |entry| entry.record.request.clone()),
    ("trace", |entry| entry.record.trace.clone()),
    ("tenant", |entry| entry.record.tenant.clone()),
    ("subject", |entry| entry.record.subject.clone()),
    ("user", |entry| entry.record.user().map(Into::into)),
    ("scope", |entry| lines(entry.record.scope.iter().map(|(key, value)| format!("{key}={value}")))),
    ("session", |entry| entry.record.session.clone()),
    ("sandbox", |entry| entry.end().sandbox.clone().or_else(|| entry.record.sandbox.clone())),
    ("action", |entry| entry.record.action.map(|action| action.as_str().into())),
    ("command", |entry| entry.record.command.clone()),
    ("path", |entry| entry.record.path.clone()),
    ("decision", |entry| entry.record.decision.map(|decision| decision.as_str().into())),
    ("policy", |entry| {
        entry.record.denial.as_ref().map(|denial| denial.policy.clone()).or_else(|| entry.record.policy.clone())
    }),
    ("rule", |entry| entry.record.denial.as_ref().map(|denial| denial.rule.clone())),
    ("message", |entry| match &entry.record.denial {
        Some(denial) => Some(denial.message.clone()),
        None if entry.record.kind == Kind::Decision => entry.end().error.clone(),
        None => Some(subject(&entry.record).into()),
    }),
    ("would_deny", |entry| lines(monitored(&entry.record))),
    ("programs", |entry| lines(entry.record.programs.iter().cloned())),
    ("written", |entry| touched(entry, Touch::Write)),
    ("deleted", |entry| touched(entry, Touch::Delete)),
    ("status", |entry| entry.end().status.map(|status| status.to_string())),
    ("exit_code", |entry| entry.end().exit_code.map(|code| code.to_string())),
    ("size", |entry| entry.end().size.map(|size| size.to_string())),
    ("sha256", |entry| entry.end().sha256.clone()),
    ("milliseconds", |entry| entry.end().micros.map(|micros| (micros.total as f64 / 1000.0).to_string())),
    ("count", |entry| entry.record.count.map(|count| count.to_string())),
    ("masked", |entry| Some((entry.record.masked || entry.end().masked).to_string())),
    ("replica", |entry| Some(entry.record.replica.clone())),
    ("chain", |entry| Some(entry.record.chain.clone())),
    ("seq", |entry| Some(entry.record.seq.to_string())),
];

pub struct Table<W: Write> {
    writer: csv::Writer<W>,
    /// The header waits for the first row, so that an input that cannot be read prints nothing.
    begun: bool,
}

impl<W: Write> Table<W> {
    pub fn new(out: W) -> Self {
        Self {
            writer: csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(out),
            begun: false,
        }
    }

    pub fn write(&mut self, entry: &Entry) -> io::Result<()> {
        self.begin()?;
        self.writer
            .write_record(COLUMNS.iter().map(|(_, cell)| as_text(&cell(entry).unwrap_or_default())))
            .map_err(unwrapped)
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.begin()?;
        self.writer.flush()
    }

    fn begin(&mut self) -> io::Result<()> {
        if std::mem::replace(&mut self.begun, true) {
            return Ok(());
        }
        self.writer.write_record(COLUMNS.iter().map(|(name, _)| name)).map_err(unwrapped)
    }
}

/// A spreadsheet would calculate a cell that starts like a formula, so such a cell gets an apostrophe first.
fn as_text(cell: &str) -> String {
    let is_formula =
        cell.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']) && cell.parse::<i64>().is_err();
    format!("{}{}", if is_formula || cell.starts_with('\t') { "'" } else { "" }, printable_lines(cell))
}

fn lines(items: impl IntoIterator<Item = String>) -> Option<String> {
    Some(items.into_iter().collect::<Vec<_>>().join("\n"))
}

fn touched(entry: &Entry, touch: Touch) -> Option<String> {
    lines(entry.record.files.iter().filter(|file| file.access == touch).map(|file| file.path.clone()))
}

/// The library's own conversion would hide that a reader such as `head` has merely left.
fn unwrapped(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}
