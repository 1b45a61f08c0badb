//! One adapter for each version of the policy interface. The types that wasmtime generates stay in here.

mod v0_1;
mod v0_2;

use sandgate_model::{Access, Context, Effects, Operation, OperationKind, PolicyMarks, ScopeValues};
use wasmtime::{
    Result, Store,
    component::{Instance, InstancePre},
};

pub struct Description {
    pub name: String,
    pub version: String,
    pub summary: String,
    pub settings_schema: String,
}

pub struct Setup {
    pub interests: Interests,
    pub examples: Vec<Example>,
}

/// Which requests reach a policy.
#[derive(Clone)]
pub struct Interests {
    pub kinds: Vec<OperationKind>,
    pub programs: foldhash::HashSet<String>,
    pub accesses: Vec<Access>,
    pub hidden: bool,
    pub secrets: bool,
    pub sessions: bool,
}

/// A command that the host checks against a policy before it takes the settings.
pub struct Example {
    pub command: String,
    pub scope: ScopeValues,
    pub marks: PolicyMarks,
    pub rule: String,
    pub denied: bool,
}

/// The arguments of `check`.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub context: &'a Context<'a>,
    pub marks: Option<&'a PolicyMarks>,
    pub operation: &'a Operation,
    pub effects: &'a Effects,
}

/// A module's reason for not allowing a request, as it wrote it.
pub struct Reason {
    pub rule: String,
    pub message: String,
    pub action: Action,
}

pub enum Action {
    Deny,
    Ask { tenant_may_approve: bool },
}

/// What `check` returns.
#[derive(Default)]
pub struct Answer {
    pub reason: Option<Reason>,
    pub marks: Option<PolicyMarks>,
    pub grants_egress: bool,
    pub inspects_egress: bool,
}

pub type Labels = Vec<(String, String)>;

/// A module's exports, in the version of the interface that it was built for.
pub enum Exports {
    V0_1(v0_1::Policy),
    V0_2(v0_2::Policy),
}

macro_rules! dispatch {
    ($exports:expr, $function:ident($($argument:expr),*)) => {
        match $exports {
            Exports::V0_1(policy) => v0_1::$function(policy, $($argument),*),
            Exports::V0_2(policy) => v0_2::$function(policy, $($argument),*),
        }
    };
}

impl Exports {
    /// Checks that a component has the functions of a policy.
    pub fn check_names<T: 'static>(linked: &InstancePre<T>) -> Result<()> {
        v0_2::PolicyIndices::new(linked)
            .map(drop)
            .or_else(|error| v0_1::PolicyIndices::new(linked).map(drop).map_err(|_| error))
    }

    pub fn bind<T: 'static>(store: &mut Store<T>, instance: &Instance) -> Result<Self> {
        v0_2::Policy::new(&mut *store, instance)
            .map(Self::V0_2)
            .or_else(|error| v0_1::Policy::new(store, instance).map(Self::V0_1).map_err(|_| error))
    }

    pub fn describe<T: Send + 'static>(&self, store: &mut Store<T>) -> Result<Description> {
        dispatch!(self, describe(store))
    }

    pub fn configure<T: Send + 'static>(&self, store: &mut Store<T>, settings: &str) -> Result<Result<Setup, String>> {
        dispatch!(self, configure(store, settings))
    }

    pub fn check<T: Send + 'static>(&self, store: &mut Store<T>, call: Call) -> Result<Answer> {
        dispatch!(self, check(store, call))
    }

    pub fn open<T: Send + 'static>(&self, store: &mut Store<T>, context: &Context) -> Result<Result<Labels, Reason>> {
        dispatch!(self, open(store, context))
    }
}

/// The conversions that are the same in every version, for that version's generated types.
macro_rules! common_conversions {
    () => {
        pub fn describe<T: Send + 'static>(policy: &Policy, store: &mut Store<T>) -> Result<super::Description> {
            let types::Description { name, version, summary, settings_schema } = policy.call_describe(store)?;
            Ok(super::Description { name, version, summary, settings_schema })
        }

        pub fn open<T: Send + 'static>(
            policy: &Policy,
            store: &mut Store<T>,
            request: &model::Context,
        ) -> Result<Result<super::Labels, super::Reason>> {
            Ok(policy.call_open_session(store, &context(request, None))?.map(from_pairs).map_err(denial))
        }

        fn denial(types::Denial { rule, message }: types::Denial) -> super::Reason {
            super::Reason { rule, message, action: super::Action::Deny }
        }

        fn from_pairs<C: FromIterator<(String, String)>>(pairs: Vec<types::Pair>) -> C {
            pairs.into_iter().map(|pair| (pair.key, pair.value)).collect()
        }

        fn interests(declared: types::Interests, kinds: Vec<model::OperationKind>) -> super::Interests {
            let access = |access| match access {
                effects::Access::Read => model::Access::Read,
                effects::Access::Write => model::Access::Write,
                effects::Access::Delete => model::Access::Delete,
                effects::Access::Name => model::Access::Name,
            };
            super::Interests {
                kinds,
                programs: declared.programs.into_iter().collect(),
                accesses: declared.accesses.into_iter().map(access).collect(),
                hidden: declared.hidden,
                secrets: declared.secrets,
                sessions: declared.sessions,
            }
        }

        fn access(access: model::Access) -> effects::Access {
            match access {
                model::Access::Read => effects::Access::Read,
                model::Access::Write => effects::Access::Write,
                model::Access::Delete => effects::Access::Delete,
                model::Access::Name => effects::Access::Name,
            }
        }

        fn word(word: &model::Word) -> effects::Word {
            let certainty = match word.certainty {
                model::Certainty::Literal => effects::Certainty::Literal,
                model::Certainty::Plain => effects::Certainty::Plain,
                model::Certainty::OneWord => effects::Certainty::OneWord,
                model::Certainty::AnyWords => effects::Certainty::AnyWords,
            };
            effects::Word { text: word.text.clone(), certainty }
        }

        fn flag(flag: &model::Flag) -> effects::Flag {
            effects::Flag { names: flag.names.clone(), value: flag.value.as_ref().map(word) }
        }

        fn variable(variable: &model::Variable) -> effects::Variable {
            effects::Variable { name: variable.name.clone(), value: word(&variable.value) }
        }

        fn http(request: &model::HttpRequest) -> types::HttpRequest {
            let model::HttpRequest { method, path, port, upgrade } = request.clone();
            types::HttpRequest { method, path, port, upgrade }
        }
    };
}
use common_conversions;
