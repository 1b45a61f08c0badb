//! awk names files after `>` and `<`, and commands next to `|` and in `system`.

use sandgate_model::Access;

use super::interpreter::script_of_code;
use super::table::Role;
use super::{Host, Invocation};
use crate::error::Done;
use crate::inline::Language;
use crate::inline::tokens::Token::{self, Close, Line, Mark, Name, Open};
use crate::inline::tokens::tokens;
use crate::streams;
use crate::text::{PLAIN, Text};

pub fn awk(host: &mut impl Host, call: &Invocation) -> Done {
    for code in call.all_of(Role::Code).filter(|code| code.text.contains('"')) {
        let mut prints = false;
        let tokens = [&[Mark(b';'); 2], tokens(&code.text, Language::Other).as_slice(), &[Mark(b';'); 2]].concat();
        for window in tokens.windows(5) {
            match window {
                [_, _, Name("print" | "printf"), ..] => prints = true,
                [_, _, Mark(b';') | Open(b'{', _) | Line { .. }, ..] | [_, _, Close, Name(_), _] => prints = false,
                [_, Mark(b'>'), Token::String(path), ..] if prints => {
                    host.touch(&Text::new(path.body), Access::Write)?
                }
                [_, Mark(b'<'), Token::String(path), ..] => host.touch(&Text::new(path.body), Access::Read)?,
                [Name("system"), Open(..), Token::String(script), Close, _] => script_of_code(host, script.body)?,
                [Name("system"), Open(..), Token::String(start), ..] => {
                    script_of_code(host, &format!("{}{PLAIN}", start.body))?
                }
                [_, _, Token::String(script), Mark(b'|'), Name("getline")] => script_of_code(host, script.body)?,
                [_, Mark(b'|'), Token::String(script), ..] if prints => {
                    let input = streams::any_input(host.input());
                    host.with_input(Some(input), |host| script_of_code(host, script.body))?;
                }
                _ => {}
            }
        }
    }
    Ok(())
}
