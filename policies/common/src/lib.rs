//! The settings and the matching that several built-in policies share.

mod command;
mod entry;
pub mod file_actions;
mod filters;
mod marks;
pub mod origin;
mod paths;
mod programs;
pub mod root;
mod terms;
mod values;

pub use command::{Command, Phrase, flag_values};
pub use entry::Entry;
pub use marks::{MarkConditions, MarkSetting, Marks, SessionMarks};
pub use paths::{PathList, PathPreset, RecursiveReads, Touch};
pub use programs::DOWNLOADERS;
pub use terms::{RuleAction, Tally, Terms};
pub use values::{List, Named, Scope};
