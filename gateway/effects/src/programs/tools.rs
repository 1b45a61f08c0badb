//! Programs whose effects a table cannot describe.

use super::Invocation;
use super::files::inside;
use super::table::Role;
use crate::Access;
use crate::analysis::{Analysis, Done};
use crate::text::{self, Text};

impl Analysis<'_> {
    /// `-C` moves the members, but not the archive.
    pub(super) fn tar(&mut self, call: &Invocation) -> Done {
        let packs = ["-c", "-r", "-u", "-A", "--delete"].iter().any(|mode| call.has(mode));
        for archive in call.values("-f").filter(|archive| archive.text != "-") {
            self.touch(archive, if packs { Access::Write } else { Access::Read })?;
        }
        self.launch(call)?;
        self.subshell(|this| {
            call.values("-C").try_for_each(|directory| this.change_directory(directory))?;
            if packs {
                let removal = call.has("--remove-files").then_some(Access::Delete);
                for access in [Access::Read].into_iter().chain(removal) {
                    let members = call.filters();
                    call.operands.iter().try_for_each(|member| this.touch_below(member, access, Some(&members)))?;
                }
            } else if call.has("-x") && !call.has("-O") {
                this.write_into(&Text::new("."))?;
                let members = call.operands.iter().filter(|_| !call.has("--strip-components"));
                members.into_iter().try_for_each(|member| this.touch(member, Access::Write))?;
            }
            Ok(())
        })
    }

    pub(super) fn dd(&mut self, call: &Invocation) -> Done {
        call.operands.iter().try_for_each(|operand| match operand.text.split_once('=') {
            Some(("if", path)) => self.touch(&operand.derive(path), Access::Read),
            Some(("of", path)) => self.touch(&operand.derive(path), Access::Write),
            _ => Ok(()),
        })
    }

    /// A database is only read if every statement is a plain query.
    pub(super) fn sqlite(&mut self, call: &Invocation) -> Done {
        let Some((database, statements)) = call.operands.split_first() else { return Ok(()) };
        let is_query = |statement: &str| {
            let verb = statement.split_whitespace().next().unwrap_or_default().to_lowercase();
            matches!(
                verb.as_str(),
                "" | "select" | "explain" | "show" | "describe" | ".tables" | ".schema" | ".dump" | ".indexes"
            )
        };
        let script = if statements.is_empty() { self.shell.input.clone() } else { Some(Text::join(statements, ";")) };
        let only_reads = call.has("-readonly") || script.is_some_and(|script| script.text.split(';').all(is_query));
        if only_reads { Ok(()) } else { self.touch(database, Access::Write) }
    }

    /// curl and wget name a file after its URL, and curl puts even a named one under `--output-dir`.
    pub(super) fn download(&mut self, call: &Invocation) -> Done {
        let here = Text::new(".");
        let folder = call.values("--output-dir").chain(call.values("--directory-prefix")).last().unwrap_or(&here);
        for name in call.values("--output").filter(|name| name.text != "-") {
            self.touch(&if call.has("--output-dir") { inside(folder, name) } else { name.clone() }, Access::Write)?;
        }
        let saves =
            call.has("--remote-name") || call.name == "wget" && !call.has("--output-document") && !call.has("--spider");
        for url in &call.operands {
            if let Some(path) = url.text.strip_prefix("file://") {
                self.touch(&url.derive(path), Access::Read)?;
            }
            if saves {
                let name = text::base_name(url.text.split(['?', '#']).next().unwrap_or_default());
                self.touch(&inside(folder, &Text { glob: false, ..url.derive(name) }), Access::Write)?;
            }
        }
        Ok(())
    }

    /// Of expect's Tcl, only the commands that start a program are followed.
    pub(super) fn expect(&mut self, call: &Invocation) -> Done {
        let input = self.shell.input.clone().filter(|_| call.roles().all(|(_, file)| file.text == "-"));
        for code in call.values_of(Role::Code).chain(&input) {
            for command in code.text.split([';', '\n']) {
                if let Some(("spawn" | "exec" | "system", line)) = command.trim_start().split_once(' ') {
                    self.script_of_code(line.trim_start().trim_start_matches("-noecho"))?;
                }
            }
        }
        Ok(())
    }
}
