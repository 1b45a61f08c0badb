//! Text from modules, made fit for answers, logs and terminals.

/// A few sentences. Every denial carries its message into the audit log.
pub(super) const MAX_MESSAGE: usize = 2048;

/// As long as a Kubernetes name.
pub(super) const MAX_RULE: usize = 63;

pub use sandgate_model::text::one_line as line;
