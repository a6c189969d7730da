//! Sessions against model partitions, and their cache against its limits.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use klamm_protocol::ErrorCode;
use klamm_runtime::Instant;
use klamm_storage::Records;
use proptest::prelude::*;

use super::read::{Found, Position, Reading};
use super::session::{Session, TopicKey};
use super::sessions::Cache;
use crate::shard::NO_EPOCH;
use crate::testing::seeded;

const PARTITIONS: usize = 6;
const BATCH_BYTES: usize = 100;

/// A reader and partitions whose batches have one record. A read gives one batch, whatever the
/// reply's limit, as when each partition is on a shard of its own.
#[derive(Default)]
struct Model {
    session: Session,
    ends: [i64; PARTITIONS],
    /// The slot that watches each partition.
    watches: [Option<usize>; PARTITIONS],
    /// For each followed partition, the reader's offset and the end that it was told.
    reader: BTreeMap<usize, (i64, Option<i64>)>,
}

fn topic() -> TopicKey {
    TopicKey::Name("topic".into())
}

impl Model {
    fn seek(&mut self, partition: usize, offset: i64) {
        self.reader.entry(partition).or_default().0 = offset;
        let position = Position {
            offset,
            max_bytes: BATCH_BYTES,
            current_leader_epoch: NO_EPOCH,
            last_fetched_epoch: NO_EPOCH,
        };
        self.session.follow(&topic(), partition as i32, position);
    }

    fn append(&mut self, partition: usize) {
        self.ends[partition] += 1;
        if let Some(slot) = self.watches[partition].take() {
            self.session.make_due(slot);
        }
    }

    /// Gives how many partitions were read, and those that gave records.
    fn fetch(&mut self, max_bytes: usize) -> (usize, Vec<usize>) {
        let due = self.session.take_due();
        for &slot in &due {
            let entry = self.session.slot(slot);
            let partition = entry.index as usize;
            let has_records = entry.position.offset < self.ends[partition];
            if !has_records {
                self.watches[partition] = Some(slot);
            }
            let found = Found {
                high_watermark: self.ends[partition],
                records: Records {
                    length: usize::from(has_records) * BATCH_BYTES,
                    ..Records::default()
                },
                ..Found::default()
            };
            self.session.record(Reading {
                slot,
                watched: None,
                result: Ok(found),
            });
        }
        let mut served = Vec::new();
        for answer in self.session.take_answers(max_bytes) {
            let (partition, found) = (answer.index as usize, answer.result.unwrap());
            let (offset, told) = self.reader.get_mut(&partition).expect("it is followed");
            let is_news = told.replace(found.high_watermark) != Some(found.high_watermark);
            assert!(is_news || found.records.length > 0);
            if found.records.length > 0 {
                let next = *offset + 1;
                self.seek(partition, next);
                served.push(partition);
            }
        }
        (due.len(), served)
    }
}

#[test]
fn under_a_tight_limit_partitions_take_turns() {
    let mut model = Model {
        ends: [10; PARTITIONS],
        ..Model::default()
    };
    (0..3).for_each(|partition| model.seek(partition, 0));
    let served: Vec<_> = (0..6).flat_map(|_| model.fetch(0).1).collect();
    assert_eq!(served, [0, 1, 2, 0, 1, 2]);
}

fn at(seconds: u64) -> Instant {
    Instant::default() + Duration::from_secs(seconds)
}

#[test]
fn a_session_checks_its_epoch_and_its_kind_of_topic() {
    let mut cache = Cache::new(1, 10);
    let lease = cache.open(1, true, at(0), || 7).unwrap();
    cache.put_back(lease, (), 1, at(0));
    let mut take = |id, epoch, by_id| cache.take(id, epoch, by_id).err();
    assert_eq!(take(8, 1, true), Some(ErrorCode::FetchSessionIdNotFound));
    assert_eq!(take(7, 2, true), Some(ErrorCode::InvalidFetchSessionEpoch));
    assert_eq!(take(7, 1, false), Some(ErrorCode::FetchSessionTopicIdError));
    assert_eq!(take(7, 1, true), None);
    assert_eq!(take(7, 2, true), Some(ErrorCode::FetchSessionIdNotFound));
}

#[test]
fn only_an_idle_session_makes_way() {
    let mut cache = Cache::new(1, 10);
    let lease = cache.open(1, true, at(0), || 7).unwrap();
    assert!(cache.open(1, true, at(500), || 8).is_none());
    cache.put_back(lease, "old", 1, at(500));
    assert!(cache.open(1, true, at(619), || 8).is_none());
    assert!(cache.open(1, true, at(620), || 8).is_some());
    assert_eq!(cache.removed, ["old"]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_reader_misses_nothing_and_a_quiet_session_reads_nothing(
        steps in prop::collection::vec((0..6u8, 0..PARTITIONS, 0..4 * BATCH_BYTES), 0..100),
    ) {
        let mut model = Model::default();
        for (kind, partition, max_bytes) in steps {
            match kind {
                0 => model.seek(partition, model.ends[partition] / 2),
                // Its watch stays, as it does while the message to its owner is on the way.
                1 => {
                    model.reader.remove(&partition);
                    model.session.forget(&topic(), partition as i32);
                }
                2 | 3 => model.append(partition),
                _ => {
                    let behind = model.reader.iter().filter(|&(&it, &(offset, _))| offset < model.ends[it]);
                    let expected = behind.count().min((max_bytes / BATCH_BYTES).max(1));
                    prop_assert_eq!(model.fetch(max_bytes).1.len(), expected);
                    for (&partition, &(_, told)) in &model.reader {
                        prop_assert_eq!(told, Some(model.ends[partition]));
                    }
                }
            }
        }
        while !model.fetch(usize::MAX).1.is_empty() {}
        prop_assert!(model.reader.iter().all(|(&it, &(offset, _))| offset == model.ends[it]));
        prop_assert_eq!(model.fetch(usize::MAX).0, 0);
        for partition in 0..PARTITIONS {
            model.session.forget(&topic(), partition as i32);
        }
        prop_assert_eq!(model.session.size_bytes(), 0);
    }

    /// Ids come from a small range, so that they are used again while an old lease is out.
    #[test]
    fn the_cache_keeps_its_limits_and_loses_no_session(
        steps in prop::collection::vec((0..4u8, 1..6i32, 0..60usize, 0..70u64), 0..100),
    ) {
        const MAX_SESSIONS: usize = 3;
        const MAX_BYTES: usize = 100;
        let mut cache = Cache::<usize>::new(MAX_SESSIONS, MAX_BYTES);
        let (mut seconds, mut leased) = (0, Vec::new());
        // By session: its id, next epoch and size, while the cache has it.
        let mut stored = BTreeMap::new();
        for (session, (kind, id, size_bytes, passed)) in steps.into_iter().enumerate() {
            seconds += passed;
            match kind {
                0 => {
                    let mut ids = id as u64..;
                    let lease = cache.open(size_bytes, true, at(seconds), || ids.next().unwrap());
                    leased.extend(lease.map(|lease| (lease, session, 1)));
                }
                1 if !leased.is_empty() => {
                    let (lease, session, epoch) = leased.swap_remove(id as usize % leased.len());
                    stored.insert(session, (lease.id, epoch, size_bytes));
                    cache.put_back(lease, session, size_bytes, at(seconds));
                }
                2 => {
                    if let Some((session, (_, epoch, _))) = stored.extract_if(.., |_, it| it.0 == id).next() {
                        let (taken, lease) = cache.take(id, epoch, true).unwrap();
                        prop_assert_eq!(taken, session);
                        leased.push((lease, session, epoch + 1));
                    }
                }
                _ => cache.remove(id),
            }
            for session in cache.removed.drain(..) {
                prop_assert!(stored.remove(&session).is_some());
            }
            let ids: BTreeSet<_> = stored.values().map(|it| it.0).collect();
            prop_assert!(ids.len() == stored.len() && stored.len() <= MAX_SESSIONS);
            prop_assert!(stored.values().map(|it| it.2).sum::<usize>() <= MAX_BYTES);
        }
    }
}
