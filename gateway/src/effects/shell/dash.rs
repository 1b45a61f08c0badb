//! `sh` may be dash, which takes some of bash's syntax for commands. `&>` and `<<$'E'` are dealt with in `syntax`.

use std::mem;

use super::{State, UNFAITHFUL};
use crate::effects::Error;
use crate::effects::analysis::{Analysis, Done};
use crate::effects::text::Text;

#[derive(Default)]
pub struct Reading {
    /// The current script has a `$'…'` with `\'` inside.
    pub saw_escaped_quote: bool,
    /// What is being followed is dash's reading of an expression.
    in_expression: bool,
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

    /// dash takes `((…))` for two subshells.
    pub(super) fn dash_subshell(&mut self, expression: &str) -> Done {
        self.dash_expression(expression)
    }

    /// dash takes `$[…]` for text, so an operator or a space in it ends the word.
    pub(super) fn dash_old_arithmetic(&mut self, expression: &str) {
        if !self.shell.is_bash && expression.contains([';', '&', '|', '<', '>', '\n', '#', '\'', '"', ' ', '\t']) {
            self.hide_unexplained(UNFAITHFUL);
        }
    }

    /// Whether `words` are dash's reading of a comparison such as `"$a" = b` or `-f x`, which starts nothing of use.
    pub(super) fn is_comparison(&self, words: &[Text]) -> bool {
        let is_operator = |word: &Text| word.text.starts_with(['-', '=', '!', '+', '*', '%', ']']) || word.text == "/";
        self.shell.dash.in_expression
            && match words {
                [first, ..] if first.literal().is_some() => is_operator(first),
                [first, rest @ ..] => !(first.wild && first.spread) && rest.first().is_none_or(is_operator),
                [] => true,
            }
    }

    fn dash_expression(&mut self, source: &str) -> Done {
        if self.shell.is_bash {
            return Ok(());
        }
        let outer = mem::replace(&mut self.shell.dash.in_expression, true);
        let result = self.subshell(|this| this.dash_reading(source));
        self.shell.dash.in_expression = outer;
        result
    }

    fn dash_reading(&mut self, source: &str) -> Done {
        match self.conditionally(|this| this.nested(|this| this.script(source))) {
            // dash runs nothing of a line that it cannot parse, but it has run the lines before.
            Err(Error::Unparsable(_)) => {
                if source.trim_end().contains('\n') {
                    self.hide_unexplained(UNFAITHFUL);
                }
                Ok(())
            }
            other => other,
        }
    }
}
