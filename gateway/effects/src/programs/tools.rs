//! Programs whose effects a table cannot describe.

use sandgate_model::Access;

use super::table::ArgumentRole;
use super::{Host, Invocation, files, interpreter, launch};
use crate::error::Done;
use crate::text::{self, Text};

/// `-C` moves the members, but not the archive.
pub fn tar(host: &mut impl Host, call: &Invocation) -> Done {
    let packs = ["-c", "-r", "-u", "-A", "--delete"].iter().any(|mode| call.has(mode));
    for archive in call.values("-f").filter(|archive| archive.text != "-") {
        host.touch(archive, if packs { Access::Write } else { Access::Read })?;
    }
    launch::launch(host, call)?;
    host.subshell(|host| {
        call.values("-C").try_for_each(|directory| host.change_directory(directory))?;
        if packs {
            let removal = call.has("--remove-files").then_some(Access::Delete);
            for access in [Access::Read].into_iter().chain(removal) {
                let members = call.filters();
                call.operands.iter().try_for_each(|member| host.touch_below(member, access, Some(&members)))?;
            }
        } else if call.has("-x") && !call.has("-O") {
            files::write_into(host, &Text::new("."))?;
            let members = call.operands.iter().filter(|_| !call.has("--strip-components"));
            members.into_iter().try_for_each(|member| host.touch(member, Access::Write))?;
        }
        Ok(())
    })
}

pub fn dd(host: &mut impl Host, call: &Invocation) -> Done {
    let operand = |name| call.operands.iter().filter_map(Text::name_and_value).find(|(own, _)| *own == name);
    let content = match operand("if") {
        Some((_, source)) => host.touch(&source, Access::Read).and_then(|()| host.read_file(&source))?,
        None => host.input().cloned().unwrap_or_default(),
    };
    let Some((_, target)) = operand("of") else { return Ok(()) };
    host.touch(&target, Access::Write)?;
    host.save_file(&target, &content, false)
}

pub fn in_place(host: &mut impl Host, call: &Invocation) -> Done {
    let rewrites = call.has("--in-place") || call.has("--update") || !call.subcommand.is_empty();
    let access = if rewrites { Access::Write } else { Access::Read };
    call.values("-f").try_for_each(|file| host.touch(file, access))
}

/// A database is only read if every statement is a plain query.
pub fn sqlite(host: &mut impl Host, call: &Invocation) -> Done {
    let Some((database, statements)) = call.operands.split_first() else { return Ok(()) };
    let is_query = |statement: &str| {
        let verb = statement.split_whitespace().next().unwrap_or_default().to_lowercase();
        matches!(
            verb.as_str(),
            "" | "select" | "explain" | "show" | "describe" | ".tables" | ".schema" | ".dump" | ".indexes"
        )
    };
    let script = if statements.is_empty() { host.input().cloned() } else { Some(Text::join(statements, ";")) };
    let only_reads = call.has("-readonly") || script.is_some_and(|script| script.text.split(';').all(is_query));
    if only_reads { Ok(()) } else { host.touch(database, Access::Write) }
}

/// curl and wget name a file after its URL, and curl puts even a named one under `--output-dir`.
pub fn download(host: &mut impl Host, call: &Invocation) -> Done {
    let here = Text::new(".");
    let folder = call.values("--output-dir").chain(call.values("--directory-prefix")).last().unwrap_or(&here);
    for name in call.values("--output").filter(|name| name.text != "-") {
        save_download(host, &if call.has("--output-dir") { folder.child(name) } else { name.clone() }, call)?;
    }
    let saves =
        call.has("--remote-name") || call.name == "wget" && !call.has("--output-document") && !call.has("--spider");
    for url in &call.operands {
        if let Some(path) = url.text.strip_prefix("file://") {
            host.touch(&url.derive(path), Access::Read)?;
        }
        if saves {
            let name = text::base_name(url.text.split(['?', '#']).next().unwrap_or_default());
            save_download(host, &folder.child(&Text { glob: false, ..url.derive(name) }), call)?;
        }
    }
    Ok(())
}

fn save_download(host: &mut impl Host, path: &Text, call: &Invocation) -> Done {
    host.touch(path, Access::Write)?;
    host.save_file(path, &call.product(), false)
}

/// Of expect's Tcl, only the commands that start a program are followed.
pub fn expect(host: &mut impl Host, call: &Invocation) -> Done {
    let input = host.input().cloned().filter(|_| call.roles().all(|(_, file)| file.text == "-"));
    for code in call.values_of(ArgumentRole::Code).chain(&input) {
        for command in code.text.split([';', '\n']) {
            if let Some(("spawn" | "exec" | "system", line)) = command.trim_start().split_once(' ') {
                interpreter::script_of_code(host, line.trim_start().trim_start_matches("-noecho"))?;
            }
        }
    }
    Ok(())
}
