//! `sh` may be dash, which takes some of bash's syntax for commands. `&>` and `<<$'E'` are dealt with in `syntax`.

use std::mem;

use super::{State, UNFAITHFUL};
use crate::analysis::{Analysis, Done, STEP};
use crate::text::Text;
use crate::{Error, syntax};

#[derive(Default)]
pub struct Reading {
    /// The current script has a `$'…'` with `\'` inside.
    pub saw_escaped_quote: bool,
    /// What is being followed is dash's reading of an expression.
    in_expression: bool,
    /// The expression has `>=` or `<=`, so `$a >= b` comes to the words `$a b`.
    has_bound: bool,
}

impl Analysis<'_> {
    /// dash has no `$'…'`, so the quote ends at `\'`.
    pub(super) fn dash_quotes(&mut self, source: &str, before: State) -> Done {
        if !mem::take(&mut self.shell.dash.saw_escaped_quote) || self.shell.is_bash {
            return Ok(());
        }
        let after = self.restore(before)?;
        self.dash_reading(&source.replace("$'", "_'"))?;
        self.join(&after)
    }

    /// dash finds no program `[[`, and goes on with what follows `||` or `|`. It takes `>` for a redirect.
    pub(super) fn dash_test(&mut self, source: &str) -> Done {
        match source.strip_prefix("[[") {
            Some(rest) if rest.contains(['|', '>', '<', ';', '\n']) => self.dash_expression(&format!("false{rest}")),
            _ => Ok(()),
        }
    }

    /// dash takes `$[…]` for text, so an operator or a space in it ends the word.
    pub(super) fn dash_old_arithmetic(&mut self, expression: &str) {
        if !self.shell.is_bash && expression.contains([';', '&', '|', '<', '>', '\n', '#', '\'', '"', ' ', '\t']) {
            self.hide_unexplained(UNFAITHFUL);
        }
    }

    /// Whether `words` are dash's reading of an operand such as `"$a" = b`, `a[1]` or `-f x`, which starts nothing of use.
    pub(super) fn is_comparison(&self, words: &[Text]) -> bool {
        self.shell.dash.in_expression
            && match words {
                [first, ..] if first.literal().is_some() && !first.glob => {
                    first.text.starts_with(['-', '=', '!', '+', '*', '%', ']']) || first.text == "/"
                }
                [_, second, ..] => self.shell.dash.has_bound || !second.prefix().starts_with(char::is_alphabetic),
                _ => true,
            }
    }

    /// dash takes `((…))` for two subshells, and so runs what bash evaluates.
    pub(super) fn dash_expression(&mut self, source: &str) -> Done {
        if self.shell.is_bash {
            return Ok(());
        }
        // dash runs nothing of a command that it cannot parse, but it has run the lines before.
        let mut lines = source;
        while lines.contains('\n') && matches!(syntax::parse(lines, self.depth_left()), Err(Error::Unparsable(_))) {
            self.spend(4 * STEP + lines.len())?;
            lines = lines.rsplit_once('\n').unwrap_or_default().0;
        }
        let outer = mem::replace(&mut self.shell.dash.in_expression, true);
        self.shell.dash.has_bound = lines.contains(">=") || lines.contains("<=");
        let result = self.subshell(|this| this.dash_reading(lines));
        self.shell.dash.in_expression = outer;
        result
    }

    fn dash_reading(&mut self, source: &str) -> Done {
        match self.conditionally(|this| this.nested(|this| this.script(source))) {
            Err(Error::Unparsable(_)) => {
                // The lines before the error have run.
                if source.trim_end().contains('\n') {
                    self.hide_unexplained(UNFAITHFUL);
                }
                Ok(())
            }
            other => other,
        }
    }
}
