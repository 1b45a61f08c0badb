//! `sandgate audit export`.

mod ocsf;
mod table;

use std::io::Write;

use super::{FilterArgs, LogSource, progress::ReadProgress, requests};

#[derive(clap::Args)]
pub struct ExportArgs {
    #[command(flatten)]
    source: LogSource,
    /// What to write to stdout
    #[arg(long, default_value = "csv")]
    format: ExportFormat,
    #[command(flatten)]
    filters: FilterArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ExportFormat {
    /// One row for each request or event, safe to open in a spreadsheet
    Csv,
    /// Open Cybersecurity Schema Framework events, one JSON object a line
    Ocsf,
}

pub fn run(ExportArgs { source, format, filters }: ExportArgs) -> anyhow::Result<bool> {
    let filter = filters.resolve()?;
    let progress = ReadProgress::new(true);
    let mut out = progress.stdout();
    let whole = match format {
        ExportFormat::Csv => {
            let mut table = table::Table::new(&mut out);
            let whole = requests::each(&source, filter, &progress, |entry| Ok(table.write(&entry)?))?;
            table.finish()?;
            whole
        }
        ExportFormat::Ocsf => {
            requests::each(&source, filter, &progress, |entry| Ok(writeln!(out, "{}", ocsf::event(&entry))?))?
        }
    };
    out.flush()?;
    Ok(whole)
}
