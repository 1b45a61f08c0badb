//! Which requests reach a policy.

use sandgate_model::{Effects, Operation, OperationKind};
use strum::VariantArray;

pub(super) use super::adapter::Interests;

impl Interests {
    pub(super) fn widened(&self) -> Self {
        Self { kinds: OperationKind::VARIANTS.into(), sessions: true, ..self.clone() }
    }

    pub(super) fn cover(&self, operation: &Operation, effects: &Effects) -> bool {
        self.kinds.contains(&operation.kind())
            || (self.hidden && !effects.hidden.is_empty())
            || (self.secrets && !effects.secrets.is_empty())
            || effects.files.iter().any(|file| self.accesses.contains(&file.access))
            || effects.runs.iter().any(|run| self.programs.contains(&run.program))
    }
}
