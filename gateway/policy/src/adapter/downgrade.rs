//! Showing a request to a module that was built for interface 0.1.
//!
//! An old rule may look at the action or at the effects, and at commands or at file transfers. So a newer operation is
//! shown as each old operation that resembles it, and the first denial counts. For example, a copy is shown as a
//! download of its source, an upload to its destination, and the command `cp`.

use std::{borrow::Cow, fmt::Write};

use sandgate_effects::{Site, StoredFiles};
use sandgate_model::{Certainty, Command, Effects, EgressRequest, Operation, Origin, Run, Stdin, Transfer};

use super::{Answer, CheckInput};
use crate::{interests::Interests, module_error::ModuleError};

/// Each line costs an analysis and a call. Long input that is not shell code as a whole is data.
const MAX_INPUT_LINES: usize = 64;

/// Whether a request holds anything that interface 0.1 cannot express.
pub fn is_needed(operation: &Operation, effects: &Effects) -> bool {
    let is_old = match operation {
        Operation::Execute(command) => has_only_text(command),
        Operation::Upload { .. }
        | Operation::Download { .. }
        | Operation::List { .. }
        | Operation::Exists { .. }
        | Operation::Http(_) => true,
        _ => false,
    };
    !is_old || !effects.scripts.is_empty() || effects.runs.iter().any(|run| run.elsewhere.is_some())
}

/// Calls `check` for each old form of the request that is within the module's interests, until one is denied.
pub fn check(
    input: CheckInput,
    interests: &Interests,
    mut check: impl FnMut(CheckInput) -> Result<Answer, ModuleError>,
) -> Result<Option<Answer>, ModuleError> {
    let site = Site { workspace: input.context.workspace, home: input.context.home };
    let mut answer = None;
    for (operation, effects) in &old_forms(input.operation, input.effects, site)? {
        if interests.cover(operation, effects)
            && answer.insert(check(CheckInput { operation, effects, ..input })?).reason.is_some()
        {
            break;
        }
    }
    Ok(answer)
}

pub(crate) fn old_forms(
    operation: &Operation,
    effects: &Effects,
    site: Site,
) -> Result<Vec<(Operation, Effects)>, ModuleError> {
    let effects = visible(effects);
    let same_effects = |operation: Operation| (operation, effects.clone());
    let upload = |path: &String| same_effects(Operation::Upload { path: path.clone() });
    let download = |path: &String| same_effects(Operation::Download { path: path.clone() });
    let command = |words: &[&str]| {
        let script = words.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" ");
        as_command(script, &effects, site).map_err(|error| ModuleError::Downgrade(error.to_string()))
    };
    Ok(match operation {
        Operation::Execute(command) if !has_only_text(command) => {
            // A rule about the start of a command's text must also see the command alone.
            vec![same_effects(Operation::script(&command.script)), same_effects(Operation::script(whole_text(command)))]
        }
        Operation::Delete { path, recursive: false } => vec![upload(path), command(&["rm", &operand(path)])?],
        Operation::Delete { path, recursive: true } => vec![upload(path), command(&["rm", "-rf", &operand(path)])?],
        Operation::Move(Transfer { source, destination }) => vec![
            download(source),
            upload(source),
            upload(destination),
            command(&["mv", &operand(source), &operand(destination)])?,
        ],
        Operation::Copy(Transfer { source, destination }) => vec![
            download(source),
            upload(destination),
            command(&["cp", "-r", &operand(source), &operand(destination)])?,
        ],
        Operation::MakeFolder { path } => vec![upload(path), command(&["mkdir", "-p", &operand(path)])?],
        Operation::Extract { path, members } => {
            // Each member has only its own effects. Otherwise the work would grow with the square of their number.
            let member = |name: &str| {
                let path = format!("{}/{name}", path.trim_end_matches('/'));
                let upload = Operation::Upload { path };
                let report = sandgate_effects::analyze(&upload, site, &sandgate_effects::StoredFiles::new());
                (upload, report.unwrap_or_default().effects)
            };
            std::iter::once(upload(path)).chain(members.iter().map(|it| member(&it.name))).collect()
        }
        // The process may be a shell, which runs the valid lines even if the whole text does not parse.
        Operation::Input { text, .. } => match as_command(text.clone(), &effects, site) {
            Ok(form) => vec![form],
            Err(_) => {
                let lines = text.lines().take(MAX_INPUT_LINES);
                let lines = lines.filter_map(|line| as_command(line.into(), &effects, site).ok());
                lines.chain([same_effects(Operation::script(text))]).collect()
            }
        },
        Operation::Signal { process, signal } => {
            vec![command(&["kill", &format!("-{}", signal.trim_start_matches("SIG")), &process.to_string()])?]
        }
        Operation::Egress(request) => match request.method.as_deref() {
            None | Some("GET") => vec![command(&["curl", &url(request)])?],
            Some(method) => vec![command(&["curl", "-X", method, &url(request)])?],
        },
        old => vec![same_effects(old.clone())],
    })
}

fn has_only_text(command: &Command) -> bool {
    command.cwd.is_none() && command.env.is_empty() && !matches!(command.stdin, Stdin::Text(_))
}

/// The text that a caller of 0.1 would have sent to give a command its folder, variables and input.
fn whole_text(command: &Command) -> String {
    let mut text = String::new();
    if let Some(cwd) = &command.cwd {
        _ = write!(text, "cd {} && ", quote(cwd));
    }
    for (name, value) in &command.env {
        _ = write!(text, "export {name}={} && ", quote(value));
    }
    match &command.stdin {
        Stdin::Text(input) => format!("{text}printf %s {} | {{ {}\n}}", quote(input), command.script),
        _ => text + &command.script,
    }
}

/// `script` as a command, with its own effects and the files and credentials of `known`.
fn as_command(script: String, known: &Effects, site: Site) -> Result<(Operation, Effects), sandgate_effects::Error> {
    let operation = Operation::script(script);
    let mut effects = visible(&sandgate_effects::analyze(&operation, site, &StoredFiles::new())?.effects);
    effects.files.extend(known.files.iter().cloned());
    effects.add_secrets(known.secrets.iter().cloned());
    Ok((operation, effects))
}

fn quote(word: &str) -> Cow<'_, str> {
    shlex::Quoter::new().allow_nul(true).quote(word).expect("only a NUL can make quoting fail")
}

/// A path in a form that no program reads as an option.
fn operand(path: &str) -> String {
    if path.starts_with('-') { format!("./{path}") } else { path.into() }
}

fn url(EgressRequest { host, port, path, .. }: &EgressRequest) -> String {
    let host = if host.contains(':') { format!("[{host}]") } else { host.clone() };
    let path = path.as_deref().unwrap_or("/");
    match port {
        80 => format!("http://{host}{path}"),
        443 => format!("https://{host}{path}"),
        _ => format!("https://{host}:{port}{path}"),
    }
}

/// The effects without those that an old rule would misread. It would take a run on another machine for a run in the
/// sandbox, and it would deny a project's own scripts for their unknown words.
fn visible(effects: &Effects) -> Effects {
    let is_stored = |origin: &Option<Origin>| origin.as_ref().is_some_and(|origin| origin.stored);
    let is_certain = |run: &Run| run.arguments.iter().all(|word| word.certainty == Certainty::Literal);
    let mut visible = effects.clone();
    let mut new_indices = Vec::new();
    let mut kept = 0;
    visible.runs.retain(|run| {
        let is_visible = run.elsewhere.is_none() && (!is_stored(&run.origin) || is_certain(run));
        new_indices.push(is_visible.then_some(kept));
        kept += u32::from(is_visible);
        is_visible
    });
    visible.files.retain(|file| !(is_stored(&file.origin) && file.path.contains('…')));
    visible.hidden.retain(|hidden| !is_stored(&hidden.origin));
    let pipes = visible.runs.iter_mut().map(|run| &mut run.piped_from);
    for indices in pipes.chain(visible.hidden.iter_mut().map(|hidden| &mut hidden.sources)) {
        *indices = indices.iter().filter_map(|index| *new_indices.get(*index as usize)?).collect();
    }
    visible
}
