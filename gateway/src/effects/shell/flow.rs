//! Lists, pipelines, branches, loops and functions.

use std::mem;
use std::rc::Rc;

use super::state::{self, DIRECTORY, State, Value};
use crate::effects::analysis::{Analysis, Done, STEP};
use crate::effects::syntax::{Link, Node, lexical};
use crate::effects::text::{GUESS, PLAIN, Text};

/// A `for` over more numbers than this is followed once, for any number.
const MAX_UNROLLED_NUMBERS: usize = 8;

impl Analysis<'_> {
    pub(super) fn node(&mut self, node: &Node) -> Done {
        match node {
            Node::Simple(simple) => self.simple(simple),
            Node::Sequence(nodes) => nodes.iter().try_for_each(|node| self.node(node)),
            Node::List(first, rest) => self.list(first, rest),
            Node::Pipeline(stages) => self.pipeline(stages),
            Node::Group(body) | Node::Negated(body) => self.nested(|this| this.node(body)),
            Node::Subshell(body) => self.subshell(|this| this.node(body)),
            Node::Redirected(body, redirects) => {
                self.redirected(redirects, false, |this| this.nested(|this| this.node(body)))
            }
            Node::If(arms, otherwise) => self.nested(|this| this.branches(arms, otherwise.as_deref())),
            Node::Words(words) => words.iter().try_for_each(|word| self.single(word).map(drop)),
            Node::For { variable, words, body } => self.nested(|this| this.for_loop(variable, words, body)),
            Node::Loop(body) => self.repeat(|this| this.node(body)),
            Node::Function(name, body) => {
                if name == "exit" {
                    self.hide_unexplained("a function replaces exit");
                }
                self.shell.state.set(&state::function_key(name), Value::Function(body.clone()));
                self.shell.uncalled_functions.push(body.clone());
                self.spend(STEP)
            }
            Node::Test(source) => self.test(source),
            Node::Arithmetic(expression) => {
                self.arithmetic(expression)?;
                self.dash_subshell(expression)
            }
        }
    }

    /// Runs `inner`, which the shell may skip or repeat, so that what it writes is no longer certain.
    pub fn conditionally(&mut self, inner: impl FnOnce(&mut Self) -> Done) -> Done {
        let written = self.shell.output.as_ref().map_or(0, |output| output.text.len());
        let result = inner(self);
        if let Some(output) = &mut self.shell.output
            && output.text.len() > written
            && output.origin.is_none()
        {
            output.text.insert(written, GUESS);
            output.wild = true;
        }
        result
    }

    /// Commands are taken to succeed, tests aside. Where one fails after all, what the rest of the list would have
    /// changed may be anything.
    fn list(&mut self, first: &Node, rest: &[(Link, Node)]) -> Done {
        let mut before_previous = self.shell.state.clone();
        self.node(first)?;
        let mut previous = first;
        let mut after_failed_tests: Vec<State> = Vec::new();
        let mut after_failures: Vec<State> = Vec::new();
        for (link, node) in rest {
            let reached = self.shell.state.clone();
            if *link == Link::And {
                let stops = if is_test(previous) { &mut after_failed_tests } else { &mut after_failures };
                if !stops.last().is_some_and(|last| last.is_same(&reached)) {
                    stops.push(reached.clone());
                }
                self.conditionally(|this| this.node(node))?;
            } else {
                self.restore(before_previous)?;
                if !matches!(command_name(previous), Some("cd" | "pushd")) {
                    self.join(&reached)?;
                }
                after_failed_tests.drain(..).try_for_each(|state| self.join(&state))?;
                self.allow_failures(mem::take(&mut after_failures))?;
                let entered = self.shell.state.clone();
                self.conditionally(|this| this.node(node))?;
                match self.shell.state.is_same(&entered) && !matches!(command_name(node), Some("true" | ":")) {
                    true => self.shell.state = reached.clone(),
                    false => self.join(&reached)?,
                }
            }
            (before_previous, previous) = (reached, node);
        }
        after_failed_tests.iter().try_for_each(|state| self.join(state))?;
        self.allow_failures(after_failures)
    }

    fn allow_failures(&mut self, states: Vec<State>) -> Done {
        for mut state in states {
            if state.is_same(&self.shell.state) {
                continue;
            }
            // To join the directory too would make `mkdir x && cd x; rm -r .` a threat to the workspace.
            let directories = self.shell.state.get(DIRECTORY).to_vec();
            if state.get(DIRECTORY) != directories {
                state.set_choices(DIRECTORY, directories);
                state.allow_unknown(DIRECTORY);
            }
            self.join(&state)?;
        }
        Ok(())
    }

    fn pipeline(&mut self, stages: &[Node]) -> Done {
        let Some((last, others)) = stages.split_last() else { return Ok(()) };
        let mut outer_input = None;
        for stage in others {
            let output = self.capture(|this| this.node(stage))?;
            outer_input.get_or_insert(self.shell.input.replace(output));
        }
        let result = self.subshell(|this| this.node(last));
        self.shell.input = outer_input.flatten();
        result
    }

    fn branches(&mut self, arms: &[(Node, Node)], otherwise: Option<&Node>) -> Done {
        let mut ends = Vec::new();
        for (index, (condition, branch)) in arms.iter().enumerate() {
            let before = self.shell.state.clone();
            match index {
                0 => self.node(condition)?,
                _ => self.conditionally(|this| this.node(condition))?,
            }
            // A `cd` that failed went nowhere.
            let skipped = match condition {
                Node::Negated(inner) if command_name(inner) == Some("cd") => self.restore(before)?,
                _ if command_name(condition) == Some("cd") => before,
                _ => self.shell.state.clone(),
            };
            self.conditionally(|this| this.node(branch))?;
            let end = self.restore(skipped)?;
            ends.extend((!exits(branch)).then_some(end));
        }
        if let Some(otherwise) = otherwise {
            self.conditionally(|this| this.node(otherwise))?;
        }
        ends.iter().try_for_each(|end| self.join(end))
    }

    fn for_loop(&mut self, variable: &str, words: &[String], body: &Node) -> Done {
        let mut items = Vec::new();
        words.iter().try_for_each(|word| self.fields(word, &mut items))?;
        if items.len() > MAX_UNROLLED_NUMBERS && items.iter().all(|item| item.text.parse::<u64>().is_ok()) {
            items = vec![Text { spread: true, ..Text::new(PLAIN) }];
        }
        items.into_iter().try_for_each(|item| {
            let many = item.spread || item.glob;
            let item = Text { spread: false, ..item };
            let once = |this: &mut Self| {
                this.assign(variable, item.clone())?;
                this.node(body)
            };
            if many { self.repeat(once) } else { self.with_early_exits(once) }
        })
    }

    /// Follows a body that runs any number of times, until another round could bring nothing new.
    fn repeat(&mut self, body: impl Fn(&mut Self) -> Done) -> Done {
        for round in 0.. {
            let before = self.shell.state.clone();
            self.conditionally(|this| this.with_early_exits(&body))?;
            let after = self.restore(before.clone())?;
            self.join(&after)?;
            let mut changed = self.shell.state.differences(&before);
            changed.retain(|key| !before.may_be_anything(key));
            if changed.is_empty() {
                break;
            }
            if round > 0 {
                changed.iter().for_each(|key| self.shell.state.allow_unknown(key));
            }
        }
        Ok(())
    }

    /// An early exit may leave several loops at once, so it stays on record until its function ends.
    fn with_early_exits(&mut self, body: impl FnOnce(&mut Self) -> Done) -> Done {
        self.spend(STEP)?;
        let outer = self.shell.early_exits.take();
        body(self)?;
        if let Some(exits) = self.shell.early_exits.clone() {
            self.join(&exits)?;
        }
        outer.map_or(Ok(()), |outer| self.note_early_exit(outer))
    }

    pub(super) fn note_early_exit(&mut self, mut state: State) -> Done {
        if let Some(earlier) = &self.shell.early_exits
            && !earlier.is_same(&state)
        {
            state.join(earlier, self.site.workspace);
            self.spend(STEP * state.len())?;
        }
        self.shell.early_exits = Some(state);
        Ok(())
    }

    pub(super) fn call(&mut self, body: &Rc<Node>, arguments: Vec<Text>) -> Done {
        self.spend(self.shell.uncalled_functions.len())?;
        self.shell.uncalled_functions.retain(|other| !Rc::ptr_eq(other, body));
        let parameters = self.shell.state.get(state::PARAMETERS).to_vec();
        let (locals, early_exits) = (mem::take(&mut self.shell.locals), self.shell.early_exits.take());
        self.shell.state.set(state::PARAMETERS, Value::Words(arguments));
        self.nested(|this| this.with_early_exits(|this| this.node(body)))?;
        self.shell.state.set_choices(state::PARAMETERS, parameters);
        // A branch may have skipped the `local`, so the function's own value stays possible.
        for (name, hidden) in mem::replace(&mut self.shell.locals, locals) {
            self.shell.state.allow(&name, &hidden);
        }
        self.shell.early_exits = early_exits;
        Ok(())
    }

    fn test(&mut self, source: &str) -> Done {
        let words = lexical::words(source).unwrap_or_default();
        let evaluates = words.iter().any(|word| matches!(*word, "-eq" | "-ne" | "-lt" | "-le" | "-gt" | "-ge" | "-v"));
        for word in words {
            let value = self.single(word)?;
            if evaluates {
                self.evaluate(&value.text)?;
            }
        }
        self.dash_test(source)
    }
}

fn command_name(node: &Node) -> Option<&str> {
    match node {
        Node::Simple(simple) => simple.words.first().map(String::as_str),
        _ => None,
    }
}

fn exits(node: &Node) -> bool {
    match node {
        Node::Sequence(nodes) => nodes.last().is_some_and(exits),
        _ => command_name(node) == Some("exit"),
    }
}

/// Whether the command is there for its status, so that failing is as ordinary as succeeding.
fn is_test(node: &Node) -> bool {
    match node {
        Node::Test(_) | Node::Arithmetic(_) => true,
        Node::Negated(_) => true,
        Node::Group(inner) => is_test(inner),
        Node::Pipeline(stages) => stages.last().is_some_and(is_test),
        _ => matches!(command_name(node), Some("[" | "test" | "false" | "grep" | "command" | "which" | "type" | "cmp")),
    }
}
