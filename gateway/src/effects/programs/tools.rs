//! Programs whose files a table cannot describe.

use super::Invocation;
use super::files::inside;
use super::table::Role;
use crate::effects::Access;
use crate::effects::analysis::{Analysis, Done};
use crate::effects::shell::unless_unparsable;
use crate::effects::text::{self, Text};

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

    /// sed's own commands can read (`r`), write (`w`) and run (`e`).
    pub(super) fn sed(&mut self, call: &Invocation) -> Done {
        let operand = call.roles().filter(|(role, _)| *role == Role::Code).map(|(_, script)| script);
        for script in call.values_of(Role::Code).chain(operand) {
            let mut rest = script.text.as_str();
            while let Some((command, argument, after)) = sed_command(rest) {
                let argument = script.derive(argument.trim_start().trim_end_matches('\\'));
                match command {
                    'r' | 'R' => self.touch(&argument, Access::Read)?,
                    'w' | 'W' => self.touch(&argument, Access::Write)?,
                    'e' if argument.text.is_empty() => self.hide_unexplained("sed runs its input as commands"),
                    'e' => unless_unparsable(self.start_script(&argument))?,
                    _ => {}
                }
                rest = after;
            }
        }
        Ok(())
    }
}

/// The next command that matters, its argument, and the rest of the script. The flags of `s` count as commands.
fn sed_command(mut script: &str) -> Option<(char, &str, &str)> {
    loop {
        let mut characters = script.chars();
        let command = characters.next()?;
        let rest = characters.as_str();
        let (line, after) = rest.split_once('\n').unwrap_or((rest, ""));
        script = match command {
            '/' => past(rest, '/')?,
            '\\' => characters.next().and_then(|delimiter| past(characters.as_str(), delimiter))?,
            's' | 'y' => {
                let delimiter = characters.next()?;
                let flags = past(past(characters.as_str(), delimiter)?, delimiter)?;
                flags.trim_start_matches(|flag: char| flag.is_ascii_digit() || "gpiImM".contains(flag))
            }
            'r' | 'R' | 'w' | 'W' | 'e' => return Some((command, line, after)),
            // Their text goes on for as long as lines end in a backslash.
            'a' | 'i' | 'c' => {
                let length: usize =
                    rest.split_inclusive('\n').take_while(|line| line.ends_with("\\\n")).map(str::len).sum();
                rest[length..].split_once('\n')?.1
            }
            '#' => after,
            ':' | 'b' | 't' | 'T' => rest.split_once([';', '\n'])?.1,
            _ if command.is_ascii() => rest,
            // Part of the script is unknown.
            _ => return None,
        };
    }
}

/// What follows the next `delimiter` that is not escaped.
fn past(text: &str, delimiter: char) -> Option<&str> {
    let mut characters = text.chars();
    loop {
        match characters.next()? {
            '\\' => drop(characters.next()),
            character if character == delimiter => return Some(characters.as_str()),
            _ => {}
        }
    }
}
