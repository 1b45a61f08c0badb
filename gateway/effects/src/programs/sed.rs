//! sed's own commands, which can read (`r`), write (`w`) and run (`e`).

use sandgate_model::Access;

use super::table::ArgumentRole;
use super::{Host, Invocation, launch};
use crate::error::{Done, unless_unparsable};

pub fn sed(host: &mut impl Host, call: &Invocation) -> Done {
    for script in call.all_of(ArgumentRole::Code) {
        let mut rest = script.text.as_str();
        while let Some((command, argument, after)) = sed_command(rest) {
            let argument = script.derive(argument.trim_start().trim_end_matches('\\'));
            match command {
                'r' | 'R' => host.touch(&argument, Access::Read)?,
                'w' | 'W' => host.touch(&argument, Access::Write)?,
                'e' if argument.text.is_empty() => host.recorder().hide_unexplained("sed runs its input as commands"),
                'e' => unless_unparsable(launch::start_script(host, &argument))?,
                _ => {}
            }
            rest = after;
        }
    }
    Ok(())
}

/// The next command that matters, its argument, and the rest of the script. The flags of `s` count as commands.
fn sed_command(mut script: &str) -> Option<(char, &str, &str)> {
    loop {
        let mut characters = script.chars();
        let command = characters.next()?;
        let rest = characters.as_str();
        let (line, after) = rest.split_once('\n').unwrap_or((rest, ""));
        script = match command {
            '/' => past(rest, '/')?,
            '\\' => characters.next().and_then(|delimiter| past(characters.as_str(), delimiter))?,
            's' | 'y' => {
                let delimiter = characters.next()?;
                let flags = past(past(characters.as_str(), delimiter)?, delimiter)?;
                flags.trim_start_matches(|flag: char| flag.is_ascii_digit() || "gpiImM".contains(flag))
            }
            'r' | 'R' | 'w' | 'W' | 'e' => return Some((command, line, after)),
            // Their text goes on for as long as lines end in a backslash.
            'a' | 'i' | 'c' => {
                let length: usize =
                    rest.split_inclusive('\n').take_while(|line| line.ends_with("\\\n")).map(str::len).sum();
                rest[length..].split_once('\n')?.1
            }
            '#' => after,
            ':' | 'b' | 't' | 'T' => rest.split_once([';', '\n'])?.1,
            _ if command.is_ascii() => rest,
            // Part of the script is unknown.
            _ => return None,
        };
    }
}

/// What follows the next `delimiter` that is not escaped.
fn past(text: &str, delimiter: char) -> Option<&str> {
    let mut characters = text.chars();
    loop {
        match characters.next()? {
            '\\' => drop(characters.next()),
            character if character == delimiter => return Some(characters.as_str()),
            _ => {}
        }
    }
}
