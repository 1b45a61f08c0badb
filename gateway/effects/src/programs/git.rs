//! The commands that git takes from its configuration and environment.

use super::{Host, Invocation, Startup, launch};
use crate::error::Done;
use crate::text::Text;

const COMMAND_SETTINGS: [&str; 7] = [
    "core.sshcommand",
    "core.pager",
    "core.editor",
    "core.fsmonitor",
    "core.askpass",
    "sequence.editor",
    "diff.external",
];

const COMMAND_VARIABLES: [&str; 6] =
    ["GIT_SSH_COMMAND", "GIT_PAGER", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR", "GIT_EXTERNAL_DIFF", "GIT_ASKPASS"];

/// Where the values of those settings are kept.
const COMMANDS_KEY: &str = "git commands";

/// An alias from `git config` is kept with the shell's state, under a key that no variable can have.
fn alias_key(name: &str) -> String {
    format!("git alias {}", name.to_lowercase())
}

/// Where the arguments that a remote's settings add to `git push` are kept. An empty name stands for any remote.
fn push_key(remote: &str) -> String {
    format!("git push {remote}")
}

pub fn git(host: &mut impl Host, call: &Invocation) -> Done {
    let Some(subcommand) = call.subcommand.first() else { return Ok(()) };
    match (subcommand.text.as_str(), call.operands.as_slice()) {
        ("config", [.., key, value]) => configure(host, &key.text, value),
        ("remote", [name, ..]) if call.has("--mirror") && call.values("--mirror").all(|it| it.text != "fetch") => {
            configure(host, &format!("remote.{}.mirror", name.text), &Text::new("true"));
        }
        ("clone", _) if call.has("--mirror") => configure(host, "remote.provenance.mirror", &Text::new("true")),
        _ => {}
    }
    let settings = own_settings(host, call);
    if settings.is_empty() {
        return follow_settings(host, call, subcommand);
    }
    host.subshell(|host| {
        settings.iter().for_each(|(key, value)| configure(host, key, value));
        follow_settings(host, call, subcommand)
    })
}

/// The settings that hold only for this call: those of `-c` and of the environment.
fn own_settings(host: &impl Host, call: &Invocation) -> Vec<(String, Text)> {
    let globals = call.arguments[..call.subcommand_at].windows(2);
    let mut pairs: Vec<_> = globals.filter(|pair| pair[0].text == "-c").map(|pair| pair[1].clone()).collect();
    for list in host.values("GIT_CONFIG_PARAMETERS") {
        pairs.extend(shlex::split(&list.text).into_iter().flatten().map(|pair| list.derive(pair)));
    }
    let split =
        pairs.iter().filter_map(|pair| pair.text.split_once('=').map(|(key, value)| (key.into(), pair.derive(value))));
    let mut settings: Vec<_> = split.collect();
    for index in (0..).take_while(|_| !host.values("GIT_CONFIG_COUNT").is_empty()) {
        let Some(key) = host.values(&format!("GIT_CONFIG_KEY_{index}")).pop() else { break };
        settings.extend(
            host.values(&format!("GIT_CONFIG_VALUE_{index}")).into_iter().map(|value| (key.text.clone(), value)),
        );
    }
    settings
}

fn configure(host: &mut impl Host, key: &str, value: &Text) {
    let key = key.to_lowercase();
    if let Some(name) = key.strip_prefix("alias.") {
        host.remember(&alias_key(name), value.clone());
    } else if COMMAND_SETTINGS.contains(&key.as_str()) {
        host.remember(COMMANDS_KEY, value.clone());
    } else if let Some((remote, setting)) = key.strip_prefix("remote.").and_then(|rest| rest.rsplit_once('.')) {
        let argument = match setting {
            "push" => value.clone(),
            "mirror" if !matches!(value.text.as_str(), "false" | "no" | "off" | "0") => Text::new("--mirror"),
            _ => return,
        };
        host.remember(&push_key(remote), argument.clone());
        host.remember(&push_key(""), argument);
    }
}

fn follow_settings(host: &mut impl Host, call: &Invocation, subcommand: &Text) -> Done {
    let (globals, own) = call.arguments.split_at(call.subcommand_at);
    if subcommand.text == "push" {
        let remote = call.operands.first().and_then(Text::literal).unwrap_or_default().to_lowercase();
        let mut added = host.values(&push_key(&remote));
        added.retain(|argument| !own.contains(argument));
        if !added.is_empty() {
            launch::start(host, &[&[Text::new("git")], own, &added].concat())?;
        }
    }
    let keys = COMMAND_VARIABLES.iter().chain([&COMMANDS_KEY]).filter(|_| subcommand.text != "config");
    for script in keys.flat_map(|key| host.values(key)).collect::<Vec<_>>() {
        host.capture(|host| launch::start_script(host, &script))?;
    }
    // An alias cannot replace one of git's own commands.
    if call.root.subcommand(&subcommand.text).is_some() {
        return Ok(());
    }
    host.values(&alias_key(&subcommand.text)).iter().try_for_each(|alias| git_alias(host, alias, globals, &own[1..]))
}

fn git_alias(host: &mut impl Host, alias: &Text, globals: &[Text], arguments: &[Text]) -> Done {
    if let Some(script) = alias.text.strip_prefix('!') {
        let script = alias.derive(if arguments.is_empty() { script.into() } else { format!("{script} \"$@\"") });
        return host.child_shell(
            &script,
            &[&[Text::new("git")], arguments].concat(),
            Startup::default(),
            "a git alias is computed",
        );
    }
    let Some(words) = alias.literal().and_then(shlex::split) else {
        host.recorder().hide("a git alias is computed", alias);
        return Ok(());
    };
    let words: Vec<_> = words.into_iter().map(Text::new).collect();
    launch::start(host, &[&[Text::new("git")], globals, &words, arguments].concat())
}
