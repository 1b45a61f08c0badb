//! Arithmetic, where bash evaluates what a variable holds and runs the substitutions in a subscript.

use super::Shell;
use super::expand::{self, Quoting};
use super::state::Binding;
use crate::budget::STEP;
use crate::error::{Done, Error};
use crate::programs::Host;
use crate::syntax::lexical;
use crate::text::{PLAIN, Text, UNKNOWN};

/// Expands and evaluates an arithmetic expression. Single quotes do not quote there.
pub fn arithmetic(shell: &mut Shell, expression: &str) -> Result<Text, Error> {
    let expanded = expand::joined(shell, expression, Quoting::Quoted)?;
    evaluate(shell, &expanded.text)?;
    Ok(expanded)
}

/// bash evaluates the value of each variable in an expression as another expression.
pub fn evaluate(shell: &mut Shell, expression: &str) -> Done {
    let mut pending = vec![expression.to_owned()];
    let mut seen = std::collections::BTreeSet::new();
    while let Some(expression) = pending.pop() {
        shell.spend(STEP + expression.len())?;
        evaluate_subscripts(shell, &expression);
        let assigns =
            expression.replace("==", "").contains('=') || expression.contains("++") || expression.contains("--");
        let names = expression.split(|character: char| !character.is_ascii_alphanumeric() && character != '_');
        for name in names.filter(|name| lexical::name_length(name) > 0) {
            if seen.insert(name.to_owned()) {
                pending.extend(shell.state.texts(name).map(|value| value.text.clone()));
            }
            if assigns {
                shell.spend(STEP)?;
                match shell.state.get(name) {
                    [Binding::Inherited] if name.starts_with(char::is_lowercase) => {
                        shell.state.set(name, Text::new(PLAIN))
                    }
                    _ => shell.state.allow(name, &[Text::new(PLAIN).into()]),
                }
            }
        }
    }
    Ok(())
}

/// bash runs the substitutions in a subscript, even one that was quoted.
pub fn evaluate_subscripts(shell: &mut Shell, text: &str) {
    let subscript = text.split_once('[').map_or("", |(_, subscript)| subscript);
    if subscript.contains(['$', '`']) || subscript.contains(UNKNOWN) && subscript.contains('(') {
        shell.recorder.hide_unexplained("bash runs the substitutions in an array subscript");
    }
}
