//! Arithmetic, where bash evaluates what a variable holds and runs the substitutions in a subscript.

use super::expand::Context;
use super::state::Value;
use crate::Error;
use crate::analysis::{Analysis, Done, STEP};
use crate::syntax::lexical;
use crate::text::{PLAIN, Text, UNKNOWN};

impl Analysis<'_> {
    /// Expands and evaluates an arithmetic expression. Single quotes do not quote there.
    pub(super) fn arithmetic(&mut self, expression: &str) -> Result<Text, Error> {
        let expanded = self.joined(expression, Context::Quoted)?;
        self.evaluate(&expanded.text)?;
        Ok(expanded)
    }

    /// bash evaluates the value of each variable in an expression as another expression.
    pub(super) fn evaluate(&mut self, expression: &str) -> Done {
        let mut pending = vec![expression.to_owned()];
        let mut seen = std::collections::BTreeSet::new();
        while let Some(expression) = pending.pop() {
            self.spend(STEP + expression.len())?;
            self.evaluate_subscripts(&expression);
            let assigns =
                expression.replace("==", "").contains('=') || expression.contains("++") || expression.contains("--");
            let names = expression.split(|character: char| !character.is_ascii_alphanumeric() && character != '_');
            for name in names.filter(|name| lexical::name_length(name) > 0) {
                if seen.insert(name.to_owned()) {
                    pending.extend(self.shell.state.texts(name).map(|value| value.text.clone()));
                }
                if assigns {
                    self.spend(STEP)?;
                    match self.shell.state.get(name) {
                        [Value::Ambient] if name.starts_with(char::is_lowercase) => {
                            self.shell.state.set(name, Text::new(PLAIN))
                        }
                        _ => self.shell.state.allow(name, &[Text::new(PLAIN).into()]),
                    }
                }
            }
        }
        Ok(())
    }

    /// bash runs the substitutions in a subscript, even one that was quoted.
    pub(super) fn evaluate_subscripts(&mut self, text: &str) {
        let subscript = text.split_once('[').map_or("", |(_, subscript)| subscript);
        if subscript.contains(['$', '`']) || subscript.contains(UNKNOWN) && subscript.contains('(') {
            self.hide_unexplained("bash runs the substitutions in an array subscript");
        }
    }
}
