//! `sandgate audit search`.

use std::io::{
    Write, {self},
};

use jiff::tz::TimeZone;
use tabwriter::TabWriter;

use super::{
    Filters, Source,
    requests::{
        Entry, {self},
    },
    text::{ending, monitored, subject},
    timeline::Timeline,
    watch::Watch,
};
use crate::{
    audit::{Filter, record::Kind},
    cli::text::{printable, shortened},
};

/// Columns are aligned over this many rows at a time.
const BLOCK_ROWS: usize = 1000;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,
    /// Print the records themselves, one JSON object a line
    #[arg(long, conflicts_with_all = ["timeline", "wide"])]
    json: bool,
    /// With --json, also print the outcome of each decision that matches
    #[arg(long, requires = "json")]
    outcomes: bool,
    /// Tell what was done in words; best with --session
    #[arg(long, conflicts_with = "wide")]
    timeline: bool,
    /// Show commands whole in the table
    #[arg(long)]
    wide: bool,
    /// Keep printing records as they are written
    #[arg(long, short)]
    follow: bool,
    #[command(flatten)]
    filters: Filters,
}

pub fn run(Args { source, json, outcomes, timeline, wide, follow, filters }: Args) -> anyhow::Result<bool> {
    let filter = Filter { follow, outcomes, ..filters.resolve()? };
    let watch = Watch::new(!follow);
    let mut out = watch.stdout();
    if json {
        let whole = source.scan(&filter, &watch, |_, line| {
            out.write_all(line)?;
            out.write_all(b"\n")?;
            if follow {
                out.flush()?;
            }
            Ok(())
        })?;
        out.flush()?;
        return Ok(whole);
    }
    let (zone, mut rows, mut block) = (TimeZone::system(), 0, Vec::new());
    let mut timeline = timeline.then(|| Timeline::new(zone.clone()));
    let mut print = |block: &mut Vec<u8>| {
        // A follower's rows are printed one at a time, and line up only by being wide enough.
        let mut columns = TabWriter::new(&mut out).minwidth(if follow { 16 } else { 0 });
        columns.write_all(&std::mem::take(block))?;
        columns.flush()?;
        drop(columns);
        out.flush()
    };
    let whole = requests::each(&source, filter, &watch, |entry| {
        match &mut timeline {
            Some(timeline) => timeline.write(&mut block, &entry)?,
            None => write_row(&mut block, &entry, &zone, rows == 0, wide)?,
        }
        rows += 1;
        if follow || rows % BLOCK_ROWS == 0 {
            print(&mut block)?;
        }
        Ok(())
    })?;
    print(&mut block)?;
    if rows == 0 {
        eprintln!("No record matches.");
    }
    Ok(whole)
}

fn write_row(out: &mut impl Write, entry: &Entry, zone: &TimeZone, first: bool, wide: bool) -> io::Result<()> {
    let record = &entry.record;
    let time = record.time.to_zoned(zone.clone());
    if first {
        writeln!(
            out,
            "{:19}\tTENANT\tUSER\tSESSION\tDECISION\tRESULT\tWHAT",
            format!("TIME ({})", time.strftime("%Z"))
        )?;
    }
    let decision = match (&record.denial, monitored(record).first()) {
        (Some(denial), _) => Some(format!("deny {}/{}", denial.policy, denial.rule)),
        (None, Some(rule)) => Some(format!("allow, would deny {rule}")),
        (None, None) => (record.kind == Kind::Decision).then(|| "allow".into()),
    };
    write!(out, "{}", time.strftime("%F %T"))?;
    let result = ending(entry.end());
    for cell in
        [record.tenant.as_deref(), record.user(), record.session.as_deref(), decision.as_deref(), result.as_deref()]
    {
        write!(out, "\t{}", printable(&shortened(cell.unwrap_or("-"), if wide { usize::MAX } else { 60 })))?;
    }
    writeln!(out, "\t{}", printable(&shortened(&subject(record), if wide { usize::MAX } else { 100 })))
}
