//! Where records come from: files, stdin or a gateway.

use std::{
    io,
    io::IsTerminal,
    path::PathBuf,
    sync::{Arc, LazyLock},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use futures_util::TryStreamExt;
use http::Method;
use http_body_util::BodyExt;
use sandgate_audit::{
    Filter, Record,
    filter::Matcher,
    read::{Input, Merge, ReadObserver, name_inputs},
};
use tokio::runtime::{Builder, Runtime};
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::progress::ReadProgress;
use crate::cli::remote::Remote;

/// How often `--follow` looks at a file.
const POLL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct LogSource {
    /// Logs, plain or compressed, or folders of them; a log's rotated files come with it; `-` is stdin
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    remote: Remote,
}

impl LogSource {
    /// Visits the matching records, in order of time. False if a replica did not answer or a record could not be
    /// read, of which stderr has been told.
    pub fn each(&self, filter: &Filter, mut visit: impl FnMut(&Record) -> anyhow::Result<()>) -> anyhow::Result<bool> {
        self.scan(filter, &ReadProgress::new(true), |record, _| visit(&record))
    }

    /// Like [`Self::each`], with the line that each record came as.
    pub(super) fn scan(
        &self,
        filter: &Filter,
        progress: &Arc<ReadProgress>,
        mut visit: impl FnMut(Record, &[u8]) -> anyhow::Result<()>,
    ) -> anyhow::Result<bool> {
        let mut matcher = Matcher::new(filter)?;
        let mut merge = Merge::new(self.open(filter, progress)?);
        loop {
            while let Some(input) = merge.advance()? {
                if let Some(record) = accept(&mut matcher, input, progress) {
                    visit(record, input.line())?;
                }
            }
            if !filter.follow || !merge.inputs.iter().any(Input::may_grow) {
                break;
            }
            std::thread::sleep(POLL);
        }
        require_records(&merge.inputs)?;
        if filter.follow && self.is_remote()? {
            progress.incomplete("the gateway has stopped, and is no longer followed".into());
        }
        Ok(progress.finish().is_empty())
    }

    pub(super) fn is_remote(&self) -> anyhow::Result<bool> {
        let Some(server) = &self.remote.server else { return Ok(false) };
        let is_default = std::env::var("SANDGATE_SERVER").is_ok_and(|default| default == *server);
        ensure!(self.files.is_empty() || is_default, "give files or --server, not both");
        Ok(self.files.is_empty())
    }

    /// A gateway applies `filter` itself, and files are given whole.
    pub(super) fn open(&self, filter: &Filter, progress: &Arc<ReadProgress>) -> anyhow::Result<Vec<Input>> {
        if self.is_remote()? {
            return Ok(vec![
                self.get(&format!("/v1/audit?{}", serde_urlencoded::to_string(filter)?), progress.clone())?,
            ]);
        }
        if self.files.is_empty() && io::stdin().is_terminal() {
            bail!("name a log file, pipe one in, or name a gateway with --server");
        }
        let names = if self.files.is_empty() { &["-".into()][..] } else { &self.files };
        let (inputs, size) = name_inputs(names, &(progress.clone() as Arc<dyn ReadObserver>))?;
        progress.expect_bytes(size);
        Ok(inputs)
    }

    pub(super) fn get(&self, path: &str, observer: Arc<dyn ReadObserver>) -> anyhow::Result<Input> {
        // It drives the connection for as long as the answer is being read.
        static RUNTIME: LazyLock<io::Result<Runtime>> =
            LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build());
        let runtime = RUNTIME.as_ref().context("cannot start a thread")?;
        let response = runtime.block_on(self.remote.send(Method::GET, path, None))?;
        let body = StreamReader::new(response.into_body().into_data_stream().map_err(io::Error::other));
        Ok(Input::of_stream("/v1/audit", SyncIoBridge::new_with_handle(body, runtime.handle().clone()), observer)?)
    }
}

/// The input's current record, if it is wanted and can be read.
pub(super) fn accept(matcher: &mut Matcher, input: &Input, progress: &ReadProgress) -> Option<Record> {
    matcher.accept(input.line()).unwrap_or_else(|error| {
        progress.incomplete(format!("the record at {} cannot be read: {error}", input.place()));
        None
    })
}

/// The wrong file must not pass for a log in which nothing happened.
pub(super) fn require_records(inputs: &[Input]) -> anyhow::Result<()> {
    match inputs.iter().find(|input| input.others > 0) {
        Some(input) if inputs.iter().all(|input| input.records == 0) => {
            bail!("{} holds no audit records", input.name().display())
        }
        _ => Ok(()),
    }
}
