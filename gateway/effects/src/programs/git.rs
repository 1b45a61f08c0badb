//! The commands that git takes from its configuration and environment.

use super::Invocation;
use crate::analysis::{Analysis, Done};
use crate::shell::Startup;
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

/// An alias from `git config` is kept with the shell's state, under a key that no variable can have.
fn alias_key(name: &str) -> String {
    format!("git {}", name.to_lowercase())
}

/// Where the arguments that `git config` gives to `git push` are kept.
const PUSH_ARGUMENTS: &str = "git  push";

/// What a remote's setting amounts to on the command line of `git push`.
fn push_argument(key: &str, value: Text) -> Option<Text> {
    match key.strip_prefix("remote.")?.rsplit_once('.')?.1 {
        "push" => Some(value),
        "mirror" if !matches!(value.text.as_str(), "false" | "no" | "off" | "0") => Some(Text::new("--mirror")),
        _ => None,
    }
}

impl Analysis<'_> {
    pub(super) fn git(&mut self, call: &Invocation) -> Done {
        let Some(subcommand) = call.subcommand.first() else { return Ok(()) };
        if let ("config", [.., key, value]) = (subcommand.text.as_str(), call.operands.as_slice()) {
            if let Some(name) = key.text.strip_prefix("alias.") {
                self.shell.state.allow(&alias_key(name), &[value.clone().into()]);
            } else if let Some(argument) = push_argument(&key.text.to_lowercase(), value.clone()) {
                self.shell.state.allow(PUSH_ARGUMENTS, &[argument.into()]);
            }
        }
        // Nothing has configured it.
        if self.shell.state.len() == 0 && call.subcommand_at == 0 {
            return Ok(());
        }
        let mut aliases: Vec<_> = self.shell.state.texts(&alias_key(&subcommand.text)).cloned().collect();
        let mut scripts: Vec<_> =
            COMMAND_VARIABLES.iter().flat_map(|name| self.shell.state.texts(name)).cloned().collect();
        let mut push_arguments: Vec<_> = self.shell.state.texts(PUSH_ARGUMENTS).cloned().collect();
        let (globals, own) = call.arguments.split_at(call.subcommand_at);
        for setting in globals.windows(2).filter(|pair| pair[0].text == "-c").map(|pair| &pair[1]) {
            let Some((key, value)) = setting.text.split_once('=') else { continue };
            let key = key.to_lowercase();
            if key.strip_prefix("alias.") == Some(&subcommand.text.to_lowercase()) {
                aliases.push(setting.derive(value));
            } else if COMMAND_SETTINGS.contains(&key.as_str()) {
                scripts.push(setting.derive(value));
            } else {
                push_arguments.extend(push_argument(&key, setting.derive(value)));
            }
        }
        push_arguments.retain(|argument| subcommand.text == "push" && !own.contains(argument));
        if !push_arguments.is_empty() {
            self.start(&[&[Text::new("git")], &own[..1], &push_arguments, &own[1..]].concat())?;
        }
        for script in &scripts {
            self.capture(|this| this.start_script(script))?;
        }
        // An alias cannot replace one of git's own commands.
        if call.root.subcommand(&subcommand.text).is_some() {
            return Ok(());
        }
        aliases.iter().try_for_each(|alias| self.git_alias(alias, globals, &own[1..]))
    }

    fn git_alias(&mut self, alias: &Text, globals: &[Text], arguments: &[Text]) -> Done {
        if let Some(script) = alias.text.strip_prefix('!') {
            let script = alias.derive(if arguments.is_empty() { script.into() } else { format!("{script} \"$@\"") });
            return self.child_shell(
                &script,
                &[&[Text::new("git")], arguments].concat(),
                Startup::default(),
                "a git alias is computed",
            );
        }
        let Some(words) = alias.literal().and_then(shlex::split) else {
            self.hide("a git alias is computed", alias);
            return Ok(());
        };
        let words: Vec<_> = words.into_iter().map(Text::new).collect();
        self.start(&[&[Text::new("git")], globals, &words, arguments].concat())
    }
}
