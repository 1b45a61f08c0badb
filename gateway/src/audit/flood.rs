//! Refusals are listed while they are few and counted when they are many, so that nobody can fill the disk with them.

use std::{collections::HashMap, time::Duration};

use super::{fields::Fields, record::Kind};

pub(super) const WINDOW: Duration = Duration::from_secs(10);

/// For each tenant and window: the refusals that are listed, and then the groups that are counted apart. A flood of
/// failed authentications thus writes about 2 KB a second.
pub(super) const DETAILED: usize = 30;

#[derive(Default)]
pub(super) struct Flood(HashMap<(Kind, Option<String>), Tally>);

#[derive(Default)]
struct Tally {
    listed: usize,
    /// By the encoded fields that the group shares.
    groups: HashMap<Vec<u8>, u64>,
    others: u64,
}

impl Flood {
    /// Whether this refusal gets its own record. If not, it has been counted under `group`.
    pub fn admits(&mut self, kind: Kind, tenant: Option<&str>, group: &[u8]) -> bool {
        let tally = self.0.entry((kind, tenant.map(Into::into))).or_default();
        if tally.listed < DETAILED {
            tally.listed += 1;
            return true;
        }
        if let Some(count) = tally.groups.get_mut(group) {
            *count += 1;
        } else if tally.groups.len() < DETAILED {
            tally.groups.insert(group.into(), 1);
        } else {
            tally.others += 1;
        }
        false
    }

    /// One record for each group that was counted.
    pub fn summaries(self) -> Vec<Vec<u8>> {
        let mut records = Vec::new();
        for ((kind, tenant), tally) in self.0 {
            let mut others = Vec::new();
            Fields(&mut others).maybe("tenant", tenant.as_deref()).text("reason", "various");
            for (group, count) in tally.groups.into_iter().chain((tally.others > 0).then_some((others, tally.others))) {
                let mut record = Vec::new();
                Fields::record(&mut record, kind).value("count", count);
                records.push([record, group].concat());
            }
        }
        records
    }
}
