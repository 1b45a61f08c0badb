//! The ways in which a call can end without a verdict.

use std::time::Duration;

use wasmtime::Trap;

/// The bytes that one call may hand to the host: room for a large schema, or a message that quotes the longest command.
pub const MAX_ANSWER: usize = 1 << 20;

/// The random bytes in one request, as in the Web Crypto API.
pub const MAX_RANDOM: u64 = 64 << 10;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ModuleError {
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
    #[error("{0}")]
    Marks(String),
    #[error("the request has no form that a module built for interface 0.1 can check ({0})")]
    Downgrade(String),
    #[error("the gateway failed while it called the policy")]
    Panic,
    #[error("the tenant's earlier calls kept it waiting for {} s", .0.as_secs())]
    Busy(Duration),
}

impl ModuleError {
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
            Self::Marks(_) => "marks-limit",
            Self::Downgrade(_) => "old-interface",
            Self::Panic => "internal-error",
            Self::Busy(_) => crate::BUSY_RULE,
        }
    }

    pub(super) fn of(error: &wasmtime::Error, hints: &str) -> Self {
        if let Some(failure) = error.downcast_ref::<Self>() {
            return failure.clone();
        }
        if error.downcast_ref() == Some(&Trap::StackOverflow) {
            return Self::Stack;
        }
        let cause = error.root_cause().to_string();
        // These two errors have no public type.
        if cause.starts_with("requested len") {
            return Self::Forbidden(format!("take more than {} random bytes at once", MAX_RANDOM));
        }
        if cause.contains("fuel allocated for hostcalls") {
            return Self::Answer(MAX_ANSWER);
        }
        Self::Trap(cause + hints)
    }
}
