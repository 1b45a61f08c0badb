//! `>(…)`, whose commands read what others write, and so are followed after those.

use super::state::State;
use crate::analysis::{Analysis, Done, STEP};
use crate::text::Text;

pub struct Reader {
    script: String,
    state: State,
    /// The runs that may have written to it so far.
    writers: Vec<u32>,
}

impl Analysis<'_> {
    pub(super) fn start_reader(&mut self, script: &str) -> Done {
        let (state, writers) = (self.shell.state.clone(), self.any_input().sources);
        self.spend(STEP + script.len() + writers.len())?;
        self.shell.readers.push(Reader { script: script.into(), state, writers });
        Ok(())
    }

    pub fn feed_readers(&mut self, run: u32) -> Done {
        self.shell.readers.iter_mut().for_each(|reader| reader.writers.push(run));
        self.spend(4 * self.shell.readers.len())
    }

    /// Follows the readers from the `first` on, now that their writers are known.
    pub(super) fn follow_readers(&mut self, first: usize) -> Done {
        while self.shell.readers.len() > first
            && let Some(Reader { script, state, writers }) = self.shell.readers.pop()
        {
            let mut input = Text::wild();
            input.add_sources(&writers);
            let follow = |this: &mut Self| {
                this.shell.state = state;
                this.script(&script)
            };
            self.with_input(Some(input), |this| this.conditionally(|this| this.subshell(follow)))?;
        }
        Ok(())
    }
}
