//! Programs that start others: wrappers and shells.

use super::Invocation;
use super::table::{Mode, Role, Trait};
use crate::analysis::{Analysis, Done, STEP};
use crate::shell::Startup;
use crate::text::Text;
use crate::{Access, Error, Run, paths};

pub(super) const COMPUTED_SCRIPT: &str = "a shell runs computed text";
const PIPED_SCRIPT: &str = "a shell reads its script from a pipe";

impl Analysis<'_> {
    /// Follows `words` as a child process.
    pub(super) fn start(&mut self, words: &[Text]) -> Done {
        self.subshell(|this| this.run(words))
    }

    /// Follows `code` as `sh -c` would run it.
    pub(super) fn start_script(&mut self, code: &Text) -> Done {
        self.child_shell(code, &[], Startup::default(), COMPUTED_SCRIPT)
    }

    /// Follows the scripts and the command that the table finds among the arguments, and says whether there were any.
    pub(super) fn launch(&mut self, call: &Invocation) -> Result<bool, Error> {
        let mut started = false;
        for script in call.all_of(Role::Script) {
            self.conditionally(|this| this.start_script(script))?;
            started = true;
        }
        let (own, command) = call.operands.split_at(call.roles().count());
        let wraps = call.leading().iter().any(|role| matches!(role, Role::Command | Role::Line));
        let values = call.options.iter().filter_map(|option| option.value.as_ref());
        if let Some(word) = own.iter().chain(values).find(|word| wraps && word.wild && word.spread) {
            self.hide("the program name is computed", word);
        }
        if command.is_empty() {
            return Ok(started);
        }
        self.spend(2 * STEP * command.len())?;
        if call.leading().contains(&Role::Line) && !call.is_in(Mode::Exact) {
            self.conditionally(|this| this.start_script(&Text::join(command, " ")))?;
        } else if call.program.is(Trait::Builtin) {
            self.nested(|this| this.run(command))?;
        } else {
            self.subshell(|this| this.wrapped(call, command))?;
        }
        Ok(true)
    }

    fn wrapped(&mut self, call: &Invocation, mut command: &[Text]) -> Done {
        if call.is_in(Mode::Clean) || call.name == "sudo" {
            self.doubt_environment()?;
        }
        // The shell can write anything to it later.
        if call.name == "coproc" {
            self.shell.input = Some(self.any_input());
        }
        while call.program.is(Trait::Assigns)
            && let [word, rest @ ..] = command
        {
            match word.name_and_value() {
                Some((name, value)) => {
                    self.assign(name, Text { spread: false, ..value })?;
                    self.shell.state.export(name, true);
                }
                None if word.text == "-" => self.doubt_environment()?,
                None if !rest.is_empty() && self.is_env_file(word) => self.doubt_environment()?,
                None => break,
            }
            command = rest;
        }
        self.run(command)
    }

    /// Whether `word` is the `$(cat .env | xargs)` that loads a file of assignments. Like a script file, it is not read.
    fn is_env_file(&self, word: &Text) -> bool {
        let mut sources = word.sources.iter().map(|index| self.effects.runs.get(*index as usize));
        let reads_file = sources.next().flatten().is_some_and(|run| {
            let file = run.operands.last().filter(|file| file.text.contains(".env"));
            matches!(run.program.as_str(), "cat" | "grep") && file.is_some() && run.piped_from.is_empty()
        });
        let passes_on = |run: &Run| {
            run.program == "grep" || run.program == "echo" && run.arguments.iter().all(|word| word.text.is_empty())
        };
        word.prefix().is_empty() && reads_file && sources.all(|run| run.is_some_and(passes_on))
    }

    /// `env -S` splits its value into more arguments.
    pub(super) fn env(&mut self, call: &Invocation) -> Result<bool, Error> {
        let Some(line) = call.values("-S").next() else { return self.launch(call) };
        match line.literal().filter(|line| !line.contains(['\\', '$'])).and_then(shlex::split) {
            Some(words) => {
                let words = ["env".into()].into_iter().chain(words).map(Text::new);
                self.start(&words.chain(call.operands.iter().cloned()).collect::<Vec<_>>())?;
            }
            None => self.hide("env splits computed text", line),
        }
        Ok(true)
    }

    pub(super) fn start_shell(&mut self, call: &Invocation) -> Result<bool, Error> {
        // The options do not tell `-o errexit` from `+o errexit`.
        let exits_on_error = call.has("-e") && !call.has("+e") && call.values("-o").all(|it| it.text != "errexit");
        let startup = Startup { is_bash: call.name == "bash", exits_on_error };
        self.shell.globs_match_dots |= call.values("-O").any(|name| name.text == "dotglob");
        for script in call.values("--rcfile").filter_map(Text::pipe) {
            self.child_shell(script, &[], startup, PIPED_SCRIPT)?;
        }
        let (code, parameters) = match call.operands.as_slice() {
            // `+n` turns the syntax check off again.
            _ if call.has("-n") && !call.has("+n") && !call.has("-i") && !call.has("-o") => return Ok(false),
            [code, parameters @ ..] if call.has("-c") || call.has("+c") => {
                self.child_shell(code, parameters, startup, COMPUTED_SCRIPT)?;
                // dash goes on to its input when it has both.
                if !call.has("-s") {
                    return Ok(true);
                }
                (self.shell.input.clone(), Vec::new())
            }
            [file, rest @ ..] if !call.has("-s") && !call.program.is(Trait::Fed) => {
                // It may turn out to be `-c`.
                if file.wild && matches!(file.prefix(), "" | "-") && (file.spread || !rest.is_empty()) {
                    self.hide(COMPUTED_SCRIPT, file);
                }
                self.touch(file, Access::Read)?;
                (self.script_operand(file), call.operands.clone())
            }
            operands => (self.shell.input.clone(), [&[Text::new(call.name)], operands].concat()),
        };
        let Some(code) = code else { return Ok(false) };
        self.spend_input();
        self.child_shell(&code, &parameters, startup, PIPED_SCRIPT).map(|()| true)
    }

    /// The script of a shell or an interpreter, unless it is a file. `$FLAGS` or `-$flags` may leave it to the input.
    pub(super) fn script_operand(&self, file: &Text) -> Option<Text> {
        let may_be_no_file = file.prefix() == "-" || *file == Text { spread: true, ..Text::ambient() };
        if may_be_no_file { self.shell.input.clone() } else { self.streamed_script(file) }
    }

    /// The script that `file` holds, if it is a pipe and no file.
    pub fn streamed_script(&self, file: &Text) -> Option<Text> {
        if let Some(content) = file.pipe() {
            return Some(content.clone());
        }
        let path = self
            .locate(file)
            .into_iter()
            .find(|place| paths::is_descriptor(&place.path) || place.glob && place.path.starts_with("/dev/"));
        match path {
            Some(place) if place.path.ends_with("/stdin") || place.path.ends_with("/0") => self.shell.input.clone(),
            Some(_) => Some(self.any_input()),
            None => None,
        }
    }
}
