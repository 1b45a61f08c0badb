//! Compound commands: pipelines, loops and functions.

use std::mem;
use std::rc::Rc;

use super::state::{self, State, Value};
use crate::Access;
use crate::analysis::{Analysis, Done, STEP};
use crate::syntax::{Node, lexical};
use crate::text::{GUESS, PLAIN, Text};

/// A `for` over more numbers than this is followed once, for any number.
const MAX_UNROLLED_NUMBERS: usize = 8;

impl Analysis<'_> {
    pub(super) fn node(&mut self, node: &Node) -> Done {
        self.ignore_failure()?;
        let readers = self.shell.readers.len();
        self.command(node)?;
        // What `exec > >(…)` starts goes on to read from the commands after it.
        if node.command_name() == Some("exec") { Ok(()) } else { self.follow_readers(readers) }
    }

    fn command(&mut self, node: &Node) -> Done {
        match node {
            Node::Simple(simple) => self.simple(simple),
            Node::Sequence(nodes) => nodes.iter().try_for_each(|node| self.node(node)),
            Node::List(first, rest) => self.list(first, rest),
            Node::Pipeline(stages) => self.pipeline(stages),
            Node::Group(body) => self.nested(|this| this.node(body)),
            Node::Negated(body) => self.nested(|this| this.tested(body)).and_then(|unmoved| self.strand(&unmoved)),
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
                self.dash_expression(expression)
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

    fn for_loop(&mut self, variable: &str, words: &[String], body: &Node) -> Done {
        let mut items = Vec::new();
        words.iter().try_for_each(|word| self.fields(word, &mut items))?;
        items.iter().filter(|item| item.glob).try_for_each(|item| self.touch(item, Access::Name))?;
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
