//! `>(…)`, whose commands read what others write, and so are followed after those.

use super::state::ShellState;
use super::{Shell, code};
use crate::budget::STEP;
use crate::error::Done;
use crate::programs::Host;
use crate::text::Text;

#[derive(Clone)]
pub struct PipeReader {
    script: String,
    state: ShellState,
    /// The runs that may have written to it before it was started.
    writers: Vec<u32>,
    /// Every run from this index on may have written to it too.
    first_run: usize,
}

pub fn start_reader(shell: &mut Shell, script: &str) -> Done {
    let writers = shell.streams.any_input().sources;
    shell.spend(STEP + script.len() + writers.len())?;
    let reader =
        PipeReader { script: script.into(), state: shell.state.clone(), writers, first_run: shell.runs().len() };
    shell.control.readers.push(reader);
    Ok(())
}

/// Follows the readers from the `first` on, now that their writers are known.
pub fn follow_readers(shell: &mut Shell, first: usize) -> Done {
    while shell.control.readers.len() > first
        && let Some(PipeReader { script, state, mut writers, first_run }) = shell.control.readers.pop()
    {
        writers.extend(first_run as u32..shell.runs().len() as u32);
        shell.spend(writers.len())?;
        let mut input = Text::computed();
        input.add_sources(&writers);
        let follow = |shell: &mut Shell| {
            shell.state = state;
            code::script(shell, &script)
        };
        shell.with_input(Some(input), |shell| shell.conditionally(|shell| shell.subshell(follow)))?;
    }
    Ok(())
}
