//! What the group's members hold and what has been committed, with the checks on both.

use std::collections::{BTreeMap, BTreeSet};

use klamm_runtime::Instant;

use crate::node::history::PartitionId;
use crate::verdict::{Checked, require};

/// A group and a partition.
pub type OffsetKey = (&'static str, PartitionId);

/// A member that has had this many heartbeats answered in a row without news is at rest.
const CALM_HEARTBEATS: u32 = 2;

#[derive(Default)]
pub struct Ledger {
    /// One for each member.
    pub seats: Vec<Seat>,
    /// A commit's index is also the offset that it commits, so a fetched offset names its commit.
    commits: Vec<Commit>,
    /// For each key, the latest commit that was acknowledged.
    pub floors: BTreeMap<OffsetKey, usize>,
    /// The members are to stop.
    pub is_closed: bool,
}

#[derive(Debug, Default)]
pub struct Seat {
    pub owned: BTreeSet<PartitionId>,
    /// The partitions that the coordinator may give to no other member before that time.
    pub lease: Option<(Instant, BTreeSet<PartitionId>)>,
    pub calm_heartbeats: u32,
}

struct Commit {
    keys: Vec<OffsetKey>,
    fate: Fate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fate {
    /// It may take effect at any time.
    Unknown,
    Refused,
    /// When this many commits had been sent.
    Acknowledged(usize),
}

impl Seat {
    fn leased(&self, now: Instant) -> impl Iterator<Item = &PartitionId> {
        let lease = self.lease.iter().filter(move |(until, _)| now < *until);
        lease.flat_map(|(_, partitions)| partitions.intersection(&self.owned))
    }
}

impl Ledger {
    pub fn check_owners(&self, now: Instant) -> Checked {
        let mut seen = BTreeSet::new();
        for partition in self.seats.iter().flat_map(|seat| seat.leased(now)) {
            require!(
                seen.insert(partition),
                TwoOwners,
                "{partition:?} in {:?}",
                self.seats
            );
        }
        Ok(())
    }

    pub fn is_calm(&self) -> bool {
        (self.seats.iter()).all(|seat| seat.calm_heartbeats >= CALM_HEARTBEATS)
    }

    /// Whether each of the partitions has exactly one owner.
    pub fn shares_out(&self, partitions: &[PartitionId]) -> bool {
        let owners = |it| {
            self.seats
                .iter()
                .filter(|seat| seat.owned.contains(it))
                .count()
        };
        partitions.iter().all(|partition| owners(partition) == 1)
    }

    /// Gives the offset to commit.
    pub fn begin_commit(&mut self, keys: Vec<OffsetKey>) -> usize {
        let fate = Fate::Unknown;
        self.commits.push(Commit { keys, fate });
        self.commits.len() - 1
    }

    pub fn acknowledge(&mut self, offset: usize, key: OffsetKey) {
        self.commits[offset].fate = Fate::Acknowledged(self.commits.len());
        let floor = self.floors.entry(key).or_default();
        *floor = offset.max(*floor);
    }

    /// No commit that began after this one can have overtaken it.
    pub fn put_before_later_ones(&mut self, offset: usize) {
        if let Fate::Acknowledged(sent) = &mut self.commits[offset].fate {
            *sent = offset + 1;
        }
    }

    pub fn refuse(&mut self, offset: usize) {
        self.commits[offset].fate = Fate::Refused;
    }

    /// `floor` is the key's as of when the fetch was sent. A commit that had been acknowledged
    /// before that one was sent is out of date.
    pub fn check_fetched(&self, key: OffsetKey, floor: Option<usize>, offset: i64) -> Checked {
        let Ok(offset) = usize::try_from(offset) else {
            require!(
                floor.is_none(),
                OffsetLost,
                "{key:?} has none, not {floor:?}"
            );
            return Ok(());
        };
        let commit = self.commits.get(offset).filter(|it| it.keys.contains(&key));
        let fate = commit.map_or(Fate::Refused, |commit| commit.fate);
        require!(fate != Fate::Refused, Altered, "{key:?} has {offset}");
        let is_old = matches!(fate, Fate::Acknowledged(sent) if Some(sent) <= floor);
        require!(!is_old, OffsetLost, "{key:?} has {offset}, not {floor:?}");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;
    use crate::Finding::{Altered, OffsetLost};

    #[test]
    fn a_fetched_offset_is_the_last_acknowledged_or_one_that_may_have_come_later() {
        let (mut ledger, key) = (Ledger::default(), ("group", (Uuid::max(), 0)));
        let [unanswered, old] = [(); 2].map(|()| ledger.begin_commit(vec![key]));
        ledger.acknowledge(old, key);
        let [overlapping, last, refused] = [(); 3].map(|()| ledger.begin_commit(vec![key]));
        ledger.acknowledge(overlapping, key);
        ledger.acknowledge(last, key);
        ledger.refuse(refused);
        for (offset, finding) in [
            (-1, Some(OffsetLost)),
            (unanswered as i64, None),
            (old as i64, Some(OffsetLost)),
            (overlapping as i64, None),
            (last as i64, None),
            (refused as i64, Some(Altered)),
            (99, Some(Altered)),
        ] {
            let checked = ledger.check_fetched(key, Some(ledger.floors[&key]), offset);
            assert_eq!(checked.err().map(|it| it.finding), finding, "{offset}");
        }
    }
}
