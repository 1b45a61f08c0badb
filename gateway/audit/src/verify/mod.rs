//! Checks chains link by link, in constant memory for each.

mod chain;
mod problem;

use std::collections::BTreeMap;

pub use chain::ChainState;
pub use problem::Problem;
use serde::Deserialize;

use super::{Record, SignedHead, keys::PublicKey, line::ChainLink, read::Input};

pub struct Verifier {
    keys: Vec<PublicKey>,
    chains: BTreeMap<String, ChainState>,
    heads: usize,
    strays: UnchainedLines,
    torn: u64,
}

/// Lines that look like records and belong to no chain.
#[derive(Default)]
pub struct UnchainedLines {
    pub count: u64,
    pub first_place: String,
}

pub struct Verification {
    /// By replica, and then by age.
    pub chains: Vec<ChainState>,
    pub keys: usize,
    pub heads: usize,
    pub strays: UnchainedLines,
    /// Lines that start like a record and break off. If one took a record's place, its chain has a gap.
    pub torn: u64,
}

/// How far a log is known to be complete, from least to most. A time is RFC 3339.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Coverage {
    /// Nothing confirms the end. The log looks the same if its later records were cut off.
    UnconfirmedAfter(String),
    /// The log reaches its published head of this time, and goes on after it.
    PublishedUntil(String),
    /// The last record is a seal or a published head.
    Complete,
}

impl Verifier {
    /// With no keys, signatures are not checked.
    pub fn new(keys: Vec<PublicKey>, heads: &[SignedHead]) -> Self {
        let mut verifier =
            Self { keys, chains: BTreeMap::new(), heads: heads.len(), strays: UnchainedLines::default(), torn: 0 };
        for link in heads.iter().filter_map(|head| ChainLink::of(head.line.as_bytes())) {
            let signed = is_signed(&verifier.keys, &link);
            state(&mut verifier.chains, link.chain, link.replica).expect(&link, signed != Some(false));
        }
        verifier
    }

    /// Takes the input's current record.
    pub fn feed(&mut self, input: &Input) {
        #[derive(Deserialize)]
        struct Place {
            replica: String,
            chain: String,
            seq: u64,
        }
        if let Some(link) = ChainLink::of(input.line()) {
            state(&mut self.chains, link.chain, link.replica).add(&link, input, &self.keys);
        } else if let Ok(Place { replica, chain, seq }) = serde_json::from_slice(input.line()) {
            state(&mut self.chains, &chain, &replica).add_changed(seq, input);
        } else if serde_json::from_slice::<serde::de::IgnoredAny>(input.line()).is_err() {
            self.torn += 1;
        } else {
            self.strays.count += 1;
            if self.strays.count == 1 {
                self.strays.first_place = input.place();
            }
        }
    }

    /// With `partial`, a chain may start anywhere.
    pub fn finish(self, partial: bool) -> Verification {
        let mut chains: Vec<_> = self.chains.into_values().collect();
        chains.iter_mut().for_each(|chain| chain.finish(partial, !self.keys.is_empty()));
        chains.sort_by(|a, b| (&a.replica, &a.began).cmp(&(&b.replica, &b.began)));
        Verification { chains, keys: self.keys.len(), heads: self.heads, strays: self.strays, torn: self.torn }
    }
}

impl Verification {
    pub fn is_sound(&self) -> bool {
        self.strays.count == 0 && self.chains.iter().all(|chain| chain.problems.is_empty())
    }

    /// The coverage of the chain that has the least.
    pub fn coverage(&self) -> Coverage {
        self.chains.iter().map(ChainState::coverage).min().unwrap_or(Coverage::Complete)
    }

    /// What was and was not checked, in sentences.
    pub fn extent(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if self.keys == 0 {
            notes.push("Only the hash chain was checked, and no more: without --key, a log that was rewritten as a whole would pass.".into());
        }
        if self.heads == 0 {
            notes.push(
                "No published heads were given, so a missing chain or a tail cut at a checkpoint would not show."
                    .into(),
            );
        }
        if self.torn > 0 {
            notes.push(format!("Lines that break off, as a crash leaves them: {}.", self.torn));
        }
        if let UnchainedLines { count: count @ 1.., first_place } = &self.strays {
            notes.push(format!("Records that belong to no chain: {count}, the first at {first_place}."));
        }
        notes
    }
}

fn state<'a>(chains: &'a mut BTreeMap<String, ChainState>, chain: &str, replica: &str) -> &'a mut ChainState {
    if !chains.contains_key(chain) {
        chains.insert(chain.into(), ChainState::new(chain, replica));
    }
    chains.get_mut(chain).expect("it was just inserted")
}

/// None without keys.
fn is_signed(keys: &[PublicKey], link: &ChainLink<'_>) -> Option<bool> {
    let by = |key: &PublicKey| link.signed.is_some_and(|(message, signature)| key.has_signed(message, signature));
    (!keys.is_empty()).then(|| keys.iter().any(by))
}

fn parsed(input: &Input) -> Option<Record> {
    Record::parse(input.line()).ok()
}
