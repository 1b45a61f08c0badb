//! `sandgate:policy@0.1.0`. These types are its whole difference from 0.2, and they never change.

use sandgate_model::{self as model, Operation};
use wasmtime::{
    Result, Store, bail,
    component::{ComponentType, Instance, Lift, Lower, TypedFunc, flags},
};

use super::{
    Answer, CheckInput, Setup,
    common::{self, EffectsOf, HttpView, OpenResult, PairView, effects, types},
};

pub struct FunctionsV1 {
    pub configure: TypedFunc<(&'static str,), (Result<SetupV1, String>,)>,
    pub check: TypedFunc<CheckArgumentsV1<'static>, (VerdictV1,)>,
    pub open: TypedFunc<(ContextV1<'static>,), (OpenResult,)>,
}

impl FunctionsV1 {
    pub fn bind<T: 'static>(store: &mut Store<T>, instance: &Instance) -> Result<Self> {
        Ok(Self {
            configure: instance.get_typed_func(&mut *store, "configure")?,
            check: instance.get_typed_func(&mut *store, "check")?,
            open: instance.get_typed_func(store, "open-session")?,
        })
    }
}

type CheckArgumentsV1<'a> = (ContextV1<'a>, ActionV1<'a>, EffectsOf<'a, RunV1<'a>, FileV1<'a>, HiddenV1<'a>>);

/// A newer operation must have gone through [`super::downgrade`].
pub fn arguments(input: CheckInput<'_>) -> Result<CheckArgumentsV1<'_>> {
    let action = match input.operation {
        Operation::Execute(command) => ActionV1::Execute(&command.script),
        Operation::Upload { path } => ActionV1::Upload(path),
        Operation::Download { path } => ActionV1::Download(path),
        Operation::List { path, .. } => ActionV1::List(path),
        Operation::Exists { path } => ActionV1::Exists(path),
        Operation::Http(request) => ActionV1::Http(request.into()),
        newer => bail!("interface 0.1 has no action {}", newer.kind()),
    };
    Ok((context(input.context), action, common::effects_view(input.effects)))
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub struct ContextV1<'a> {
    tenant: &'a str,
    subject: &'a str,
    session: Option<&'a str>,
    scope: Vec<PairView<'a>>,
    workspace: &'a str,
    home: &'a str,
}

pub fn context<'a>(context: &model::Context<'a>) -> ContextV1<'a> {
    let model::Context { tenant, subject, session, scope, workspace, home, .. } = *context;
    let scope = scope.iter().map(|(key, value, _)| PairView { key, value }).collect();
    ContextV1 { tenant: tenant.as_str(), subject, session, scope, workspace, home }
}

#[derive(ComponentType, Lower)]
#[component(variant)]
pub enum ActionV1<'a> {
    #[component(name = "execute")]
    Execute(&'a str),
    #[component(name = "upload")]
    Upload(&'a str),
    #[component(name = "download")]
    Download(&'a str),
    #[component(name = "list")]
    List(&'a str),
    #[component(name = "exists")]
    Exists(&'a str),
    #[component(name = "http")]
    Http(HttpView<'a>),
}

common::effect_views! {
    RunV1(run) {}
    FileV1(file) {}
    HiddenV1(hidden) {}
}

#[derive(ComponentType, Lift)]
#[component(variant)]
pub enum VerdictV1 {
    #[component(name = "allow")]
    Allow,
    #[component(name = "deny")]
    Deny(types::Denial),
}

impl From<VerdictV1> for Answer {
    fn from(verdict: VerdictV1) -> Self {
        match verdict {
            VerdictV1::Allow => Self::default(),
            VerdictV1::Deny(denial) => Self { reason: Some(denial.into()), ..Self::default() },
        }
    }
}

flags! {
    ActionsV1 {
        #[component(name = "execute")]
        const EXECUTE;
        #[component(name = "upload")]
        const UPLOAD;
        #[component(name = "download")]
        const DOWNLOAD;
        #[component(name = "list")]
        const LIST;
        #[component(name = "exists")]
        const EXISTS;
        #[component(name = "http")]
        const HTTP;
    }
}

#[derive(ComponentType, Lift)]
#[component(record)]
pub struct InterestsV1 {
    actions: ActionsV1,
    programs: Vec<String>,
    accesses: Vec<effects::Access>,
    hidden: bool,
    secrets: bool,
    sessions: bool,
}

#[derive(ComponentType, Lift)]
#[component(record)]
pub struct ExampleV1 {
    command: String,
    scope: Vec<types::Pair>,
    rule: String,
    denied: bool,
}

#[derive(ComponentType, Lift)]
#[component(record)]
pub struct SetupV1 {
    interests: InterestsV1,
    examples: Vec<ExampleV1>,
}

impl From<SetupV1> for Setup {
    fn from(setup: SetupV1) -> Self {
        let InterestsV1 { actions, programs, accesses, hidden, secrets, sessions } = setup.interests;
        let flags = [
            (ActionsV1::EXECUTE, types::Actions::EXECUTE),
            (ActionsV1::UPLOAD, types::Actions::UPLOAD),
            (ActionsV1::DOWNLOAD, types::Actions::DOWNLOAD),
            (ActionsV1::LIST, types::Actions::LIST),
            (ActionsV1::EXISTS, types::Actions::EXISTS),
            (ActionsV1::HTTP, types::Actions::HTTP),
        ];
        let declared = flags.into_iter().filter(|(old, _)| actions.contains(*old));
        let actions = declared.fold(types::Actions::empty(), |all, (_, new)| all | new);
        let example = |ExampleV1 { command, scope, rule, denied }| types::Example {
            command,
            scope,
            marks: Vec::new(),
            rule,
            denied,
        };
        Self::from(types::Setup {
            interests: types::Interests { actions, programs, accesses, hidden, secrets, sessions },
            examples: setup.examples.into_iter().map(example).collect(),
        })
    }
}
