//! awk names files after `>` and `<`, and commands next to `|` and in `system`.

use super::survey::continued;
use super::tokens::Token::{self, Mark, Name};
use super::tokens::tokens;
use crate::Access;
use crate::analysis::{Analysis, Done};
use crate::programs::Invocation;
use crate::programs::table::Role;
use crate::text::Text;

impl Analysis<'_> {
    pub fn awk(&mut self, call: &Invocation) -> Done {
        for code in call.all_of(Role::Code).filter(|code| code.text.contains('"')) {
            let mut prints = false;
            let tokens = [&[Mark(b';'); 2], tokens(&code.text, "#").as_slice(), &[Mark(b';'); 2]].concat();
            for window in tokens.windows(5) {
                match window {
                    [_, _, Name("print" | "printf"), ..] => prints = true,
                    [_, _, Mark(b';' | b'}'), ..] => prints = false,
                    [_, Mark(b'>'), Token::String(path), ..] if prints => {
                        self.touch(&Text::new(*path), Access::Write)?
                    }
                    [_, Mark(b'<'), Token::String(path), ..] => self.touch(&Text::new(*path), Access::Read)?,
                    [Name("system"), Mark(b'('), Token::String(script), next, _] => {
                        self.script_of_code(&continued(script, next))?
                    }
                    [_, _, Token::String(script), Mark(b'|'), Name("getline")] => self.script_of_code(script)?,
                    [_, Mark(b'|'), Token::String(script), ..] if prints => {
                        self.with_input(Some(self.any_input()), |this| this.script_of_code(script))?
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }
}
