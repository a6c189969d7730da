//! What compaction keeps, and when it runs.

use std::collections::BTreeMap;
use std::time::Duration;

use klamm_protocol::batch::{Builder, records, split};
use klamm_protocol::codec::{Codec, Decompressor};
use klamm_sim_machine::Crash::{Kill, PowerLoss};
use klamm_sim_machine::{Effect, Random};
use klamm_storage::{CleanerOptions, Frontier, Log, LogConfig};

use crate::keyed::*;
use crate::rig::*;

#[test]
fn the_last_record_of_each_key_stays_and_small_segments_merge() {
    each_rig(|rig| {
        rig.run_and_stop(async |life| {
            let log = life.create(0, compacted()).await;
            life.put(&log, "c1 a1b1 a2 a3 b2 b3a4 a5 a6").await;
            let done = life.compact(&log).await;
            assert_eq!(life.contents(&log).await, "0c1 6b3 8a5 9a6");
            assert_eq!(done.clean_offset, 9);
            assert!(done.bytes_before > 9000 && done.bytes_after < 3500);
            assert_eq!(life.try_compact(&log).await, Ok(None));
        });
        rig.run_and_stop(async |life| {
            let log = life.log(0);
            log.configure(compacted());
            assert_eq!(life.try_compact(&log).await, Ok(None));
            life.put(&log, "a7 b4 a8 a9 b5 d1").await;
            life.compact(&log).await;
            assert_eq!(life.contents(&log).await, "0c1 13a9 14b5 15d1");
        });
        // A start removes the old files that the power cut has brought back.
        rig.run_and_stop(async |_| ());
        assert_eq!(rig.files(directory(0), ".log"), [0, 9, 15].map(segment));
        assert!(rig.files(directory(0), "12.timeindex").is_empty());
    });
}

#[test]
fn a_segment_that_loses_nothing_is_not_written_again() {
    Rig::new(0).run(Kill, async |life| {
        let log = life.create(0, compacted()).await;
        life.put(&log, "a1 b1 c1 d1 e1 f1 g1").await;
        let disk = life.machine.disk();
        let copies = disk.rule(Effect::None, |request| request.has_extension("cleaned"));
        assert_eq!(life.compact(&log).await.clean_offset, 6);
        assert_eq!(copies.hits(), 0);
    });
}

#[test]
fn a_tombstone_goes_once_its_horizon_has_passed_and_every_replica_has_it() {
    each_rig(|rig| {
        rig.run(Kill, async |life| {
            let log = life.create(0, compacted()).await;
            life.put(&log, "x1 a1 b1 a-b2 c- d1 e1 f1").await;
            life.core.sleep(A_WHILE).await;
            let before_ms = life.core.wall_clock_ms();
            life.compact(&log).await;
            let kept = "0x1 3a-4b2 5c- 6d1 7e1 8f1";
            assert_eq!(life.contents(&log).await, kept);
            let batches = life.batches(&log, 3, 1).await.unwrap();
            let (header, _) = split(&batches).next().unwrap();
            let horizon_ms = header.delete_horizon_ms().unwrap() - DELETE_RETENTION_MS;
            assert!((before_ms..=life.core.wall_clock_ms()).contains(&horizon_ms));
            assert!(header.max_timestamp < before_ms);
            assert_eq!(life.try_compact(&log).await, Ok(None));

            life.put(&log, "g1 h1 i1").await;
            let lagging = Frontier {
                replicated_offset: 3,
                ..whole(&log)
            };
            life.core.sleep(A_WHILE).await;
            let pass = log.compact(lagging, CleanerOptions::default()).await;
            assert!(pass.unwrap().is_some());
            assert!(life.contents(&log).await.starts_with(kept));
            assert_eq!(log.review_compaction(lagging), None);

            life.compact(&log).await;
            assert!(life.contents(&log).await.starts_with("0x1 4b2 6d1 7e1"));
            assert_eq!(life.try_compact(&log).await, Ok(None));
        });
        rig.run(Kill, async |life| assert!(life.log(0).purged_offset() > 5));
    });
}

#[test]
fn a_pass_waits_for_the_ratio_the_minimal_lag_and_the_watermark_but_not_past_the_maximal_lag() {
    Rig::new(0).run(Kill, async |life| {
        let is_due = |log: &Log| log.review_compaction(whole(log)).is_some();
        let half = compacted_with(|it| it.min_dirty_ratio = 0.5);
        let log = life.create(0, half).await;
        life.put(&log, "a1 b1 c1 d1 e1 f1 a2").await;
        life.compact(&log).await;
        life.put(&log, "a3 a4 a5").await;
        life.core.sleep(A_WHILE).await;
        assert!(!is_due(&log));

        life.put(&log, "a6 a7 a8 a9 b2 b3 b4").await;
        life.core.sleep(A_WHILE / 100).await;
        assert!(is_due(&log));
        let uncommitted = Frontier {
            stable_offset: 11,
            ..whole(&log)
        };
        assert_eq!(log.review_compaction(uncommitted), None);
        log.configure(compacted_with(|it| it.min_lag_ms = 60_000));
        assert_eq!(life.compact(&log).await.clean_offset, 9);

        log.configure(compacted_with(|it| {
            (it.min_dirty_ratio, it.max_lag_ms) = (1.0, 60_000);
        }));
        life.core.sleep(A_WHILE).await;
        assert!(is_due(&log));
        life.compact(&log).await;
        let left = life.contents(&log).await;
        assert_eq!(left, "0() 2c1 3d1 4e1 5f1 13a9 16b4");
    });
}

#[test]
fn records_that_arrive_old_do_not_roll_a_young_segment() {
    Rig::new(0).run(Kill, async |life| {
        let config = compacted_with(|it| it.max_lag_ms = 60_000);
        let log = life.create(0, config).await;
        let (now_ms, mut builder) = (life.core.wall_clock_ms(), Builder::new());
        let old = checked(builder.push(now_ms - 120_000, Some(b"a"), Some(b"1")));
        log.append(&old, now_ms).unwrap();
        for is_due in [false, true] {
            log.review_compaction(whole(&log));
            life.core.sleep(A_WHILE / 100).await;
            assert_eq!(log.review_compaction(whole(&log)).is_some(), is_due);
            life.core.sleep(A_WHILE).await;
        }
    });
}

#[test]
fn a_copy_learns_every_epoch_and_producer_and_gets_no_segment_for_a_gap() {
    each_rig(|rig| {
        rig.run(PowerLoss, async |life| {
            let log = life.create(0, compacted()).await;
            log.begin_epoch(1);
            life.put(&log, "a1 a2").await;
            log.begin_epoch(4);
            life.put(&log, "a3 a4").await;
            let producer = |place| Builder::new().producer(7, 0, place);
            life.put_as(&log, "a1 a2 a3 a4 a5 a6 a7", producer).await;
            life.put(&log, "a8 a9 a1 a2 b1").await;
            life.compact(&log).await;
            let left = "0() 2() 6() 7() 8() 9() 10() 14a2 15b1";
            assert_eq!(life.contents(&log).await, left);

            let copy = life.create(1, compacted()).await;
            let batches = life.batches(&log, 0, 1).await.unwrap();
            copy.append_replicated(&batches, 0).unwrap();
            life.acknowledged(&copy).await.unwrap();
            let from_gap = life.batches(&copy, 11, 1).await.unwrap();
            assert_eq!(describe(&from_gap), "14a2 15b1");
        });
        rig.run_and_stop(async |life| {
            let (log, copy) = (life.log(0), life.log(1));
            assert_eq!(life.contents(&copy).await, life.contents(&log).await);
            assert_eq!(copy.end_of_epoch(1), Some((1, 2)));
            let repeat = checked(Builder::new().producer(7, 0, 2).push(1, None, None));
            assert_eq!(copy.append(&repeat, 0).unwrap().base_offset, 6);
        });
        assert_eq!(rig.files(directory(1), ".log").len(), 1);
    });
}

#[test]
fn offsets_may_skip_further_than_an_index_reaches() {
    const FAR: i64 = 5 << 30;
    each_rig(|rig| {
        rig.run(PowerLoss, async |life| {
            let log = life.create(0, compacted()).await;
            for (offset, key) in [
                (FAR, b"a"),
                (2 * FAR, b"a"),
                (3 * FAR, b"b"),
                (4 * FAR, b"c"),
            ] {
                let mut builder = Builder::new().base_offset(offset).leader_epoch(0);
                let batch = builder.push(1, Some(key), Some(b"1")).finish();
                log.append_replicated(&batch, 0).unwrap();
            }
            life.acknowledged(&log).await.unwrap();
        });
        rig.run(PowerLoss, async |life| {
            let log = life.log(0);
            log.configure(compacted());
            life.compact(&log).await;
            let [one, two, three, four] = [1, 2, 3, 4].map(|times| times * FAR);
            let left = format!("{one}() {two}a1 {three}b1 {four}c1");
            assert_eq!(life.contents(&log).await, left);
        });
    });
}

#[test]
fn a_pass_keeps_to_its_rate() {
    Rig::new(0).run(Kill, async |life| {
        let config = LogConfig {
            segment_bytes: 300 * SMALL as u64,
            ..compacted()
        };
        let log = life.create(0, config).await;
        life.put(&log, &["a1a2a3a4a5"; 70].join(" ")).await;
        life.core.sleep(A_WHILE).await;
        let options = CleanerOptions {
            bytes_per_second: &|| 10_000.0,
            ..CleanerOptions::default()
        };
        let started = life.core.now();
        log.compact(whole(&log), options).await.unwrap().unwrap();
        // It reads 300 KB twice.
        let took = life.core.now() - started;
        assert!((50..=62).contains(&took.as_secs()), "{took:?}");

        life.put(&log, &["a1a2a3a4a5"; 70].join(" ")).await;
        life.core.sleep(A_WHILE).await;
        let lifted = life.core.now() + Duration::from_secs(10);
        let options = CleanerOptions {
            bytes_per_second: &|| if life.core.now() < lifted { 1.0 } else { 1e9 },
            ..options
        };
        log.compact(whole(&log), options).await.unwrap().unwrap();
        let now = life.core.now();
        assert!(lifted <= now && now < lifted + Duration::from_secs(5));
    });
}

/// A record as a consumer sees it: its timestamp, key, value and headers.
type Seen = (i64, Vec<u8>, Option<Vec<u8>>, Vec<Vec<u8>>);

fn seen(batches: &[u8]) -> BTreeMap<i64, Seen> {
    let (mut all, mut decompressor) = (BTreeMap::new(), Decompressor::default());
    for (header, batch) in split(batches) {
        let mut largest = None;
        for record in records(batch, &mut decompressor).unwrap() {
            let record = record.unwrap();
            let (key, value) = (record.key.unwrap().into(), record.value.map(Vec::from));
            let headers = record.headers.map(|(name, _)| name.to_vec()).collect();
            all.insert(record.offset, (record.timestamp, key, value, headers));
            largest = largest.max(Some(record.timestamp));
        }
        assert!(largest.is_none_or(|largest| largest == header.max_timestamp));
    }
    all
}

/// Whatever the codecs and the memory, enough passes leave exactly each key's last value.
#[test]
fn passes_end_in_what_a_model_keeps() {
    for seed in 0..40 {
        let random = Random::new(seed, "records");
        Rig::new(seed).run(Kill, async move |life| {
            let config = compacted_with(|it| it.max_lag_ms = 60_000);
            let log = life.create(0, config).await;
            let options = CleanerOptions {
                key_bytes: random.pick(&[0, 1000, 1 << 20]),
                ..CleanerOptions::default()
            };
            let (keys, mut written) = (random.magnitude(60), BTreeMap::new());
            for _ in 0..3 {
                let from = log.end_offset();
                for _ in 0..random.between(1..=25) {
                    let mut builder = Builder::new().codec(random.pick(&Codec::ALL));
                    for _ in 0..random.magnitude(8) {
                        let key = "k".repeat(random.between(0..=keys) as usize);
                        let mut value = vec![0; random.magnitude(250) as usize - 1];
                        random.fill(&mut value);
                        let value = (!random.one_in(4)).then_some(&value[..]);
                        let time = life.core.wall_clock_ms() - random.magnitude(1000) as i64;
                        let headers = &[(&b"h"[..], None); 2][..random.index(3)];
                        builder.push_with_headers(time, Some(key.as_bytes()), value, headers);
                    }
                    log.append(&checked(&mut builder), 0).unwrap();
                }
                life.acknowledged(&log).await.unwrap();
                written.extend(seen(&life.batches(&log, from, 9000).await.unwrap()));
                for _ in 0..2 {
                    life.core.sleep(A_WHILE).await;
                    log.review_compaction(whole(&log));
                    life.core.sleep(Duration::from_secs(1)).await;
                    while log.compact(whole(&log), options).await.unwrap().is_some() {}
                }
                let last = BTreeMap::from_iter(written.iter().map(|(at, it)| (it.1.clone(), *at)));
                written.retain(|offset, it| last[&it.1] == *offset && it.2.is_some());
                let left = seen(&life.batches(&log, 0, 3000).await.unwrap());
                assert_eq!(left, written, "seed {seed}");

                let latest = written.iter().min_by_key(|(_, it)| -it.0);
                let found = log.offset_of_max_time(log.end_offset()).await.unwrap();
                assert_eq!(found.map(|it| it.offset), latest.map(|it| *it.0));
            }
        });
    }
}
