//! The builtins that change the shell itself, or run text in it.

use std::borrow::Cow;

use sandgate_model::Access;

use super::state::{self, Binding, EXITS_ON_ERROR, PARAMETERS};
use super::{Shell, arithmetic, code, directory, flow, variables};
use crate::budget::STEP;
use crate::error::Done;
use crate::programs::{Host, Invocation};
use crate::syntax::lexical;
use crate::text::{GUESS, PLAIN, Text, UNKNOWN};

pub(super) fn is_declaration(name: &str) -> bool {
    matches!(name, "export" | "local" | "declare" | "typeset" | "readonly")
}

/// Whether `x=1 name` may leave `x` set, as POSIX's special builtins do.
pub(super) fn keeps_assignments(name: &str) -> bool {
    is_declaration(name)
        || matches!(name, ":" | "." | "eval" | "exec" | "set" | "shift" | "trap" | "unset" | "times" | "read")
}

/// An alias with one of these names changes how the rest is parsed.
const RESERVED: [&str; 8] = ["exit", "return", "break", "continue", "time", "function", "select", "coproc"];

pub fn builtin(shell: &mut Shell, call: &Invocation) -> Done {
    let operands = call.operands.as_slice();
    match call.name {
        "cd" | "pushd" | "popd" => directory::move_directory(shell, call),
        "eval" => {
            let mut code = Text::join(operands, " ");
            code.is_computed |= code.text.contains([UNKNOWN, GUESS]);
            shell.nested(|shell| code::follow_text(shell, &code, "eval runs computed text"))
        }
        "source" => operands.split_first().map_or(Ok(()), |(file, rest)| code::source(shell, file, rest)),
        "trap" => trap(shell, operands),
        "alias" => operands.iter().try_for_each(|operand| alias(shell, operand)),
        "set" => set(shell, call.arguments),
        "shift" => shift(shell, operands.first()),
        "shopt" => {
            shell.options.globs_match_dots |= call.has("-s") && operands.iter().any(|name| name.text == "dotglob");
            shell.options.distrusts_variables |= operands.iter().any(|name| name.text == "lastpipe");
            Ok(())
        }
        "unset" => operands.iter().try_for_each(|name| unset(shell, name, call)),
        "read" => read(shell, call),
        "mapfile" | "readarray" | "getopts" => {
            if call.has("-C") {
                shell.recorder.hide_unexplained("mapfile hands its input to a command");
            }
            let lines = shell.streams.input.as_ref().map_or_else(Text::computed, Text::unknown_derivative);
            let provenance =
                shell.input().filter(|input| input.selection().is_some()).and_then(|input| input.provenance.clone());
            let name = operands.get(usize::from(call.name == "getopts"));
            name.map_or(Ok(()), |name| {
                variables::assign_named(shell, name, Text { may_split: true, provenance, ..lines })
            })
        }
        "compgen" => call.values("-W").chain(call.values("-C")).try_for_each(|text| {
            let code = if call.has("-C") { text.clone() } else { text.derive(format!(": {}", text.text)) };
            shell.subshell(|shell| code::follow_text(shell, &code, "compgen expands computed text"))
        }),
        "let" => call.arguments.iter().try_for_each(|expression| arithmetic::evaluate(shell, &expression.text)),
        "test" | "[" => call.arguments.windows(2).try_for_each(|pair| match pair[0].text.as_str() {
            "-v" => arithmetic::evaluate(shell, &pair[1].text),
            "-e" | "-f" | "-d" | "-r" | "-w" | "-x" | "-s" | "-L" | "-h" => shell.touch(&pair[1], Access::Name),
            _ => Ok(()),
        }),
        "hash" | "enable" if call.has("-p") || call.has("-f") => {
            shell.recorder.hide_unexplained("a name is bound to another program");
            Ok(())
        }
        "break" | "continue" | "return" | "exit" => {
            shell.streams.doubt_output();
            shell.control.early_exit_count += 1;
            flow::note_early_exit(shell, shell.state.clone())?;
            if call.name == "exit" { code::run_traps(shell, 0) } else { Ok(()) }
        }
        name if is_declaration(name) => operands.iter().try_for_each(|operand| declare(shell, operand, call)),
        _ => Ok(()),
    }
}

fn trap(shell: &mut Shell, operands: &[Text]) -> Done {
    let [code, signals @ ..] = operands else { return Ok(()) };
    if signals.is_empty() && !code.may_split || code.text == "-" {
        return Ok(());
    }
    let mut assigns = false;
    shell.conditionally(|shell| {
        shell.subshell(|shell| {
            let before = shell.state.clone();
            code::follow_text(shell, code, "a trap runs computed text")?;
            assigns = shell.state.differences(&before).iter().any(|key| before.get(key) != [Binding::Inherited]);
            Ok(())
        })
    })?;
    // These run between any two commands.
    let interleaves = signals.iter().any(|signal| matches!(signal.text.as_str(), "DEBUG" | "ERR" | "RETURN"));
    shell.options.distrusts_variables |= interleaves && assigns;
    // The command's own shell would run it later, as if it were the command's own text.
    if !shell.is_in_stored_script() {
        shell.control.traps.push(code.clone());
    }
    Ok(())
}

fn alias(shell: &mut Shell, definition: &Text) -> Done {
    match definition.name_and_value() {
        Some((name, code)) if !RESERVED.contains(&name) => {
            shell.state.allow(&state::alias_key(name), &[code.into()]);
        }
        None if definition.literal().is_some() => {}
        _ => shell.recorder.hide("an alias is computed", definition),
    }
    Ok(())
}

fn set(shell: &mut Shell, mut arguments: &[Text]) -> Done {
    while let [first, rest @ ..] = arguments
        && let Some(letters) = first.literal().and_then(|word| word.strip_prefix(['-', '+']))
    {
        if letters == "-" {
            shell.state.set(PARAMETERS, Binding::Words(rest.to_vec()));
            return Ok(());
        }
        let named = rest.first().filter(|_| letters.ends_with('o'));
        let has = |letter, option| letters.contains(letter) || named.is_some_and(|name| name.text == option);
        let is_on = first.text.starts_with('-');
        shell.options.exports_all |= is_on && has('a', "allexport");
        if has('e', "errexit") {
            shell.state.set(EXITS_ON_ERROR, if is_on { Text::default().into() } else { Binding::Inherited });
        }
        arguments = &rest[usize::from(named.is_some())..];
    }
    if !arguments.is_empty() {
        shell.state.set(PARAMETERS, Binding::Words(arguments.to_vec()));
    }
    Ok(())
}

fn shift(shell: &mut Shell, count: Option<&Text>) -> Done {
    let Some(words) = shell.variables().get(PARAMETERS).map(Cow::into_owned) else { return Ok(()) };
    shell.spend(words.iter().map(|word| STEP + word.text.len()).sum())?;
    let rest = match count.map_or(Ok(1), |count| count.text.parse::<usize>()) {
        Ok(count) if count > words.len() => words,
        Ok(count) if words[..count].iter().all(|word| !word.may_split && !word.glob) => words[count..].to_vec(),
        _ if words.len() == 1 => words,
        _ => vec![Text { may_split: true, ..Text::computed() }],
    };
    shell.state.set(PARAMETERS, Binding::Words(rest));
    Ok(())
}

fn unset(shell: &mut Shell, name: &Text, call: &Invocation) -> Done {
    let function = state::function_key(&name.text);
    if shell.state.get(&function) != [Binding::Inherited] {
        shell.state.allow(&function, &[Binding::Inherited]);
    }
    if call.has("-f") {
        return Ok(());
    }
    variables::assign_named(shell, name, Text::default())?;
    if lexical::name_length(&name.text) == name.text.len() {
        shell.state.set(&name.text, Binding::Words(Vec::new()));
        shell.state.export(&name.text, false);
    }
    Ok(())
}

fn read(shell: &mut Shell, call: &Invocation) -> Done {
    let input = shell.streams.input.clone().unwrap_or_else(Text::computed);
    let unknown = match input.selection() {
        _ if input.is_plain() => input.derive(PLAIN),
        Some(_) => {
            Text { provenance: input.provenance.clone(), is_computed: input.is_computed, ..input.unknown_derivative() }
        }
        None => input.unknown_derivative(),
    };
    for name in call.operands.iter().chain(call.values("-a")) {
        variables::assign_named(shell, name, Text { may_split: call.has("-a"), ..unknown.clone() })?;
    }
    let whole_lines = call.options.iter().all(|option| option.is("-r"))
        && shell.variables().field_separators().is_some_and(|all| all.trim().is_empty());
    if let ([name], Some(lines)) = (call.operands.as_slice(), input.literal())
        && whole_lines
        && !lines.is_empty()
        && !lines.contains('\\')
    {
        shell.spend(lines.len())?;
        shell
            .state
            .set_choices(&name.text, lines.lines().take(16).map(|line| input.derive(line.trim()).into()).collect());
    }
    Ok(())
}

fn declare(shell: &mut Shell, operand: &Text, call: &Invocation) -> Done {
    if call.has("-f") || call.has("-F") || call.has("-p") {
        return Ok(());
    }
    shell.options.has_integers |= call.has("-i");
    let is_export = call.name == "export";
    shell.options.distrusts_variables |= !is_export && ["-n", "-l", "-u", "-c"].iter().any(|flag| call.has(flag));
    let (name, value) = match operand.name_and_value() {
        Some((name, value)) => (Text::new(name), Some(value)),
        None => (operand.clone(), None),
    };
    if !is_export && call.name != "readonly" {
        variables::hide_outer_value(shell, &name.text);
    }
    match value {
        Some(value) if call.has("-i") || value.text.starts_with('(') && (call.has("-a") || call.has("-A")) => {
            arithmetic::evaluate(shell, &format!("[{}", value.text))?;
            variables::assign_named(shell, &name, Text::computed())?;
        }
        Some(value) => variables::assign_named(shell, &name, value)?,
        None if lexical::name_length(&name.text) < name.text.len() => {
            variables::assign_named(shell, &name, Text::computed())?
        }
        // bash starts a local variable unset, and dash with the outer value.
        None if call.name == "local" && shell.state.texts(&name.text).count() == 1 => {
            shell.state.allow(&name.text, &[Binding::Inherited]);
        }
        None => {}
    }
    if (is_export || call.has("-x")) && name.literal().is_some() {
        shell.state.export(&name.text, !call.has("-n"));
    }
    Ok(())
}
