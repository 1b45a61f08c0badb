//! A simple command: its assignments, and whether its name is an alias, a function or a program.

use super::state::{self, Value};
use super::variables::Assignment;
use crate::analysis::{Analysis, Done, STEP};
use crate::syntax::Simple;
use crate::text::Text;

/// A command is followed for every combination of values of this many variables. Any others count as unknown.
const MAX_FORKS: usize = 4;

impl Analysis<'_> {
    pub(super) fn simple(&mut self, command: &Simple) -> Done {
        let undecided = self.shell.state.undecided().len();
        self.spend(STEP + undecided)?;
        let texts = || command.words.iter().chain(command.redirects.iter().map(|redirect| &redirect.target));
        let undecided = self.shell.state.undecided().find(|name| texts().any(|text| mentions(text, name)));
        let Some(name) = undecided.filter(|_| self.shell.forks < MAX_FORKS).cloned() else {
            return self.decided(command);
        };
        let (before, input) = (self.shell.state.clone(), self.shell.input.clone());
        let mut ends = Vec::new();
        self.shell.forks += 1;
        let result = before.get(&name).iter().try_for_each(|value| {
            self.shell.state.set(&name, value.clone());
            self.shell.input.clone_from(&input);
            self.conditionally(|this| this.nested(|this| this.simple(command)))?;
            ends.push(self.restore(before.clone())?);
            Ok(())
        });
        self.shell.forks -= 1;
        result?;
        self.shell.state = ends.remove(0);
        ends.iter().try_for_each(|end| self.join(end))
    }

    fn decided(&mut self, command: &Simple) -> Done {
        let assignments = command.words.iter().take_while(|word| Assignment::parse(word).is_some()).count();
        let (assignments, written) = command.words.split_at(assignments);
        self.expand_alias(assignments, written, command)?;

        let declares = written.first().is_some_and(|name| super::builtins::is_declaration(name));
        let mut words = Vec::with_capacity(written.len());
        for word in written {
            match declares.then(|| Assignment::parse(word)).flatten() {
                Some(assignment) => words.push(self.declared(&assignment)?),
                None => self.fields(word, &mut words)?,
            }
        }
        let lasting = matches!(words.as_slice(), [only] if only.text == "exec");
        self.redirected(&command.redirects, lasting, |this| match words.is_empty() {
            true => assignments.iter().filter_map(|word| Assignment::parse(word)).try_for_each(|it| this.perform(&it)),
            false => this.with_variables(assignments, &words),
        })?;
        // With no command, dash redirects first and bash assigns first.
        if words.is_empty() && !assignments.is_empty() {
            self.redirected(&command.redirects, false, |_| Ok(()))?;
        }
        Ok(())
    }

    /// Runs `words` with `assignments` in their environment.
    fn with_variables(&mut self, assignments: &[String], words: &[Text]) -> Done {
        let mut hidden = Vec::new();
        for assignment in assignments.iter().filter_map(|word| Assignment::parse(word)) {
            let state = &self.shell.state;
            hidden.push((assignment.name, state.get(assignment.name).to_vec(), state.is_exported(assignment.name)));
            self.perform(&assignment)?;
            self.shell.state.export(assignment.name, true);
        }
        self.function_or_program(words)?;
        for (name, values, exported) in hidden.into_iter().rev() {
            match super::builtins::keeps_assignments(&words[0].text) {
                true => self.shell.state.allow(name, &values),
                false => self.shell.state.set_choices(name, values),
            }
            self.shell.state.export(name, exported);
        }
        Ok(())
    }

    fn function_or_program(&mut self, words: &[Text]) -> Done {
        if self.is_comparison(words) {
            return Ok(());
        }
        if self.shell.state.len() == 0 {
            return self.run(words);
        }
        let choices = self.shell.state.get(&state::function_key(&words[0].text)).to_vec();
        let start = |this: &mut Self, choice: &Value| match choice {
            Value::Function(body) => this.call(body, words[1..].to_vec()),
            _ => this.run(words),
        };
        if let [only] = choices.as_slice() {
            return start(self, only);
        }
        let before = self.shell.state.clone();
        let mut ends = Vec::new();
        for choice in &choices {
            self.conditionally(|this| start(this, choice))?;
            ends.push(self.restore(before.clone())?);
        }
        ends.iter().try_for_each(|end| self.join(end))
    }

    /// Whether an alias is expanded depends on the shell and on the line, so the command is followed both ways.
    fn expand_alias(&mut self, assignments: &[String], written: &[String], command: &Simple) -> Done {
        let Some((name, arguments)) = written.split_first().filter(|_| self.shell.state.len() > 0) else {
            return Ok(());
        };
        if self.shell.aliases.contains(name) {
            return Ok(());
        }
        for mut code in self.shell.state.texts(&state::alias_key(name)).cloned().collect::<Vec<_>>() {
            // After a trailing blank the next word is open to aliases too.
            if code.text.ends_with([' ', '\t']) && arguments.first().is_some_and(|next| self.is_alias(next)) {
                self.hide_unexplained("aliases are chained");
            }
            code.text = format!("{} {} {}", assignments.join(" "), code.text, arguments.join(" "));
            let before = self.shell.state.clone();
            self.shell.aliases.push(name.clone());
            let result = self.redirected(&command.redirects, false, |this| {
                this.conditionally(|this| this.nested(|this| this.code(&code, "an alias is computed")))
            });
            self.shell.aliases.pop();
            result?;
            self.join(&before)?;
        }
        Ok(())
    }

    pub(super) fn is_alias(&self, name: &str) -> bool {
        self.shell.state.texts(&state::alias_key(name)).next().is_some()
    }
}

fn mentions(text: &str, name: &str) -> bool {
    let is_name = |character: char| character.is_ascii_alphanumeric() || character == '_';
    if name == state::DIRECTORY {
        return mentions(text, "PWD") || text.contains("$(pwd") || text.contains("`pwd");
    }
    text.split('$').skip(1).any(|rest| match name {
        state::PARAMETERS => rest
            .trim_start_matches('{')
            .starts_with(|first: char| first.is_ascii_digit() || first == '@' || first == '*'),
        _ => rest.trim_start_matches('{').strip_prefix(name).is_some_and(|after| !after.starts_with(is_name)),
    })
}
