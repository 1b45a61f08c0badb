//! `sandgate audit`.

mod export;
mod progress;
mod report;
mod requests;
mod search;
mod source;
#[cfg(test)]
mod tests;
mod text;
mod timeline;
mod trust;
mod verify;

use std::process::ExitCode;

use jiff::Timestamp;
use sandgate_audit::{Filter, time};
pub use source::Source;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Check that a log is whole, and name the first record that is not
    Verify(verify::Args),
    /// Find records, as a table, a timeline or JSON lines
    Search(search::Args),
    /// Write a summary as one self-contained HTML page
    Report(report::Args),
    /// Convert records to CSV or OCSF
    Export(export::Args),
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let whole = match args.command {
        Command::Verify(args) => verify::run(args),
        Command::Search(args) => search::run(args),
        Command::Report(args) => report::run(args),
        Command::Export(args) => export::run(args),
    };
    Ok(if whole? { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

#[derive(clap::Args)]
struct Filters {
    #[command(flatten)]
    filter: Filter,
    /// Only this day: 2027-01-05, tuesday, yesterday, today
    #[arg(long, value_name = "DAY", value_parser = time::day, conflicts_with_all = ["since", "until"], help_heading = "Filters")]
    on: Option<(Timestamp, Timestamp)>,
}

impl Filters {
    fn resolve(self) -> anyhow::Result<Filter> {
        let (since, until) =
            self.on.map_or((self.filter.since, self.filter.until), |(start, end)| (Some(start), Some(end)));
        anyhow::ensure!(since.zip(until).is_none_or(|(since, until)| since < until), "--since must be before --until");
        Ok(Filter { since, until, ..self.filter })
    }
}
