//! Why a policy does not load.

use sandgate_model::text::one_line;

use crate::wasm::ModuleError;

/// The rule of a `Verdict::Failed` whose call waited too long for its tenant's earlier calls.
pub const BUSY_RULE: &str = "busy";

/// The characters that are kept of a module's message. Every denial carries its message into the audit log.
pub(crate) const MAX_MESSAGE: usize = 2048;

#[derive(Clone, Debug, thiserror::Error)]
pub enum PolicyError {
    /// The module or its settings must change.
    #[error("{}", one_line(.0, MAX_MESSAGE))]
    Invalid(String),
    /// The module's bytes cannot be found.
    #[error("{0}")]
    Missing(String),
    /// The tenant must wait, or free something first.
    #[error("{0}")]
    OverQuota(String),
    #[error("{0}")]
    Unavailable(String),
}

impl PolicyError {
    /// Whether the same module and settings may load later.
    pub fn is_temporary(&self) -> bool {
        !matches!(self, Self::Invalid(_))
    }
}

impl From<ModuleError> for PolicyError {
    fn from(error: ModuleError) -> Self {
        match error {
            ModuleError::Mismatch(reason) => Self::Invalid(reason),
            ModuleError::Settings(reason) => Self::Invalid(format!("the module refuses its settings: {reason}")),
            ModuleError::TenantMemory(_) => Self::OverQuota(format!("the module cannot start: {error}")),
            error => Self::Invalid(format!("the module cannot start: {error}")),
        }
    }
}

impl From<tokio::task::JoinError> for PolicyError {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::Unavailable(error.to_string())
    }
}
