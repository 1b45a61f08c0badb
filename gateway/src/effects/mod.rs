//! What a request would run and touch.

pub use crate::policy::world::effects::{Access, Certainty, Effects, File, Flag, Hidden, Run, Variable, Word};
