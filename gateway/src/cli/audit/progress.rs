//! What goes to stderr while logs are read: progress, and warnings about missing records.

use std::{io, io::Write, sync::Arc, time::Duration};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use parking_lot::Mutex;
use sandgate_audit::read::ReadObserver;

use crate::cli::text::printable;

/// A shorter run shows no progress.
const QUIET: Duration = Duration::from_secs(1);

/// A badly damaged log has a warning for every line.
const MAX_WARNINGS: usize = 20;

pub struct ReadProgress {
    bar: ProgressBar,
    shows_progress: bool,
    warnings: Mutex<Vec<String>>,
}

impl ReadProgress {
    pub fn new(shows_progress: bool) -> Arc<Self> {
        let bar = ProgressBar::hidden().with_style(style("{spinner} {bytes} read, {bytes_per_sec}"));
        Arc::new(Self { bar, shows_progress, warnings: Mutex::default() })
    }

    pub fn expect_bytes(&self, total: u64) {
        if total > 0 {
            self.bar.set_length(total);
            self.bar.set_style(style("{wide_bar} {bytes} of {total_bytes}, {eta} left"));
        }
    }

    /// Stdout, written so that it does not mix with the progress bar.
    pub fn stdout(&self) -> io::BufWriter<ProgressStdout> {
        io::BufWriter::with_capacity(64 << 10, ProgressStdout(self.bar.clone()))
    }

    /// Clears the bar, and gives the reasons why what was read is incomplete.
    pub fn finish(&self) -> Vec<String> {
        self.bar.finish_and_clear();
        self.warnings.lock().clone()
    }
}

impl ReadObserver for ReadProgress {
    fn progress(&self, bytes: u64) {
        self.bar.inc(bytes);
        if self.shows_progress && self.bar.is_hidden() && self.bar.elapsed() >= QUIET {
            // This target is itself hidden unless stderr is a terminal.
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
    }

    fn incomplete(&self, why: String) {
        let mut warnings = self.warnings.lock();
        let why = match warnings.len() {
            0..MAX_WARNINGS => why,
            MAX_WARNINGS => "there is more of this kind".into(),
            _ => return,
        };
        self.bar.suspend(|| eprintln!("warning: {}", printable(&why)));
        warnings.push(why);
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("a valid template")
}

pub struct ProgressStdout(ProgressBar);

impl Write for ProgressStdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.suspend(|| io::stdout().write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}
