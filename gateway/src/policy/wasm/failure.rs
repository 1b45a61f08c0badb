//! The ways in which a call can end without a verdict.

use std::time::Duration;

use wasmtime::Trap;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    #[error("it used more than {} ms of CPU time", .0.as_millis())]
    Time(Duration),
    #[error("its memories and tables would pass {0} bytes")]
    InstanceMemory(usize),
    #[error("the tenant's policies together would pass {0} bytes of memory")]
    TenantMemory(usize),
    #[error("it printed more than {0} bytes")]
    Output(usize),
    #[error("it returned more than {0} bytes")]
    Answer(usize),
    #[error("it tried to {0}, which policies may not")]
    Forbidden(String),
    #[error("it recursed until its stack was exhausted")]
    Stack,
    #[error("it crashed ({0})")]
    Trap(String),
    #[error("{0}")]
    Mismatch(String),
    #[error("it refused its settings ({0})")]
    Settings(String),
    #[error("{0}")]
    Label(String),
    #[error("the tenant's earlier calls kept it waiting for {} s", .0.as_secs())]
    Busy(Duration),
}

impl Failure {
    /// The rule that the denial names.
    pub fn rule(&self) -> &'static str {
        match self {
            Self::Time(_) => "time-limit",
            Self::InstanceMemory(_) | Self::TenantMemory(_) => "memory-limit",
            Self::Output(_) => "output-limit",
            Self::Answer(_) => "answer-limit",
            Self::Forbidden(_) => "forbidden-call",
            Self::Stack => "stack-limit",
            Self::Trap(_) | Self::Mismatch(_) | Self::Settings(_) => "crash",
            Self::Label(_) => "bad-label",
            Self::Busy(_) => "busy",
        }
    }

    pub(super) fn of(error: &wasmtime::Error, clues: &str) -> Self {
        if let Some(failure) = error.downcast_ref::<Self>() {
            return failure.clone();
        }
        if error.downcast_ref() == Some(&Trap::StackOverflow) {
            return Self::Stack;
        }
        let cause = error.root_cause().to_string();
        // Wasmtime keeps this error's type to itself.
        if cause.contains("fuel allocated for hostcalls") {
            return Self::Answer(super::instance::MAX_ANSWER);
        }
        Self::Trap(cause + clues)
    }
}
