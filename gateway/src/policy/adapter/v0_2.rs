//! `sandgate:policy@0.2.0`, the current interface.

use std::collections::BTreeMap;

use sandgate_model::{self as model, Operation, OperationKind};
use wasmtime::{Result, Store};

use self::generated::sandgate::policy::{
    effects,
    types::{self, Action, Actions, EgressTerms},
};
pub use self::generated::{Policy, PolicyIndices};
use super::{Answer, Call, Example, Reason, Setup};

mod generated {
    wasmtime::component::bindgen!({ path: "wit", world: "policy" });
}

super::common_conversions!();

const KINDS: [(Actions, OperationKind); 14] = [
    (Actions::EXECUTE, OperationKind::Execute),
    (Actions::UPLOAD, OperationKind::Upload),
    (Actions::DOWNLOAD, OperationKind::Download),
    (Actions::LIST, OperationKind::List),
    (Actions::EXISTS, OperationKind::Exists),
    (Actions::DELETE, OperationKind::Delete),
    (Actions::MOVE, OperationKind::Move),
    (Actions::COPY, OperationKind::Copy),
    (Actions::MAKE_FOLDER, OperationKind::MakeFolder),
    (Actions::EXTRACT, OperationKind::Extract),
    (Actions::INPUT, OperationKind::Input),
    (Actions::SIGNAL, OperationKind::Signal),
    (Actions::HTTP, OperationKind::Http),
    (Actions::EGRESS, OperationKind::Egress),
];

pub fn configure<T: Send + 'static>(
    policy: &Policy,
    store: &mut Store<T>,
    settings: &str,
) -> Result<Result<Setup, String>> {
    let example = |types::Example { command, scope, marks, rule, denied }| Example {
        command,
        scope: from_pairs(scope),
        marks: from_pairs(marks),
        rule,
        denied,
    };
    Ok(policy.call_configure(store, settings)?.map(|setup| {
        let kinds =
            KINDS.into_iter().filter(|(flag, _)| setup.interests.actions.contains(*flag)).map(|it| it.1).collect();
        Setup {
            interests: interests(setup.interests, kinds),
            examples: setup.examples.into_iter().map(example).collect(),
        }
    }))
}

pub fn check<T: Send + 'static>(policy: &Policy, store: &mut Store<T>, call: Call) -> Result<Answer> {
    let Some(action) = action(call.operation) else { return Ok(Answer::default()) };
    let answer = policy.call_check(store, &context(call.context, call.marks), &action, &lower_effects(call.effects))?;
    let reason = match answer.verdict {
        types::Verdict::Allow => None,
        types::Verdict::Deny(reason) => Some(denial(reason)),
        types::Verdict::Ask(types::Question { rule, message, tenant_may_approve }) => {
            Some(Reason { rule, message, action: super::Action::Ask { tenant_may_approve } })
        }
    };
    Ok(Answer {
        reason,
        marks: answer.marks.map(from_pairs),
        grants_egress: answer.egress.contains(EgressTerms::GRANT),
        inspects_egress: answer.egress.contains(EgressTerms::INSPECT),
    })
}

fn pairs(map: &BTreeMap<String, String>) -> Vec<types::Pair> {
    map.iter().map(|(key, value)| types::Pair { key: key.clone(), value: value.clone() }).collect()
}

fn context(context: &model::Context, marks: Option<&model::PolicyMarks>) -> types::Context {
    let entry = |(key, value, source): (&str, &str, model::ScopeSource)| types::ScopeEntry {
        key: key.into(),
        value: value.into(),
        trusted: source.is_trusted(),
    };
    types::Context {
        tenant: context.tenant.as_str().into(),
        subject: context.subject.into(),
        session: context.session.map(Into::into),
        scope: context.scope.iter().map(entry).collect(),
        workspace: context.workspace.into(),
        home: context.home.into(),
        time: context.time.as_second(),
        marks: marks.map(pairs).unwrap_or_default(),
    }
}

/// Opening a session is no action: it has a function of its own.
fn action(operation: &Operation) -> Option<Action> {
    let transfer = |model::Transfer { source, destination }| types::Transfer { source, destination };
    Some(match operation {
        Operation::Execute(command) => Action::Execute(types::Command {
            script: command.script.clone(),
            argv: command.argv.clone(),
            cwd: command.cwd.clone(),
            env: pairs(&command.env),
            stdin: match &command.stdin {
                model::Stdin::Closed => types::Stdin::Closed,
                model::Stdin::Text(text) => types::Stdin::Text(text.clone()),
                model::Stdin::Open => types::Stdin::Open,
                model::Stdin::Terminal => types::Stdin::Terminal,
            },
        }),
        Operation::Upload { path } => Action::Upload(path.clone()),
        Operation::Download { path } => Action::Download(path.clone()),
        Operation::List { path, .. } => Action::List(path.clone()),
        Operation::Exists { path } => Action::Exists(path.clone()),
        Operation::Delete { path, .. } => Action::Delete(path.clone()),
        Operation::Move(paths) => Action::Move(transfer(paths.clone())),
        Operation::Copy(paths) => Action::Copy(transfer(paths.clone())),
        Operation::MakeFolder { path } => Action::MakeFolder(path.clone()),
        Operation::Extract { path, .. } => Action::Extract(path.clone()),
        Operation::Input { process, text } => {
            Action::Input(types::ProcessInput { process: *process, text: text.clone() })
        }
        Operation::Signal { process, signal } => {
            Action::Signal(types::ProcessSignal { process: *process, signal: signal.clone() })
        }
        Operation::Http(request) => Action::Http(http(request)),
        Operation::Egress(request) => {
            let model::EgressRequest { host, port, method, path } = request.clone();
            Action::Egress(types::EgressRequest { host, port, method, path })
        }
        Operation::Open => return None,
    })
}

fn lower_effects(found: &model::Effects) -> effects::Effects {
    let origin = |origin: &Option<model::Origin>| {
        origin.clone().map(|model::Origin { script, line, stored }| effects::Origin { script, line, stored })
    };
    let run = |run: &model::Run| effects::Run {
        program: run.program.clone(),
        arguments: run.arguments.iter().map(word).collect(),
        subcommand: run.subcommand.iter().map(word).collect(),
        options: run.options.iter().map(flag).collect(),
        operands: run.operands.iter().map(word).collect(),
        variables: run.variables.iter().map(variable).collect(),
        directory: run.directory.clone(),
        piped_from: run.piped_from.clone(),
        input: run.input.clone(),
        elsewhere: run.elsewhere.clone(),
        origin: origin(&run.origin),
    };
    let file = |file: &model::File| effects::File {
        path: file.path.clone(),
        access: access(file.access),
        recursive: file.recursive,
        pattern: file.pattern,
        includes: file.includes.clone(),
        excludes: file.excludes.clone(),
        excluded_folders: file.excluded_folders.clone(),
        origin: origin(&file.origin),
    };
    let hidden = |hidden: &model::Hidden| effects::Hidden {
        reason: hidden.reason.clone(),
        sources: hidden.sources.clone(),
        origin: origin(&hidden.origin),
    };
    effects::Effects {
        runs: found.runs.iter().map(run).collect(),
        files: found.files.iter().map(file).collect(),
        hidden: found.hidden.iter().map(hidden).collect(),
        secrets: found.secrets.clone(),
    }
}
