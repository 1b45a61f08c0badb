//! What can be wrong with a chain.

/// `place` is a file and line.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    #[error("record {seq} was changed ({place})")]
    Changed { seq: u64, place: String },
    #[error("record {seq} was changed or replaced: the next one follows a different record ({place})")]
    Replaced { seq: u64, place: String },
    #[error("{} removed (before {place})", were(*from, *to))]
    Removed { from: u64, to: u64, place: String },
    #[error("record {seq} was reordered: it comes after record {after} ({place})")]
    Reordered { seq: u64, after: u64, place: String },
    #[error("record {seq} appears again ({place}); it was inserted, or the inputs overlap")]
    Repeated { seq: u64, place: String },
    #[error("no given key signed checkpoint {seq} ({place}); {} rewritten, or another key was in use", were(*from, *seq))]
    Unsigned { from: u64, seq: u64, place: String },
    #[error("no given key signed any of its records")]
    NeverSigned,
    #[error("{} removed from its start, and not by retention; to check only a part of a log, pass --partial", were(*from, *to))]
    StartRemoved { from: u64, to: u64 },
    #[error("the whole chain is missing: its published head is record {head}")]
    Missing { head: u64 },
    #[error("its tail was cut: it ends at record {last}, but its published head is record {head}")]
    Cut { last: u64, head: u64 },
    #[error("record {head} is not the one that was published as its head: it was cut or rewritten at or before there")]
    Diverged { head: u64 },
    #[error("no given key signed its published head, record {head}")]
    HeadUnsigned { head: u64 },
}

fn were(from: u64, to: u64) -> String {
    if from >= to { format!("record {to} was") } else { format!("records {from} to {to} were") }
}
