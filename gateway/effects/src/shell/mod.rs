//! Follows a script as a shell would, without running anything.

mod arithmetic;
mod braces;
mod builtins;
mod dash;
mod directory;
pub mod escapes;
mod expand;
mod flow;
mod lists;
mod parameter;
mod readers;
mod redirect;
mod simple;
mod state;
mod variables;

use std::mem;
use std::rc::Rc;

use super::Error;
use super::analysis::{Analysis, Done, STEP};
use super::syntax::{self, Node};
use super::text::{GUESS, Text, UNKNOWN};
pub use directory::Place;
use state::{State, Value};

/// How a new shell is started. The default is a plain `sh`.
#[derive(Clone, Copy, Default)]
pub struct Startup {
    pub is_bash: bool,
    pub exits_on_error: bool,
}

/// The shell that is being followed.
#[derive(Default)]
pub struct Shell {
    pub state: State,
    /// What the current command can read, if anything.
    pub input: Option<Text>,
    /// What has been written so far, if something reads it.
    pub output: Option<Text>,
    /// Set unless the shell may be dash.
    pub is_bash: bool,
    pub globs_match_dots: bool,
    /// The folder of the last `mkdir`, which is what `$_` is used for.
    pub last_made: Option<Text>,
    /// Where the shell still is if the last command has failed, which only a `cd` can make a difference to.
    unmoved: Vec<Place>,
    /// Something looks at the current command's status, so `set -e` does not apply.
    is_tested: bool,
    readers: Vec<readers::Reader>,
    /// Variables may have been assigned out of sight.
    has_sourced: bool,
    exports_all: bool,
    /// Some variable evaluates what is assigned to it, as after `declare -i`.
    has_integers: bool,
    /// Assignments no longer mean what they say, as after `declare -n`.
    distrusts_variables: bool,
    /// The state at each `break`, `continue` and `return` so far.
    early_exits: Option<State>,
    traps: Vec<Text>,
    uncalled_functions: Vec<Rc<Node>>,
    /// The current function's `local` variables, with the values that they hide.
    locals: Vec<(String, Vec<Value>)>,
    /// The aliases that are being expanded.
    aliases: Vec<String>,
    /// How many variables are being tried with each of their values.
    forks: usize,
    dash: dash::Reading,
}

const UNFAITHFUL: &str = "shells may read its quoting or syntax in different ways";

impl Analysis<'_> {
    /// Follows the whole life of a shell that runs `script`.
    pub fn whole_script(&mut self, script: &str) -> Done {
        self.script(script)?;
        self.run_traps(0)?;
        self.call_uncalled_functions()
    }

    /// A function can be called in ways that are not followed, such as by a script file.
    pub fn call_uncalled_functions(&mut self) -> Done {
        while let Some(body) = self.shell.uncalled_functions.pop() {
            self.call(&body, vec![Text { spread: true, ..Text::ambient() }])?;
        }
        Ok(())
    }

    /// Follows `source` in the current shell.
    pub fn script(&mut self, source: &str) -> Done {
        self.spend(4 * STEP + source.len())?;
        let script = syntax::parse(source, self.depth_left())?;
        if !script.faithful {
            self.hide_unexplained(UNFAITHFUL);
        }
        let before = source.contains("\\'").then(|| self.shell.state.clone());
        let readers = self.shell.readers.len();
        self.node(&script.body)?;
        self.follow_readers(readers)?;
        before.map_or(Ok(()), |before| self.dash_quotes(source, before))
    }

    /// Follows `code` in the current shell as far as it is known, and reports the rest as hidden for `reason`.
    pub fn code(&mut self, code: &Text, reason: &str) -> Done {
        if !code.wild {
            return self.script(&code.text);
        }
        self.hide(reason, code);
        if code.text.chars().all(|character| character.is_whitespace() || matches!(character, UNKNOWN | GUESS)) {
            return Ok(());
        }
        unless_unparsable(self.script(&code.text))
    }

    /// Follows `code` in a new shell. `parameters` start with `$0`.
    pub fn child_shell(&mut self, code: &Text, parameters: &[Text], startup: Startup, reason: &str) -> Done {
        let was_bash = mem::replace(&mut self.shell.is_bash, startup.is_bash);
        let result = self.subshell(|this| {
            this.inherit_environment()?;
            this.shell.is_tested = false;
            if startup.exits_on_error {
                this.shell.state.set(state::EXITS_ON_ERROR, Text::default());
            }
            match parameters {
                [name, rest @ ..] if !name.spread => {
                    this.shell.state.set("0", name.clone());
                    this.shell.state.set(state::PARAMETERS, Value::Words(rest.to_vec()));
                }
                [] => {}
                spread => this.shell.state.set(state::PARAMETERS, Value::Words(spread.to_vec())),
            }
            this.code(code, reason)
        });
        self.shell.is_bash = was_bash;
        result
    }

    /// Runs `inner`, and then forgets what it changed.
    pub fn subshell(&mut self, inner: impl FnOnce(&mut Self) -> Done) -> Done {
        let (state, early_exits) = (self.shell.state.clone(), self.shell.early_exits.take());
        let (unmoved, is_tested) = (mem::take(&mut self.shell.unmoved), self.shell.is_tested);
        let traps = self.shell.traps.len();
        let result = self.nested(inner).and_then(|()| self.run_traps(traps));
        self.shell.traps.truncate(traps);
        (self.shell.early_exits, self.shell.unmoved, self.shell.is_tested) = (early_exits, unmoved, is_tested);
        self.restore(state)?;
        result
    }

    /// Runs `inner` in a subshell, and gives what it writes.
    pub fn capture(&mut self, inner: impl FnOnce(&mut Self) -> Done) -> Result<Text, Error> {
        let outer = self.shell.output.replace(Text::default());
        let result = self.subshell(|this| {
            // bash turns `set -e` off in a substitution.
            this.shell.is_tested = true;
            inner(this)
        });
        let output = mem::replace(&mut self.shell.output, outer).unwrap_or_default();
        self.spend(output.text.len() + output.sources.len())?;
        result.map(|()| output)
    }

    /// Goes back to an earlier state, and pays for the copy that a change has made.
    fn restore(&mut self, state: State) -> Result<State, Error> {
        if !self.shell.state.is_same(&state) {
            self.spend(STEP / 4 * state.len())?;
        }
        Ok(mem::replace(&mut self.shell.state, state))
    }

    fn join(&mut self, other: &State) -> Done {
        if !self.shell.state.is_same(other) {
            self.spend(STEP * (self.shell.state.len() + other.len()))?;
            self.shell.state.join(other, self.site.workspace);
        }
        Ok(())
    }

    /// Follows the traps from the `first` on, as they would run now.
    fn run_traps(&mut self, first: usize) -> Done {
        if self.shell.traps.len() <= first {
            return Ok(());
        }
        let traps = mem::take(&mut self.shell.traps);
        let result = traps[first..].iter().try_for_each(|trap| {
            self.conditionally(|this| this.subshell(|this| this.code(trap, "a trap runs computed text")))
        });
        self.shell.traps = traps;
        result
    }
}

/// For text that is only perhaps a script.
pub fn unless_unparsable(result: Done) -> Done {
    match result {
        Err(Error::Unparsable(_)) => Ok(()),
        other => other,
    }
}
