//! Logs that leaders, cleanly elected or not, have written in turn.

use fastrand::Rng;
use klamm_controller::LogEnd;

use crate::replication::history::{History, Verdict, cut_offset, electable_end, judge};
use crate::replication::wire::Standing;

#[derive(Clone, Debug, Default)]
struct Model {
    start: usize,
    purged_offset: i64,
    /// Each record's epoch, the deleted ones too.
    records: Vec<i32>,
    /// The epoch in which it leads.
    leading: Option<i32>,
}

impl History for Model {
    fn start_offset(&self) -> i64 {
        self.start as i64
    }

    fn end_offset(&self) -> i64 {
        self.records.len() as i64
    }

    fn purged_offset(&self) -> i64 {
        self.purged_offset
    }

    fn end_of_epoch(&self, epoch: i32) -> Option<(i32, i64)> {
        let kept = &self.records[self.start..];
        let latest = self.leading.or(kept.last().copied())?;
        let count = kept.partition_point(|&it| it <= epoch);
        let nearest = kept[..count].last().filter(|_| epoch < latest);
        let end_offset = (self.start + count) as i64;
        (epoch <= latest).then(|| (nearest.copied().unwrap_or(epoch), end_offset))
    }
}

impl Model {
    fn standing(&self) -> Standing {
        Standing {
            start_offset: self.start_offset(),
            end_offset: self.end_offset(),
            wanted_offset: self.end_offset(),
            purged_offset: self.purged_offset,
            last_epoch: self.records[self.start..].last().copied(),
            is_damaged: false,
        }
    }

    /// Says whether it had to start over.
    fn reconcile(&mut self, leader: &Self, is_trusted: bool) -> bool {
        let mut has_started_over = false;
        loop {
            match judge(leader, self.standing(), is_trusted) {
                Verdict::Agrees => return has_started_over,
                Verdict::Diverged { epoch, end_offset } => {
                    let offset = (cut_offset(self, epoch, end_offset) as usize).max(self.start);
                    assert!(offset < self.records.len(), "a cut makes progress");
                    self.records.truncate(offset);
                }
                Verdict::StartOver => {
                    assert!(!std::mem::replace(&mut has_started_over, true));
                    self.start = leader.start;
                    self.records = leader.records[..leader.start].to_vec();
                }
            }
        }
    }
}

#[test]
fn a_follower_keeps_exactly_what_it_shares_with_the_leader() {
    let (mut cuts, mut fresh_starts) = (0, 0);
    for seed in 0..2_000 {
        let mut random = Rng::with_seed(seed);
        let mut logs = vec![Model::default(); 3];
        for epoch in 0..12 {
            random.shuffle(&mut logs);
            let (leader, followers) = logs.split_first_mut().unwrap();
            leader.leading = Some(epoch);
            leader
                .records
                .extend(std::iter::repeat_n(epoch, random.usize(0..4)));
            if random.u8(..5) == 0 {
                leader.start = random.usize(leader.start..=leader.records.len());
            }
            for follower in &mut followers[..random.usize(0..=2)] {
                let pairs = follower.records.iter().zip(&leader.records);
                let shared = pairs.take_while(|(own, theirs)| own == theirs).count();
                let before = follower.records.len();
                // Nothing is deleted before it is committed, so a replica that has all that is
                // committed shares every record that either has deleted.
                let is_trusted = shared >= leader.start.max(follower.start) && random.bool();
                let is_comparable = shared > leader.start.max(follower.start);
                let has_started_over = follower.reconcile(leader, is_trusted);
                let kept = follower.start..follower.records.len();
                assert_eq!(
                    follower.records[kept.clone()],
                    leader.records[kept],
                    "seed {seed}"
                );
                if is_trusted || is_comparable {
                    assert!(!has_started_over, "seed {seed}");
                    assert_eq!(follower.records.len(), shared, "seed {seed}");
                }
                cuts += usize::from(!has_started_over && follower.records.len() < before);
                fresh_starts += usize::from(has_started_over);
                let end = random.usize(follower.records.len()..=leader.records.len());
                follower.records = leader.records[..end].to_vec();
                if random.bool() {
                    follower.start = follower.start.max(leader.start);
                }
            }
            leader.leading = None;
        }
    }
    assert!(
        cuts > 1_000 && fresh_starts > 1_000,
        "{cuts} {fresh_starts}"
    );
}

#[test]
fn a_damaged_log_starts_over_whatever_it_claims() {
    let leader = Model {
        start: 0,
        purged_offset: 0,
        records: vec![1, 1],
        leading: Some(2),
    };
    let standing = leader.standing();
    assert_eq!(judge(&leader, standing, false), Verdict::Agrees);
    let damaged = Standing {
        is_damaged: true,
        ..standing
    };
    assert_eq!(judge(&leader, damaged, false), Verdict::StartOver);
}

#[test]
fn a_later_epoch_counts_in_an_election_only_if_it_continues_the_last_leaders_log() {
    let end = |last_epoch, offset| LogEnd { last_epoch, offset };
    for (records, last_leaders, expected) in [
        (vec![1, 2], Some(end(1, 3)), end(1, 1)),
        (vec![1, 1, 1, 2], Some(end(1, 3)), end(2, 4)),
        (vec![1, 1], Some(end(1, 3)), end(1, 2)),
        (vec![1, 2], Some(LogEnd::LOST), end(2, 2)),
        (vec![1, 2], Some(LogEnd::UNKNOWN), end(2, 2)),
    ] {
        let own = end(records[records.len() - 1], records.len() as i64);
        let log = Model {
            records,
            ..Model::default()
        };
        assert_eq!(electable_end(&log, own, last_leaders), expected);
    }
}

#[test]
fn a_follower_that_could_miss_a_tombstone_starts_over() {
    let log = |records, purged_offset| Model {
        purged_offset,
        records: vec![1; records],
        ..Model::default()
    };
    for (records, own, leaders, verdict) in [
        (4, 0, 5, Verdict::StartOver),
        (0, 0, 5, Verdict::StartOver),
        (5, 0, 5, Verdict::Agrees),
        // A copy goes on under the purged offset that it began with, and under no other.
        (4, 5, 5, Verdict::Agrees),
        (4, 5, 6, Verdict::StartOver),
        (4, 5, 3, Verdict::StartOver),
        (6, 5, 3, Verdict::Agrees),
    ] {
        let (leader, follower) = (log(9, leaders), log(records, own));
        assert_eq!(judge(&leader, follower.standing(), false), verdict);
    }
}
