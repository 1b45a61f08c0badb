//! Inline code, as in `python3 -c`. It reads the paths that it names, and writes them if it can write at all.

mod awk;
mod calls;
mod survey;
mod tokens;

use super::Invocation;
use super::table::{self, Role, Trait};
use crate::analysis::{Analysis, Done, STEP};
use crate::shell::escapes::{Style, unescape};
use crate::shell::unless_unparsable;
use crate::text::{Selection, Text};
use crate::{Access, Run};
use calls::Use;
use survey::Survey;

pub const DOWNLOADED_CODE: &str = "an interpreter runs a download";

impl Analysis<'_> {
    pub(super) fn interpreter(&mut self, call: &Invocation) -> Done {
        if let Some(module) = call.values_of(Role::Module).next() {
            return self.module(module, &call.operands);
        }
        let inline: Vec<_> = call.values_of(Role::Code).cloned().collect();
        let (code, arguments) = match call.operands.split_first() {
            _ if !inline.is_empty() => (Some(Text::join(&inline, "\n")), call.operands.as_slice()),
            _ if call.name == "php" && call.trailing == Some(0) => (self.shell.input.take(), &[][..]),
            Some((file, rest)) if file.text == "-" => (self.shell.input.take(), rest),
            Some((file, _)) if file.is_url() => {
                self.hide_unexplained(DOWNLOADED_CODE);
                return Ok(());
            }
            Some((file, rest)) => (self.script_operand(file), rest),
            None => (self.shell.input.take(), &[][..]),
        };
        let Some(code) = code else { return Ok(()) };
        self.refuse_download(&code);
        self.inline(&code.text, call.name, arguments)
    }

    /// `python -m pip` is pip.
    fn module(&mut self, module: &Text, arguments: &[Text]) -> Done {
        let name = module.derive(module.text.trim_end_matches(".__main__"));
        let program = table::look_up(&name.text);
        if name.literal().is_some() && (program.names.is_empty() || program.is(Trait::Module)) {
            return self.touch_operands(&Invocation::parse(&name.text, program, arguments));
        }
        self.start(&[&[name], arguments].concat())
    }

    /// Unknown code for an interpreter is like a script file, unless it is a download.
    fn refuse_download(&mut self, code: &Text) {
        if code.wild && code.runs().iter().any(|index| downloads(&self.effects.runs[*index as usize])) {
            self.hide(DOWNLOADED_CODE, code);
        }
    }

    pub(super) fn script_of_code(&mut self, script: &str) -> Done {
        let script = Text::new(unescape(script, Style::C));
        unless_unparsable(self.capture(|this| this.start_script(&script)).map(drop))
    }

    fn inline(&mut self, code: &str, language: &str, arguments: &[Text]) -> Done {
        self.spend(code.len())?;
        let mut survey = Survey::of(code, language);
        if survey.runs_text && survey.downloads {
            self.hide_unexplained(DOWNLOADED_CODE);
        }
        if let Some(input) = self.shell.input.clone() {
            if survey.evaluates {
                self.refuse_download(&input);
            }
            survey.decoded(Use::Open, input.literal().filter(|_| survey.decodes).unwrap_or_default().trim());
        }
        let everything = Selection::default();
        let walked = (survey.walks && survey.reads).then_some(&everything);
        for argument in arguments.iter().filter(|_| survey.writes && code.to_lowercase().contains("argv")) {
            self.touch(argument, Access::Write)?;
        }
        if survey.writes && survey.strings.iter().all(|(used, _)| *used == Use::Read) {
            self.write_into(&Text::new("."))?;
        }
        for (used, string) in &survey.strings {
            self.spend(STEP)?;
            let path = match string.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/')) {
                Some(rest) => Text::new(format!("{}{rest}", self.site.home)),
                None => Text {
                    glob: survey.walks && string.contains('*'),
                    ..Text::new(string.trim_start_matches(['<', '>', '+', ' ']))
                },
            };
            match used {
                Use::Data => {}
                Use::Script => self.script_of_code(string)?,
                Use::Code => self.nested(|this| this.inline(string, language, arguments))?,
                Use::DeleteTree => self.touch_below(&path, Access::Delete, Some(&everything))?,
                Use::Write => self.touch(&path, Access::Write)?,
                Use::Read | Use::Open => self.touch_below(&path, Access::Read, walked.filter(|_| !path.glob))?,
            }
            if *used == Use::Open && survey.writes {
                self.touch(&path, Access::Write)?;
            }
        }
        survey.commands.iter().try_for_each(|words| self.capture(|this| this.run(words)).map(drop))
    }
}

fn downloads(run: &Run) -> bool {
    let program = table::look_up(&run.program);
    let innermost = run.subcommand.iter().fold(program, |outer, word| outer.subcommand(&word.text).unwrap_or(outer));
    program.is(Trait::Downloads) || innermost.is(Trait::Downloads)
}
