//! Showing on a terminal that a slow step is still running.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Shows `message` and the elapsed time on standard error until the result is dropped. It shows nothing in a pipe.
pub fn spinner(message: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {msg} ({elapsed})").expect("the template is valid");
    let spinner =
        ProgressBar::new_spinner().with_style(style).with_message(message).with_finish(ProgressFinish::AndClear);
    if !spinner.is_hidden() {
        spinner.enable_steady_tick(Duration::from_millis(120));
    }
    spinner
}

/// Awaits `load` behind a spinner. Compiling a module that holds an interpreter takes up to a minute.
pub async fn while_compiling<T>(load: impl Future<Output = T>) -> T {
    let _spinner = spinner("Compiling policies");
    load.await
}
