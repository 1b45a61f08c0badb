//! `sandgate:policy@0.1.0`. A newer kind of operation reaches these modules in the nearest form that they know.

use sandgate_model::{self as model, Operation, OperationKind};
use wasmtime::{Result, Store};

use self::generated::sandgate::policy::{
    effects,
    types::{self, Action, Actions},
};
pub use self::generated::{Policy, PolicyIndices};
use super::{Answer, Call, Example, Setup};

mod generated {
    wasmtime::component::bindgen!({ path: "wit-0.1", world: "policy" });
}

super::common_conversions!();

pub fn configure<T: Send + 'static>(
    policy: &Policy,
    store: &mut Store<T>,
    settings: &str,
) -> Result<Result<Setup, String>> {
    let example = |types::Example { command, scope, rule, denied }| Example {
        command,
        scope: from_pairs(scope),
        marks: Default::default(),
        rule,
        denied,
    };
    Ok(policy.call_configure(store, settings)?.map(|setup| {
        let kinds = [
            (Actions::EXECUTE, OperationKind::Execute),
            (Actions::UPLOAD, OperationKind::Upload),
            (Actions::DOWNLOAD, OperationKind::Download),
            (Actions::LIST, OperationKind::List),
            (Actions::EXISTS, OperationKind::Exists),
            (Actions::HTTP, OperationKind::Http),
        ];
        let kinds =
            kinds.into_iter().filter(|(flag, _)| setup.interests.actions.contains(*flag)).map(|it| it.1).collect();
        Setup {
            interests: interests(setup.interests, kinds),
            examples: setup.examples.into_iter().map(example).collect(),
        }
    }))
}

pub fn check<T: Send + 'static>(policy: &Policy, store: &mut Store<T>, call: Call) -> Result<Answer> {
    let action = match call.operation {
        Operation::Execute(command) => Action::Execute(command.script.clone()),
        Operation::Upload { path }
        | Operation::Delete { path, .. }
        | Operation::MakeFolder { path }
        | Operation::Extract { path, .. } => Action::Upload(path.clone()),
        Operation::Move(transfer) | Operation::Copy(transfer) => Action::Upload(transfer.destination.clone()),
        Operation::Download { path } => Action::Download(path.clone()),
        Operation::List { path, .. } => Action::List(path.clone()),
        Operation::Exists { path } => Action::Exists(path.clone()),
        Operation::Http(request) => Action::Http(http(request)),
        Operation::Input { .. } | Operation::Signal { .. } | Operation::Egress(_) | Operation::Open => {
            Action::Execute(String::new())
        }
    };
    let reason = match policy.call_check(store, &context(call.context, None), &action, &lower_effects(call.effects))? {
        types::Verdict::Allow => None,
        types::Verdict::Deny(reason) => Some(denial(reason)),
    };
    Ok(Answer { reason, ..Answer::default() })
}

fn context(context: &model::Context, _marks: Option<&model::PolicyMarks>) -> types::Context {
    types::Context {
        tenant: context.tenant.as_str().into(),
        subject: context.subject.into(),
        session: context.session.map(Into::into),
        scope: context
            .scope
            .iter()
            .map(|(key, value, _)| types::Pair { key: key.into(), value: value.into() })
            .collect(),
        workspace: context.workspace.into(),
        home: context.home.into(),
    }
}

fn lower_effects(found: &model::Effects) -> effects::Effects {
    let run = |run: &model::Run| effects::Run {
        program: run.program.clone(),
        arguments: run.arguments.iter().map(word).collect(),
        subcommand: run.subcommand.iter().map(word).collect(),
        options: run.options.iter().map(flag).collect(),
        operands: run.operands.iter().map(word).collect(),
        variables: run.variables.iter().map(variable).collect(),
        directory: run.directory.clone(),
        piped_from: run.piped_from.clone(),
    };
    let file = |file: &model::File| effects::File {
        path: file.path.clone(),
        access: access(file.access),
        recursive: file.recursive,
        pattern: file.pattern,
        includes: file.includes.clone(),
        excludes: file.excludes.clone(),
        excluded_folders: file.excluded_folders.clone(),
    };
    let hidden =
        |hidden: &model::Hidden| effects::Hidden { reason: hidden.reason.clone(), sources: hidden.sources.clone() };
    effects::Effects {
        runs: found.runs.iter().map(run).collect(),
        files: found.files.iter().map(file).collect(),
        hidden: found.hidden.iter().map(hidden).collect(),
        secrets: found.secrets.clone(),
    }
}
