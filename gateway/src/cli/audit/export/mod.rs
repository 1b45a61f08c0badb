//! `sandgate audit export`.

mod ocsf;
mod table;

use std::io::Write;

use super::{Filters, Source, progress::ReadProgress, requests};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,
    /// What to write to stdout
    #[arg(long, default_value = "csv")]
    format: Format,
    #[command(flatten)]
    filters: Filters,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// One row for each request or event, safe to open in a spreadsheet
    Csv,
    /// Open Cybersecurity Schema Framework events, one JSON object a line
    Ocsf,
}

pub fn run(Args { source, format, filters }: Args) -> anyhow::Result<bool> {
    let filter = filters.resolve()?;
    let progress = ReadProgress::new(true);
    let mut out = progress.stdout();
    let whole = match format {
        Format::Csv => {
            let mut table = table::Table::new(&mut out);
            let whole = requests::each(&source, filter, &progress, |entry| Ok(table.write(&entry)?))?;
            table.finish()?;
            whole
        }
        Format::Ocsf => {
            requests::each(&source, filter, &progress, |entry| Ok(writeln!(out, "{}", ocsf::event(&entry))?))?
        }
    };
    out.flush()?;
    Ok(whole)
}
