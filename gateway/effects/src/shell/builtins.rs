//! The builtins that change the shell itself, or run text in it.

use std::borrow::Cow;

use super::state::{self, EXITS_ON_ERROR, PARAMETERS, Value};
use crate::Access;
use crate::analysis::{Analysis, Done, STEP};
use crate::programs::Invocation;
use crate::syntax::lexical;
use crate::text::{GUESS, Text, UNKNOWN};

pub(super) fn is_declaration(name: &str) -> bool {
    matches!(name, "export" | "local" | "declare" | "typeset" | "readonly")
}

/// Whether `x=1 name` may leave `x` set, as POSIX's special builtins do.
pub(super) fn keeps_assignments(name: &str) -> bool {
    is_declaration(name)
        || matches!(name, ":" | "." | "eval" | "exec" | "set" | "shift" | "trap" | "unset" | "times" | "read")
}

/// An alias with one of these names changes how the rest is parsed.
const RESERVED: [&str; 8] = ["exit", "return", "break", "continue", "time", "function", "select", "coproc"];

impl Analysis<'_> {
    pub fn builtin(&mut self, call: &Invocation) -> Done {
        let operands = call.operands.as_slice();
        self.shell.has_sourced |= call.name == "source";
        match call.name {
            "cd" | "pushd" | "popd" => self.move_directory(call),
            "eval" => {
                let mut code = Text::join(operands, " ");
                code.wild |= code.text.contains([UNKNOWN, GUESS]);
                self.nested(|this| this.code(&code, "eval runs computed text"))
            }
            "source" => match operands.first().and_then(|file| self.streamed_script(file)) {
                Some(code) => self.nested(|this| this.code(&code, "a shell reads its script from a pipe")),
                None => Ok(()),
            },
            "trap" => self.trap(operands),
            "alias" => operands.iter().try_for_each(|operand| self.alias(operand)),
            "set" => self.set(call.arguments),
            "shift" => self.shift(operands.first()),
            "shopt" => {
                self.shell.globs_match_dots |= call.has("-s") && operands.iter().any(|name| name.text == "dotglob");
                self.shell.distrusts_variables |= operands.iter().any(|name| name.text == "lastpipe");
                Ok(())
            }
            "unset" => operands.iter().try_for_each(|name| self.unset(name, call)),
            "read" => self.read(call),
            "mapfile" | "readarray" | "getopts" => {
                if call.has("-C") {
                    self.hide_unexplained("mapfile hands its input to a command");
                }
                let lines = self.shell.input.as_ref().map_or_else(Text::wild, Text::obscured);
                let origin = self.shell.input.as_ref().and_then(|input| input.origin.clone());
                let name = operands.get(usize::from(call.name == "getopts"));
                name.map_or(Ok(()), |name| self.assign_named(name, Text { spread: true, origin, ..lines }))
            }
            "compgen" => call.values("-W").chain(call.values("-C")).try_for_each(|text| {
                let code = if call.has("-C") { text.clone() } else { text.derive(format!(": {}", text.text)) };
                self.subshell(|this| this.code(&code, "compgen expands computed text"))
            }),
            "let" => call.arguments.iter().try_for_each(|expression| self.evaluate(&expression.text)),
            "test" | "[" => call.arguments.windows(2).try_for_each(|pair| match pair[0].text.as_str() {
                "-v" => self.evaluate(&pair[1].text),
                "-e" | "-f" | "-d" | "-r" | "-w" | "-x" | "-s" | "-L" | "-h" => self.touch(&pair[1], Access::Name),
                _ => Ok(()),
            }),
            "hash" | "enable" if call.has("-p") || call.has("-f") => {
                self.hide_unexplained("a name is bound to another program");
                Ok(())
            }
            "break" | "continue" | "return" | "exit" => {
                self.doubt_output();
                self.note_early_exit(self.shell.state.clone())?;
                if call.name == "exit" { self.run_traps(0) } else { Ok(()) }
            }
            name if is_declaration(name) => operands.iter().try_for_each(|operand| self.declare(operand, call)),
            _ => Ok(()),
        }
    }

    fn trap(&mut self, operands: &[Text]) -> Done {
        let [code, signals @ ..] = operands else { return Ok(()) };
        if signals.is_empty() && !code.spread || code.text == "-" {
            return Ok(());
        }
        let mut assigns = false;
        self.conditionally(|this| {
            this.subshell(|this| {
                let before = this.shell.state.clone();
                this.code(code, "a trap runs computed text")?;
                assigns = this.shell.state.differences(&before).iter().any(|key| before.get(key) != [Value::Ambient]);
                Ok(())
            })
        })?;
        // These run between any two commands.
        let interleaves = signals.iter().any(|signal| matches!(signal.text.as_str(), "DEBUG" | "ERR" | "RETURN"));
        self.shell.distrusts_variables |= interleaves && assigns;
        self.shell.traps.push(code.clone());
        Ok(())
    }

    fn alias(&mut self, definition: &Text) -> Done {
        match definition.name_and_value() {
            Some((name, code)) if !RESERVED.contains(&name) => {
                // What it runs is reported even if its use is out of sight.
                self.subshell(|this| super::unless_unparsable(this.code(&code, "an alias is computed")))?;
                self.shell.state.allow(&state::alias_key(name), &[code.into()]);
            }
            None if definition.literal().is_some() => {}
            _ => self.hide("an alias is computed", definition),
        }
        Ok(())
    }

    fn set(&mut self, mut arguments: &[Text]) -> Done {
        while let [first, rest @ ..] = arguments
            && let Some(letters) = first.literal().and_then(|word| word.strip_prefix(['-', '+']))
        {
            if letters == "-" {
                self.shell.state.set(PARAMETERS, Value::Words(rest.to_vec()));
                return Ok(());
            }
            let named = rest.first().filter(|_| letters.ends_with('o'));
            let has = |letter, option| letters.contains(letter) || named.is_some_and(|name| name.text == option);
            let is_on = first.text.starts_with('-');
            self.shell.exports_all |= is_on && has('a', "allexport");
            if has('e', "errexit") {
                self.shell.state.set(EXITS_ON_ERROR, if is_on { Text::default().into() } else { Value::Ambient });
            }
            arguments = &rest[usize::from(named.is_some())..];
        }
        if !arguments.is_empty() {
            self.shell.state.set(PARAMETERS, Value::Words(arguments.to_vec()));
        }
        Ok(())
    }

    fn shift(&mut self, count: Option<&Text>) -> Done {
        let Some(words) = self.variable(PARAMETERS).map(Cow::into_owned) else { return Ok(()) };
        self.spend(words.iter().map(|word| STEP + word.text.len()).sum())?;
        let rest = match count.map_or(Ok(1), |count| count.text.parse::<usize>()) {
            Ok(count) if count > words.len() => words,
            Ok(count) if words[..count].iter().all(|word| !word.spread && !word.glob) => words[count..].to_vec(),
            _ if words.len() == 1 => words,
            _ => vec![Text { spread: true, ..Text::wild() }],
        };
        self.shell.state.set(PARAMETERS, Value::Words(rest));
        Ok(())
    }

    fn unset(&mut self, name: &Text, call: &Invocation) -> Done {
        let function = state::function_key(&name.text);
        if self.shell.state.get(&function) != [Value::Ambient] {
            self.shell.state.allow(&function, &[Value::Ambient]);
        }
        if call.has("-f") {
            return Ok(());
        }
        self.assign_named(name, Text::default())?;
        if lexical::name_length(&name.text) == name.text.len() {
            self.shell.state.set(&name.text, Value::Words(Vec::new()));
            self.shell.state.export(&name.text, false);
        }
        Ok(())
    }

    fn read(&mut self, call: &Invocation) -> Done {
        let input = self.shell.input.clone().unwrap_or_else(Text::wild);
        let unknown =
            Text { origin: input.origin.clone(), wild: input.wild || input.origin.is_none(), ..input.obscured() };
        for name in call.operands.iter().chain(call.values("-a")) {
            self.assign_named(name, Text { spread: call.has("-a"), ..unknown.clone() })?;
        }
        let whole_lines = call.options.iter().all(|option| option.is("-r"))
            && self.field_separators().is_some_and(|all| all.trim().is_empty());
        if let ([name], Some(lines)) = (call.operands.as_slice(), input.literal())
            && whole_lines
            && !lines.is_empty()
            && !lines.contains('\\')
        {
            self.spend(lines.len())?;
            self.shell
                .state
                .set_choices(&name.text, lines.lines().take(16).map(|line| input.derive(line.trim()).into()).collect());
        }
        Ok(())
    }

    fn declare(&mut self, operand: &Text, call: &Invocation) -> Done {
        if call.has("-f") || call.has("-F") || call.has("-p") {
            return Ok(());
        }
        self.shell.has_integers |= call.has("-i");
        let is_export = call.name == "export";
        self.shell.distrusts_variables |= !is_export && ["-n", "-l", "-u", "-c"].iter().any(|flag| call.has(flag));
        let (name, value) = match operand.name_and_value() {
            Some((name, value)) => (Text::new(name), Some(value)),
            None => (operand.clone(), None),
        };
        if !is_export && call.name != "readonly" {
            self.hide_outer_value(&name.text);
        }
        match value {
            Some(value) if call.has("-i") || value.text.starts_with('(') && (call.has("-a") || call.has("-A")) => {
                self.evaluate(&format!("[{}", value.text))?;
                self.assign_named(&name, Text::wild())?;
            }
            Some(value) => self.assign_named(&name, value)?,
            None if lexical::name_length(&name.text) < name.text.len() => self.assign_named(&name, Text::wild())?,
            // bash starts a local variable unset, and dash with the outer value.
            None if call.name == "local" && self.shell.state.texts(&name.text).count() == 1 => {
                self.shell.state.allow(&name.text, &[Value::Ambient]);
            }
            None => {}
        }
        if (is_export || call.has("-x")) && name.literal().is_some() {
            self.shell.state.export(&name.text, !call.has("-n"));
        }
        Ok(())
    }

    /// Assigns to a variable that an argument names.
    pub fn assign_named(&mut self, name: &Text, value: Text) -> Done {
        let length = lexical::name_length(&name.text);
        if length == name.text.len() {
            return self.assign(&name.text, value);
        }
        self.evaluate(&name.text)?;
        match name.literal() {
            Some(_) => self.assign(&name.text[..length], Text { spread: true, ..Text::wild() }),
            None => self.forget_variables(),
        }
    }
}
