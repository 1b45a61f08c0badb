//! `&&`, `||` and `if`: what runs after a command succeeds, and what after it fails.

use std::mem;

use super::Place;
use super::state::{self, DIRECTORY, State, Value};
use crate::Error;
use crate::analysis::{Analysis, Done};
use crate::syntax::{Link, Node};

impl Analysis<'_> {
    /// Follows a command whose status is looked at, and gives where the shell is if a `cd` has made it fail.
    pub(super) fn tested(&mut self, node: &Node) -> Result<Vec<Place>, Error> {
        let outer = mem::replace(&mut self.shell.is_tested, true);
        let result = self.node(node);
        self.shell.is_tested = outer;
        result.map(|()| mem::take(&mut self.shell.unmoved))
    }

    /// Commands are taken to succeed, tests and `cd` aside. Where one fails after all, what the rest of the list would
    /// have changed may be anything.
    pub(super) fn list(&mut self, first: &Node, rest: &[(Link, Node)]) -> Done {
        let mut before_previous = self.shell.state.clone();
        let mut unmoved = self.tested(first)?;
        let mut previous = first;
        let mut after_failed_tests: Vec<State> = Vec::new();
        let mut after_failures: Vec<State> = Vec::new();
        for (index, (link, node)) in rest.iter().enumerate() {
            let reached = self.shell.state.clone();
            let mut newly_unmoved = Vec::new();
            let follow = |this: &mut Self| {
                newly_unmoved = match index + 1 < rest.len() {
                    true => this.tested(node)?,
                    false => this.node(node).map(|()| mem::take(&mut this.shell.unmoved))?,
                };
                Ok(())
            };
            if *link == Link::And {
                let stops = if is_test(previous) { &mut after_failed_tests } else { &mut after_failures };
                if !stops.last().is_some_and(|last| last.is_same(&reached)) {
                    stops.push(reached.clone());
                }
                self.conditionally(follow)?;
            } else {
                self.restore(before_previous)?;
                if !is_move(previous) {
                    self.join(&reached)?;
                }
                after_failed_tests.drain(..).try_for_each(|state| self.join(&state))?;
                self.allow_failures(mem::take(&mut after_failures))?;
                self.strand(&unmoved)?;
                let entered = self.shell.state.clone();
                self.conditionally(follow)?;
                let changed_nothing = self.shell.state.is_same(&entered);
                match changed_nothing && !matches!(node.command_name(), Some("true" | ":")) || exits(node) {
                    true => self.shell.state = reached.clone(),
                    false => self.join(&reached)?,
                }
                if !self.leaves(node) {
                    self.strand(&unmoved)?;
                } else if self.shell.state.get(DIRECTORY) != reached.get(DIRECTORY) {
                    self.shell.state.set_choices(DIRECTORY, reached.get(DIRECTORY).to_vec());
                }
                unmoved.clear();
            }
            unmoved.append(&mut newly_unmoved);
            (before_previous, previous) = (reached, node);
        }
        self.shell.unmoved = unmoved;
        after_failed_tests.iter().try_for_each(|state| self.join(state))?;
        self.allow_failures(after_failures)
    }

    fn allow_failures(&mut self, states: Vec<State>) -> Done {
        for mut state in states {
            if state.is_same(&self.shell.state) {
                continue;
            }
            // To join the directory too would make `cd .cognition && ls && cd ..; touch a` a threat.
            let directories = self.shell.state.get(DIRECTORY).to_vec();
            if state.get(DIRECTORY) != directories {
                state.set_choices(DIRECTORY, directories);
                state.allow_unknown(DIRECTORY);
            }
            self.join(&state)?;
        }
        Ok(())
    }

    pub(super) fn branches(&mut self, arms: &[(Node, Node)], otherwise: Option<&Node>) -> Done {
        let mut ends = Vec::new();
        for (index, (condition, branch)) in arms.iter().enumerate() {
            let skipped = match index {
                0 => self.condition(condition)?,
                _ => {
                    let mut skipped = State::default();
                    self.conditionally(|this| this.condition(condition).map(|state| skipped = state))?;
                    skipped
                }
            };
            self.conditionally(|this| this.node(branch))?;
            self.ignore_failure()?;
            let end = self.restore(skipped)?;
            ends.extend((!exits(branch)).then_some(end));
        }
        if let Some(otherwise) = otherwise {
            self.conditionally(|this| this.node(otherwise))?;
            self.ignore_failure()?;
        }
        // The shell goes on only from the branches that do not exit.
        if otherwise.is_some_and(exits)
            && let Some(end) = ends.pop()
        {
            self.shell.state = end;
        }
        ends.iter().try_for_each(|end| self.join(end))
    }

    /// Goes on as if `condition` held, and gives the state in which it does not.
    fn condition(&mut self, condition: &Node) -> Result<State, Error> {
        if let Node::Negated(inner) = condition {
            let failed = self.nested(|this| this.condition(inner))?;
            return self.restore(failed);
        }
        let before = self.shell.state.clone();
        let unmoved = self.tested(condition)?;
        if is_move(condition) {
            return Ok(before);
        }
        let held = self.shell.state.clone();
        self.strand(&unmoved)?;
        self.restore(held)
    }

    /// Whether the commands after `node` are out of reach, as they are after `exit`, `return` or a call of `die`.
    fn leaves(&self, node: &Node) -> bool {
        last_command(node).is_some_and(|name| {
            matches!(name, "exit" | "return" | "break" | "continue")
                || matches!(self.shell.state.get(&state::function_key(name)), [Value::Function(body)] if exits(body))
        })
    }
}

fn is_move(node: &Node) -> bool {
    matches!(node.command_name(), Some("cd" | "pushd"))
}

fn last_command(node: &Node) -> Option<&str> {
    match node {
        Node::Sequence(nodes) => nodes.last().and_then(last_command),
        Node::Group(body) | Node::Redirected(body, _) => last_command(body),
        _ => node.command_name(),
    }
}

fn exits(node: &Node) -> bool {
    last_command(node) == Some("exit")
}

/// Whether the command is there for its status, so that failing is as ordinary as succeeding.
fn is_test(node: &Node) -> bool {
    match node {
        Node::Test(_) | Node::Arithmetic(_) | Node::Negated(_) => true,
        Node::Group(inner) => is_test(inner),
        Node::Pipeline(stages) => stages.last().is_some_and(is_test),
        _ => {
            matches!(node.command_name(), Some("[" | "test" | "false" | "grep" | "command" | "which" | "type" | "cmp"))
        }
    }
}
