//! Sessions and their sandboxes.

mod backend;
mod claim;

pub use backend::{Backend, BackendError, Change, Key, Reporter};
pub use claim::{Claim, Labels, NewClaim, Origin, Owner, State};
