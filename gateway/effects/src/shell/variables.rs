//! Reading and assigning variables.

use std::borrow::Cow;

use super::state::{DIRECTORY, Value};
use crate::analysis::{Analysis, Done, STEP};
use crate::syntax::lexical;
use crate::text::{ELSEWHERE, GUESS, PLAIN, Text, UNKNOWN};
use crate::{Error, Variable};

const DEFAULT_SEPARATORS: &str = " \t\n";

/// `name[subscript]+=value`, as written.
pub(super) struct Assignment<'a> {
    pub name: &'a str,
    subscript: Option<&'a str>,
    appends: bool,
    value: &'a str,
}

impl<'a> Assignment<'a> {
    pub fn parse(word: &'a str) -> Option<Self> {
        let (name, rest) = word.split_at(Some(lexical::name_length(word)).filter(|length| *length > 0)?);
        let (subscript, rest) = match rest.strip_prefix('[') {
            Some(inside) => {
                let end = inside.find("]=").into_iter().chain(inside.find("]+=")).min()?;
                (Some(&inside[..end]), &inside[end + 1..])
            }
            None => (None, rest),
        };
        let value = rest.strip_prefix('+').unwrap_or(rest).strip_prefix('=')?;
        Some(Self { name, subscript, appends: rest.starts_with('+'), value })
    }

    fn elements(&self) -> Option<&'a str> {
        self.value.strip_prefix('(')?.strip_suffix(')')
    }
}

impl Analysis<'_> {
    /// The words that a variable holds, or `None` if they are the sandbox's own.
    pub(super) fn variable(&self, name: &str) -> Option<Cow<'_, [Text]>> {
        let text = match (self.shell.state.get(name), name) {
            (_, "_") if let Some(folder) = &self.shell.last_made => {
                Text { wild: true, ..folder.derive(format!("{GUESS}{}", folder.text)) }
            }
            // bash sets these after any command.
            (_, "_" | "REPLY" | "OPTARG" | "BASH_REMATCH" | "BASH_COMMAND" | "BASH_EXECUTION_STRING" | "MAPFILE") => {
                Text::wild()
            }
            _ if self.shell.distrusts_variables && name != "IFS" => Text::wild(),
            ([Value::Words(words)], _) => return Some(words.into()),
            ([Value::Place(place)], _) => place.to_text(),
            ([Value::Ambient], "HOME") => Text::new(self.site.home),
            ([Value::Ambient], "PWD") => self.working_directory(),
            ([Value::Ambient], "0" | "SHELL" | "BASH") => Text::new(format!("/{PLAIN}/sh")),
            ([Value::Ambient], "IFS") => Text::new(DEFAULT_SEPARATORS),
            (
                [Value::Ambient],
                "#" | "?" | "!" | "$" | "RANDOM" | "SECONDS" | "LINENO" | "PPID" | "UID" | "EUID" | "USER",
            ) => Text::new(PLAIN),
            ([Value::Ambient], _) => return None,
            _ => Text::wild(),
        };
        Some(vec![text].into())
    }

    pub fn scalar(&self, name: &str) -> Text {
        self.variable(name).map_or_else(Text::ambient, |words| words.first().cloned().unwrap_or_default())
    }

    /// The characters that split fields, if they are known.
    pub(super) fn field_separators(&self) -> Option<Cow<'static, str>> {
        match self.shell.state.get("IFS") {
            [Value::Ambient] => Some(DEFAULT_SEPARATORS.into()),
            [Value::Words(words)] => words
                .first()
                .map_or(Some(DEFAULT_SEPARATORS.into()), |word| word.literal().map(|all| all.to_owned().into())),
            _ => None,
        }
    }

    /// The variables that the command has set for the next program.
    pub fn environment(&self) -> Vec<Variable> {
        let state = &self.shell.state;
        let variables =
            |name| state.texts(name).map(move |value| Variable { name: String::from(name), value: value.to_word() });
        state.environment().flat_map(variables).collect()
    }

    /// What `"$DIR"/*` comes to if the sandbox does not set the variable either, as it most likely does not.
    pub fn if_unset(&self, path: &Text) -> Option<Text> {
        let never_assigned =
            !path.wild && path.sources == [ELSEWHERE] && self.shell.forks == 0 && !self.shell.has_sourced;
        path.text
            .strip_prefix(UNKNOWN)
            .filter(|rest| never_assigned && matches!(*rest, "/" | "/*"))
            .map(|rest| path.derive(rest))
    }

    /// Forgets what a new shell does not inherit.
    pub(super) fn inherit_environment(&mut self) -> Done {
        let state = &mut self.shell.state;
        let keys = state.keys();
        for key in &keys {
            match key.as_bytes() {
                b"IFS" => state.set(key, Value::Ambient),
                _ if **key == *DIRECTORY || state.is_exported(key) || key.starts_with("git ") => {}
                // The sandbox may already export it, and bash may export a function.
                [b'A'..=b'Z' | b'(', ..] => state.allow(key, &[Value::Ambient]),
                _ => state.set(key, Value::Ambient),
            }
        }
        self.spend(STEP * keys.len())
    }

    /// Notes that the next program may not get the variables that were exported so far.
    pub fn doubt_environment(&mut self) -> Done {
        let names: Vec<_> = self.shell.state.environment().map(String::from).collect();
        names.iter().for_each(|name| self.shell.state.allow(name, &[Value::Ambient]));
        self.spend(STEP * names.len())
    }

    /// Notes that any variable may have been assigned.
    pub(super) fn forget_variables(&mut self) -> Done {
        self.shell.has_sourced = true;
        let keys = self.shell.state.keys();
        keys.iter()
            .filter(|key| lexical::name_length(key) == key.len())
            .for_each(|name| self.shell.state.allow_unknown(name));
        self.spend(STEP * keys.len())
    }

    pub fn assign(&mut self, name: &str, value: Text) -> Done {
        self.spend(STEP + value.text.len())?;
        if matches!(name, "PS0" | "PS1" | "PS2" | "PS4" | "BASH_ENV" | "ENV") {
            // A prompt can spell a dollar as `\044`.
            if value.wild || value.text.contains("\\04") || value.text.contains("\\14") {
                self.hide("a shell expands this variable again", &value);
            }
            self.nested(|this| this.here_document(&value.text))?;
        } else if name == "PROMPT_COMMAND" {
            self.subshell(|this| this.code(&value, "PROMPT_COMMAND is computed"))?;
        } else if name.starts_with("BASH_FUNC_") || matches!(name, "BASH_ALIASES" | "BASH_CMDS") {
            self.hide("a variable defines a command", &value);
        }
        if self.shell.has_integers || matches!(name, "RANDOM" | "SRANDOM" | "OPTIND" | "HISTCMD" | "SECONDS") {
            self.evaluate(&value.text)?;
        }
        self.shell.globs_match_dots |= name == "GLOBIGNORE";
        self.shell.state.set(name, value);
        if self.shell.exports_all {
            self.shell.state.export(name, true);
        }
        Ok(())
    }

    pub(super) fn perform(&mut self, assignment: &Assignment) -> Done {
        let name = assignment.name;
        if let Some(subscript) = assignment.subscript {
            self.arithmetic(subscript)?;
            let element = self.single(assignment.value)?;
            self.evaluate_subscripts(&element.text);
            return self.assign(name, Text { spread: true, ..Text::wild() });
        }
        let mut words = if assignment.appends {
            self.variable(name).map_or_else(|| vec![Text::ambient()], Cow::into_owned)
        } else {
            Vec::new()
        };
        let Some(elements) = assignment.elements() else {
            let mut value = words.into_iter().next().unwrap_or_default();
            value.push(&self.single(assignment.value)?);
            return self.assign(name, value);
        };
        let elements = lexical::words(elements).map_err(|_| Error::Unparsable("an array is not closed".into()))?;
        for element in &elements {
            self.fields(element, &mut words)?;
        }
        self.spend(STEP * words.len())?;
        self.assign(name, Text::join(&words, " "))?;
        if elements.iter().any(|element| element.starts_with('[')) {
            words.iter().try_for_each(|word| self.evaluate(&word.text))?;
            words = vec![Text { spread: true, ..Text::wild() }];
        }
        self.shell.state.set(name, Value::Words(words));
        Ok(())
    }

    /// The argument that `export` and its kin get for an assignment. An array is assigned here and now.
    pub(super) fn declared(&mut self, assignment: &Assignment) -> Result<Text, Error> {
        if assignment.elements().is_some() || assignment.subscript.is_some() || assignment.appends {
            self.hide_outer_value(assignment.name);
            self.perform(assignment)?;
            return Ok(Text::new(assignment.name));
        }
        let mut word = Text::new(format!("{}=", assignment.name));
        word.push(&self.single(assignment.value)?);
        Ok(word)
    }

    /// Makes `name` local to the current function.
    pub(super) fn hide_outer_value(&mut self, name: &str) {
        let outer = self.shell.state.get(name).to_vec();
        self.shell.locals.push((name.into(), outer));
    }
}
