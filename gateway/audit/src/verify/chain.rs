//! One chain, as far as it has been read.

use super::{Coverage, Problem, is_signed, parsed};
use crate::{
    keys::PublicKey,
    line,
    line::{ChainLink, Hash, Header},
    read::Input,
    record::{CheckpointRecord, Record, RecordBody, RecordKind},
};

/// The first problem matters most. A few more show how far the damage goes, and the rest are counted.
const MAX_PROBLEMS: usize = 10;

#[derive(Default)]
pub struct ChainState {
    pub id: String,
    pub replica: String,
    pub records: u64,
    /// The lowest and highest `seq`.
    pub first: u64,
    pub last: u64,
    pub problems: Vec<Problem>,
    pub more_problems: u64,
    pub(super) began: Vec<u8>,
    /// `None` after a changed record, so that the next record is not reported too.
    last_hash: Option<Hash>,
    /// The last checkpoint that was accepted, and what it says.
    signed: u64,
    kept_from: u64,
    sealed: bool,
    /// The time of that checkpoint, and of the last record.
    signed_time: String,
    last_time: String,
    /// The `seq` and time of the latest record that is a published head.
    published: Option<(u64, String)>,
    /// Records that a crash left unsigned until the next start.
    signed_late: u64,
    heads: Vec<(u64, Hash)>,
    /// Where a run of misplaced records would go on, so that the run is one problem.
    misplaced_next: u64,
    checked_signatures: bool,
}

impl ChainState {
    pub(super) fn new(id: &str, replica: &str) -> Self {
        Self { id: id.into(), replica: replica.into(), kept_from: 1, ..Self::default() }
    }

    pub(super) fn expect(&mut self, head: &ChainLink<'_>, trusted: bool) {
        if trusted {
            self.heads.push((head.seq, *head.hash))
        } else {
            self.report(|| Problem::HeadUnsigned { head: head.seq })
        }
    }

    pub(super) fn add(&mut self, link: &ChainLink<'_>, input: &Input, keys: &[PublicKey]) {
        if !link.is_intact() {
            // The number itself may be what was changed.
            let follows = self.last_hash.as_ref() == Some(link.prev);
            return self.add_changed(if follows { self.last.saturating_add(1) } else { link.seq }, input);
        }
        let before = self.last;
        let before_hash = self.last_hash;
        if !self.place(link.seq, input) {
            return;
        }
        if link.seq - before == 1 && before_hash.is_some_and(|hash| hash != *link.prev) {
            self.report(|| Problem::Replaced { seq: before, place: input.place() });
        }
        self.last_hash = Some(*link.hash);
        if self.heads.iter().any(|(seq, hash)| *seq == link.seq && hash != link.hash) {
            self.report(|| Problem::Diverged { head: link.seq });
        }
        self.last_time.clear();
        self.last_time.push_str(&String::from_utf8_lossy(line::time_of(input.line())));
        if self.heads.contains(&(link.seq, *link.hash)) {
            self.published = Some((link.seq, self.last_time.clone()));
        }
        match Header::of(input.line()).map(|header| header.kind) {
            Some(kind) if kind == RecordKind::Checkpoint.as_str().as_bytes() => self.checkpoint(link, input, keys),
            Some(kind) if kind == RecordKind::Start.as_str().as_bytes() => {
                if let Some(Record { body: RecordBody::Start(start), .. }) = parsed(input) {
                    self.signed_late = self.signed_late.saturating_add(start.unsigned.unwrap_or(0));
                }
            }
            _ => {}
        }
    }

    pub(super) fn add_changed(&mut self, seq: u64, input: &Input) {
        if seq > self.last && self.place(seq, input) {
            self.last_hash = None;
        }
        self.report(|| Problem::Changed { seq, place: input.place() });
    }

    /// Whether the record extends the chain.
    fn place(&mut self, seq: u64, input: &Input) -> bool {
        if seq <= self.last {
            self.misplaced(seq, input);
            return false;
        }
        if self.records == 0 {
            self.first = seq;
            self.began = Header::of(input.line()).map(|header| header.time.into()).unwrap_or_default();
        } else if seq - self.last > 1 {
            let from = self.last + 1;
            self.report(|| Problem::Removed { from, to: seq - 1, place: input.place() });
        }
        self.last = seq;
        self.records += 1;
        true
    }

    fn misplaced(&mut self, seq: u64, input: &Input) {
        if std::mem::replace(&mut self.misplaced_next, seq.saturating_add(1)) == seq && !self.problems.is_empty() {
            return;
        }
        let reordered = Problem::Reordered { seq, after: self.last, place: input.place() };
        let gap = |problem: &&mut Problem| matches!(problem, Problem::Removed { from, to, .. } if (*from..=*to).contains(&seq));
        if let Some(removed) = self.problems.iter_mut().find(gap) {
            *removed = reordered;
        } else if seq < self.first {
            self.first = seq;
            self.report(|| reordered);
        } else {
            self.report(|| Problem::Repeated { seq, place: input.place() });
        }
    }

    fn checkpoint(&mut self, link: &ChainLink<'_>, input: &Input, keys: &[PublicKey]) {
        let record = parsed(input);
        if is_signed(keys, link) == Some(false) {
            let from = self.first.max(self.signed + 1);
            if !matches!(self.problems.last(), Some(Problem::Unsigned { from: earlier, .. }) if *earlier == from) {
                self.report(|| Problem::Unsigned { from, seq: link.seq, place: input.place() });
            }
        } else if let Some(Record { body: RecordBody::Checkpoint(checkpoint), .. }) = record {
            self.signed = link.seq;
            self.signed_time.clone_from(&self.last_time);
            self.kept_from = checkpoint.first;
            self.sealed = checkpoint.reason == CheckpointRecord::SEAL;
        }
    }

    fn report(&mut self, problem: impl FnOnce() -> Problem) {
        if self.problems.len() < MAX_PROBLEMS { self.problems.push(problem()) } else { self.more_problems += 1 }
    }

    pub(super) fn finish(&mut self, partial: bool, checked_signatures: bool) {
        self.checked_signatures = checked_signatures;
        if !partial && self.first > self.kept_from {
            self.problems.insert(0, Problem::StartRemoved { from: self.kept_from, to: self.first - 1 });
        }
        match (self.heads.iter().map(|(seq, _)| *seq).max(), self.last) {
            (Some(head), 0) => self.problems.push(Problem::Missing { head }),
            (Some(head), last) if head > last => self.problems.push(Problem::Cut { last, head }),
            _ => {}
        }
        if checked_signatures && !partial && self.signed == 0 && self.problems.is_empty() {
            self.problems.push(Problem::NeverSigned);
        }
    }

    /// How far the chain is known to be complete.
    pub fn coverage(&self) -> Coverage {
        match &self.published {
            _ if self.sealed && self.signed == self.last => Coverage::Complete,
            Some((seq, _)) if *seq == self.last => Coverage::Complete,
            Some((_, time)) => Coverage::PublishedUntil(time.clone()),
            None if self.checked_signatures && self.signed > 0 => Coverage::UnconfirmedAfter(self.signed_time.clone()),
            None => Coverage::UnconfirmedAfter(self.last_time.clone()),
        }
    }

    /// What else a reader should know, in phrases.
    pub fn remarks(&self) -> Vec<String> {
        let mut remarks = Vec::new();
        if self.first > 1 && self.first <= self.kept_from {
            remarks.push(format!("retention deleted the records before {}", self.first));
        }
        if self.checked_signatures && self.records > 0 {
            remarks.push(match self.first.max(self.signed.saturating_add(1)) {
                _ if self.signed == self.last && self.sealed => "signed to its end, and sealed at shutdown".into(),
                _ if self.signed == self.last => "signed to its end".into(),
                from if from == self.last => format!("no signature covers its tail, record {from}"),
                from => format!("no signature covers its tail, records {from} to {}", self.last),
            });
            if self.signed_late > 0 {
                remarks.push(format!("records that were signed only by the start after a crash: {}", self.signed_late));
            }
        }
        if !self.heads.is_empty() && self.problems.is_empty() {
            remarks.push("reaches its published head".into());
        }
        if self.problems.is_empty()
            && let Coverage::UnconfirmedAfter(time) = self.coverage()
        {
            remarks.push(format!("no seal or published head confirms its end, so records after {time} may be missing"));
        }
        remarks
    }
}
