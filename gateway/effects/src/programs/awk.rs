//! awk names files after `>` and `<`, and commands next to `|` and in `system`.

use sandgate_model::Access;

use super::interpreter::script_of_code;
use super::table::ArgumentRole;
use super::{Host, Invocation};
use crate::error::Done;
use crate::inline::ScriptLanguage;
use crate::inline::tokens::CodeToken::{self, Close, Line, Mark, Name, Open};
use crate::inline::tokens::tokens;
use crate::streams;
use crate::text::{PLAIN, Text};

pub fn awk(host: &mut impl Host, call: &Invocation) -> Done {
    let mut programs: Vec<_> = call.all_of(ArgumentRole::Code).cloned().collect();
    for file in call.values("-f") {
        programs.push(host.read_file(file)?);
    }
    for code in programs.iter().filter(|code| code.text.contains('"')) {
        host.spend(code.text.len())?;
        let mut prints = false;
        let tokens =
            [&[Mark(b';'); 2], tokens(&code.text, ScriptLanguage::Other).as_slice(), &[Mark(b';'); 2]].concat();
        for window in tokens.windows(5) {
            match window {
                [_, _, Name("print" | "printf"), ..] => prints = true,
                [_, _, Mark(b';') | Open(b'{', _) | Line { .. }, ..] | [_, _, Close, Name(_), _] => prints = false,
                [_, Mark(b'>'), CodeToken::String(path), ..] if prints => {
                    host.touch(&Text::new(path.body), Access::Write)?
                }
                [_, Mark(b'<'), CodeToken::String(path), ..] => host.touch(&Text::new(path.body), Access::Read)?,
                [Name("system"), Open(..), CodeToken::String(script), Close, _] => script_of_code(host, script.body)?,
                [Name("system"), Open(..), CodeToken::String(start), ..] => {
                    script_of_code(host, &format!("{}{PLAIN}", start.body))?
                }
                [_, _, CodeToken::String(script), Mark(b'|'), Name("getline")] => script_of_code(host, script.body)?,
                [_, Mark(b'|'), CodeToken::String(script), ..] if prints => {
                    let input = streams::any_input(host.input());
                    host.with_input(Some(input), |host| script_of_code(host, script.body))?;
                }
                _ => {}
            }
        }
    }
    Ok(())
}
