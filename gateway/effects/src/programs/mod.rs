//! What starting a program does, as far as its arguments tell.

mod files;
mod find;
mod git;
mod inline;
mod launch;
mod options;
mod output;
mod sed;
mod table;
mod tools;
mod xargs;

use super::analysis::{Analysis, Done, STEP};
use super::text::{self, Text};
use super::{Access, Error, Run, paths};
pub use options::Invocation;
use table::{Handler, Mode, Prints, Role};
pub use table::{ProgramNames, program_names};

impl Analysis<'_> {
    /// Follows a program or builtin that is started with `words`.
    pub fn run(&mut self, words: &[Text]) -> Done {
        let Some((first, arguments)) = words.split_first() else { return Ok(()) };
        // The command cannot set the sandbox's own variables, so `${PYTHON:-python3}` is its default or as harmless.
        if !first.wild
            && let Some(default) = first.text.strip_prefix(text::GUESS)
        {
            let default = Some(first.derive(default)).filter(|default| !default.text.is_empty());
            return self.nested(|this| this.run(&[default.as_slice(), arguments].concat()));
        }
        let name = text::base_name(&first.text);
        if !text::is_known(name) || first.glob && self.may_match_a_program(first) || first.spread && first.wild {
            self.hide("the program name is computed", first);
            self.write_output(&Text::join(words, "").obscured());
            return Ok(());
        }
        // As in `uv run https://…`.
        if first.is_url() {
            self.hide_unexplained(inline::DOWNLOADED_CODE);
        }
        if let Some(subcommand) =
            name.strip_prefix("git-").filter(|rest| table::look_up("git").subcommand(rest).is_some())
        {
            return self.nested(|this| this.run(&[&[Text::new("git"), Text::new(subcommand)], arguments].concat()));
        }
        let is_path = name.len() < first.text.len();
        let mut program = table::look_up(name);
        if is_path && program.handler == Some(Handler::Builtin) {
            program = table::look_up("");
        }
        let call = Invocation::parse(program.names.first().unwrap_or(&name), program, arguments);
        let index = self.record_call(&call)?;
        if is_path && let Some(script) = self.streamed_script(first) {
            self.hide("the program is read from a pipe", &script);
        } else if is_path && program.names.is_empty() {
            self.touch(first, Access::Read)?;
        }
        let started = match call.values_of(Role::Directory).next() {
            Some(_) => self.elsewhere(&call)?,
            None => self.act(&call)?,
        };
        if !started {
            self.print(&call, index)?;
        }
        // Whatever reads next gets an unknown rest.
        if call.program.prints != Prints::Nothing && !matches!(call.name, "echo" | "printf") || call.name == "read" {
            self.spend_input();
        }
        Ok(())
    }

    /// A pattern such as `build/test_*` stands for the project's own programs, which are like script files.
    fn may_match_a_program(&self, pattern: &Text) -> bool {
        let name = text::base_name(&pattern.text);
        let is_own = || {
            let mut places = self.locate(pattern).into_iter().filter(|place| !place.stranded);
            name != pattern.text && places.all(|place| paths::holds(self.site.workspace, &place.path))
        };
        let affixes = name.split_once('*').filter(|(start, end)| !text::has_glob(start) && !text::has_glob(end));
        let is_unlike_any = |(start, end)| !table::names().any(|name| name.starts_with(start) && name.ends_with(end));
        text::has_glob(name) && !(affixes.is_some_and(is_unlike_any) && is_own())
    }

    fn record_call(&mut self, call: &Invocation) -> Result<u32, Error> {
        let words = |texts: &[Text]| texts.iter().map(Text::to_word).collect();
        let run = Run {
            program: call.name.into(),
            arguments: words(call.arguments),
            subcommand: words(&call.subcommand),
            options: call.options.iter().map(options::Given::to_flag).collect(),
            operands: words(&call.operands),
            variables: if call.program.handler == Some(Handler::Builtin) { Vec::new() } else { self.environment() },
            directory: self.certain_directory(),
            piped_from: self.shell.input.as_ref().map(Text::runs).unwrap_or_default(),
            ..Run::default()
        };
        let variables = run.variables.iter().map(|variable| STEP + variable.value.text.len());
        let arguments = run.arguments.iter().map(|argument| STEP + argument.text.len());
        let directory = run.directory.as_ref().map_or(0, String::len);
        self.spend(
            variables.chain(arguments).sum::<usize>() + STEP * run.options.len() + run.piped_from.len() + directory,
        )?;
        self.record(run)
    }

    /// Acts in the directory that an option names.
    fn elsewhere(&mut self, call: &Invocation) -> Result<bool, Error> {
        let mut started = false;
        self.subshell(|this| {
            call.values_of(Role::Directory).try_for_each(|directory| this.change_directory(directory))?;
            started = this.act(call)?;
            Ok(())
        })?;
        Ok(started)
    }

    /// Records what the program does, and says whether its output is that of something it started.
    fn act(&mut self, call: &Invocation) -> Result<bool, Error> {
        if call.is_in(Mode::Inert) {
            return Ok(false);
        }
        self.touch_operands(call)?;
        if call.name == "git" {
            self.git(call)?;
        }
        match call.program.handler {
            None => return self.launch(call),
            Some(Handler::Env) => return self.env(call),
            Some(Handler::Shell) => return self.start_shell(call),
            Some(Handler::Xargs) => return self.xargs(call).map(|()| true),
            Some(Handler::Builtin) => self.builtin(call),
            Some(Handler::Interpreter) => self.interpreter(call),
            Some(Handler::Awk) => self.awk(call),
            Some(Handler::Find) => self.find(call),
            Some(Handler::Fd) => self.fd(call),
            Some(Handler::Parallel) => self.parallel(call),
            Some(Handler::Tar) => self.tar(call),
            Some(Handler::Dd) => self.dd(call),
            Some(Handler::Sqlite) => self.sqlite(call),
            Some(Handler::Sed) => self.sed(call),
            Some(Handler::Expect) => self.expect(call),
            Some(Handler::Download) => self.download(call),
            Some(Handler::Forward) => self.start(&[call.subcommand.as_slice(), &call.operands].concat()),
        }
        .map(|()| false)
    }

    fn spend_input(&mut self) {
        if let Some(input) = self.shell.input.as_mut().filter(|input| input.origin.is_none()) {
            *input = input.obscured();
        }
    }
}
