//! Compaction under crashes, a full disk, damage, and whatever else changes the log meanwhile.

use futures_util::future::join;
use klamm_protocol::batch::{Builder, split};
use klamm_sim_machine::Crash::{Kill, PowerLoss, WorstPowerLoss};
use klamm_sim_machine::Kind;
use klamm_storage::{Log, LogConfig, Origin, Part, ReadError, ReadRequest, StorageError};

use crate::keyed::*;
use crate::rig::*;

const SCRIPT: &str = "x1 a1 b1 a2 b2 a3 c1 d1 e1 a4 f1 g1 z1";
const BEFORE: &str = "0x1 1a1 2b1 3a2 4b2 5a3 6c1 7d1 8e1 9a4 10f1 11g1 12z1";
const AFTER: &str = "0x1 4b2 6c1 7d1 8e1 9a4 10f1 11g1 12z1";

/// The first two segments of [`SCRIPT`] become one.
fn roomier() -> LogConfig {
    LogConfig {
        segment_bytes: 4 * SMALL as u64 + 500,
        ..compacted()
    }
}

async fn filled(life: &Life) -> Log {
    let log = life.create(0, compacted()).await;
    life.put(&log, SCRIPT).await;
    log.configure(roomier());
    log
}

fn contents(rig: &Rig) -> String {
    rig.run(WorstPowerLoss, async |life| {
        life.contents(&life.log(0)).await
    })
}

/// Whether `found` is `before` less some of the batches that `after` lacks.
fn is_between(found: &str, before: &str, after: &str) -> bool {
    let has = |script: &str, batch| script.split(' ').any(|other| other == batch);
    found.split(' ').all(|batch| has(before, batch))
        && after.split(' ').all(|batch| has(found, batch))
}

fn has_leftovers(rig: &Rig) -> bool {
    !rig.files(directory(0), ".cleaned").is_empty()
}

#[test]
fn an_interrupted_pass_leaves_each_run_of_segments_as_it_was_or_compacted() {
    each_crash_point(|rig, point, crash| {
        let finished = rig.try_run(async move |life| {
            let log = filled(life).await;
            life.machine.crash_after(point, crash);
            life.compact(&log).await;
        });
        rig.machine.crash(crash);
        // The start that follows is cut short too.
        rig.machine.crash_after(point % 23, PowerLoss);
        rig.try_run(async |_| ());
        rig.machine.crash(crash);
        let found = contents(rig);
        assert!(
            found == AFTER || found == BEFORE && finished.is_none(),
            "{found}"
        );
        assert!(!has_leftovers(rig));
        rig.run_and_stop(async |life| {
            life.log(0).configure(roomier());
            life.try_compact(&life.log(0)).await.unwrap();
        });
        assert_eq!(contents(rig), AFTER);
        assert_eq!(rig.files(directory(0), ".log"), [0, 6, 9, 12].map(segment));
        finished.is_none()
    });
}

#[test]
fn no_crash_leaves_a_value_without_its_tombstone() {
    each_crash_point(|rig, point, crash| {
        let finished = rig.try_run(async move |life| {
            let config = compacted_with(|it| it.delete_retention_ms = 0);
            let log = life.create(0, config).await;
            life.put(&log, "x1 a1 b1 c1 d1 e1 a- f1 g1 h1 z1").await;
            life.core.sleep(A_WHILE).await;
            life.machine.crash_after(point, crash);
            while life.try_compact(&log).await.unwrap().is_some() {}
        });
        rig.machine.crash(crash);
        let found = contents(rig);
        assert!(found.contains("6a-") || !found.contains('a'), "{found}");
        assert!(finished.is_none() || !found.contains('a'), "{found}");
        finished.is_none()
    });
}

#[test]
fn replay_writes_nothing_into_a_segment_that_was_compacted_since() {
    each_rig(|rig| {
        rig.run(PowerLoss, async |life| {
            let log = filled(life).await;
            life.compact(&log).await;
            life.put(&log, "x2 b3 y1 y2").await;
            life.compact(&log).await;
            life.put(&log, "y3").await;
        });
        let left = "0() 6c1 7d1 8e1 9a4 10f1 11g1 12z1 13x2 14b3 15y1 16y2 17y3";
        assert_eq!([contents(rig), contents(rig)], [left; 2]);
    });
}

#[test]
fn a_swap_that_the_checkpoint_includes_is_not_replayed() {
    each_rig(|rig| {
        rig.run(PowerLoss, async |life| {
            let mut others = Vec::new();
            for partition in [1, 2] {
                others.push(life.create(partition, compacted()).await);
            }
            let log = filled(life).await;
            life.core.sleep(A_WHILE).await;
            // A checkpoint takes its cursors, and gets to this log only after the swap.
            let held = life.hold(Kind::Sync, "log");
            for other in &others {
                life.put(other, "a1").await;
            }
            life.core.sleep(A_WHILE).await;
            life.compact(&log).await;
            log.advance_start(7).await.unwrap();
            life.core.sleep(A_WHILE).await;
            held.lift();
            life.core.sleep(A_WHILE / 1000).await;
        });
        assert_eq!(contents(rig), "7d1 8e1 9a4 10f1 11g1 12z1");
    });
}

#[test]
fn an_interrupted_copy_of_a_compacted_log_is_a_prefix_of_it() {
    let batch = |offset: i64, size| {
        let mut builder = Builder::new().base_offset(offset).leader_epoch(0);
        builder
            .push(1, Some(b"k"), Some(&vec![b'1'; size]))
            .finish()
    };
    each_crash_point(|rig, point, crash| {
        let acknowledged = std::rc::Rc::new(std::cell::Cell::new(0));
        let noted = acknowledged.clone();
        let finished = rig.try_run(async move |life| {
            let log = life.create(0, with_segment_bytes(2 * LARGE + 5000)).await;
            life.machine.crash_after(point, crash);
            for (offset, size) in [(3, SMALL), (300, LARGE), (700, LARGE), (900, SMALL)] {
                let batches = [batch(offset, size), batch(offset + 2, size)].concat();
                log.append_replicated(&batches, 0).unwrap();
                life.acknowledged(&log).await.unwrap();
                noted.update(|count| count + 2);
            }
        });
        rig.machine.crash(crash);
        let (found, all) = (contents(rig), "3k1 5k1 300k1 302k1 700k1 702k1 900k1 902k1");
        assert!(all.starts_with(&found), "{found}");
        assert!(found.matches('k').count() >= acknowledged.get(), "{found}");
        finished.is_none()
    });
}

#[test]
fn a_reset_takes_the_leaders_purged_offset_only_once_the_old_batches_are_gone() {
    each_crash_point(|rig, point, crash| {
        let finished = rig.try_run(async move |life| {
            let log = life.create(0, compacted()).await;
            life.put(&log, "a1 b1").await;
            life.core.sleep(A_WHILE).await;
            life.machine.crash_after(point, crash);
            let mut origin = Origin::at(0);
            origin.purged_offset = 50;
            log.reset(origin).await.unwrap();
        });
        rig.machine.crash(crash);
        let found = rig.run(Kill, async |life| {
            (life.log(0).purged_offset(), life.log(0).end_offset())
        });
        assert!(found == (50, 0) || found.0 == 0 && finished.is_none());
        finished.is_none()
    });
}

#[test]
fn a_pass_without_room_gives_up_and_refuses_no_records() {
    each_rig(|rig| {
        rig.run(PowerLoss, async |life| {
            let log = filled(life).await;
            life.core.sleep(A_WHILE).await;
            life.machine.disk().set_free_bytes(Some(0));
            assert_eq!(life.try_compact(&log).await, Err(StorageError::Full));
            life.machine.disk().set_free_bytes(None);
            life.put(&log, "z2").await;
            assert_eq!(life.contents(&log).await, format!("{BEFORE} 13z2"));
            life.compact(&log).await;
        });
        assert_eq!(contents(rig), format!("{AFTER} 13z2"));
    });
}

/// Runs `meanwhile` at each step of a pass that waits for the disk, and gives what a start then finds.
fn during_a_pass(meanwhile: impl AsyncFn(&Life, &Log) + Copy + 'static) -> Vec<String> {
    let steps = [
        (Kind::Read, "log"),
        (Kind::Create, "cleaned"),
        (Kind::Sync, "cleaned"),
        (Kind::SynchronousWrite, "journal"),
        (Kind::Rename, "log"),
        (Kind::RemoveFile, "log"),
    ];
    let found = (0..).zip(steps).map(|(seed, (kind, extension))| {
        let rig = Rig::new(seed);
        let seen = rig.run(PowerLoss, async move |life| {
            let log = filled(life).await;
            life.core.sleep(A_WHILE).await;
            let held = life.hold(kind, extension);
            let release = async {
                life.core.sleep(A_WHILE / 10).await;
                assert!(held.hits() > 0);
                held.lift();
            };
            let other = async {
                life.core.sleep(A_WHILE / 20).await;
                meanwhile(life, &log).await;
            };
            let (pass, _) = join(life.try_compact(&log), join(release, other)).await;
            pass.unwrap();
            life.core.sleep(A_WHILE).await;
            life.contents(&life.log(0)).await
        });
        assert!(!has_leftovers(&rig));
        assert_eq!(contents(&rig), seen);
        seen
    });
    found.collect()
}

#[test]
fn a_reader_during_a_pass_misses_nothing_that_stays() {
    let found = during_a_pass(async |life, log| {
        let found = life.contents(log).await;
        assert!(is_between(&found, BEFORE, AFTER), "{found}");
    });
    assert_eq!(found, [AFTER; 6]);
}

#[test]
fn a_truncation_during_a_pass_stands() {
    let found = during_a_pass(async |life, log| {
        log.truncate_to(5).await.unwrap();
        life.put(log, "q1 r1").await;
    });
    assert_eq!(found[0], "0x1 1a1 2b1 3a2 4b2 5q1 6r1");
    assert_eq!(found[5], "0x1 4b2 5q1 6r1");
    assert!(found.iter().all(|it| *it == found[0] || *it == found[5]));
}

#[test]
fn records_deleted_during_a_pass_stay_deleted() {
    for found in during_a_pass(async |_, log| log.advance_start(3).await.unwrap()) {
        assert!(is_between(&found, &BEFORE[12..], &AFTER[4..]), "{found}");
    }
}

#[test]
fn a_log_created_again_during_a_pass_gets_nothing_of_it() {
    let found = during_a_pass(async |life, log| {
        log.delete().await.unwrap();
        let log = life.create_with_id(0, 2, compacted()).await;
        life.put(&log, "n1 n2 n3 n4").await;
    });
    assert_eq!(found, ["0n1 1n2 2n3 3n4"; 6]);
}

#[test]
fn a_range_in_flight_outlives_the_swap() {
    each_rig(|rig| {
        rig.run(Kill, async |life| {
            let config = LogConfig {
                segment_bytes: 30 * SMALL as u64,
                ..compacted()
            };
            let log = life.create(0, config).await;
            life.put(&log, &["a1"; 40].join(" ")).await;
            life.core.sleep(A_WHILE).await;
            let request = ReadRequest {
                offset: 0,
                below: 40,
                max_bytes: 1 << 20,
                at_least_one: true,
            };
            let Part::File(range) = log.read(request).await.unwrap().parts.remove(0) else {
                panic!("old bytes come from the file");
            };
            let before = life.machine.disk().read_range(&range);
            life.compact(&log).await;
            assert_eq!(life.machine.disk().read_range(&range), before);
        });
    });
}

#[test]
fn retention_removes_a_segment_with_the_gap_after_it() {
    each_rig(|rig| {
        rig.run_and_stop(async |life| {
            let log = life.create(0, compacted()).await;
            life.put(&log, "x1 y1 a1").await;
            life.core.sleep(A_WHILE).await;
            life.put(&log, "a2 b1 c1 d1").await;
            life.compact(&log).await;
            log.configure(LogConfig {
                retention_ms: Some(60_000),
                ..compacted()
            });
            log.enforce_retention(7).await.unwrap();
            assert_eq!(log.start_offset(), 3);
            life.core.sleep(A_WHILE).await;
            assert!(!life.machine.disk().exists(segment(0)));
        });
    });
}

#[test]
fn a_pass_copies_no_damage_and_a_repair_keeps_the_gaps() {
    each_rig(|rig| {
        rig.run_and_stop(async |life| {
            let log = filled(life).await;
            life.compact(&log).await;
            life.put(&log, "c2 d2 z2 z3").await;
        });
        assert_eq!(rig.repair(), Ok(Vec::new()));
        rig.flip(&segment(6), 2500);
        rig.run(Kill, async |life| {
            life.log(0).configure(compacted());
            let refused = life.try_compact(&life.log(0)).await;
            assert!(matches!(refused, Err(StorageError::Damaged { .. })));
            assert!(life.log(0).failure().is_some());
        });
        rig.repair().unwrap();
        let left = "0x1 4b2 6c1 7d1 9a4 10f1 11g1 12z1 13c2 14d2 15z2 16z3";
        assert_eq!(contents(rig), left);
    });
}

#[test]
fn a_base_offset_that_is_out_of_order_is_damage_where_offsets_skip_too() {
    each_rig(|rig| {
        rig.run_and_stop(async |life| {
            let log = filled(life).await;
            life.compact(&log).await;
        });
        let bytes = rig.machine.disk().read(segment(0)).unwrap();
        rig.flip(&segment(0), split(&bytes).next().unwrap().0.size_bytes + 7);
        rig.run(Kill, async |life| {
            let read = life.batches(&life.log(0), 0, 5000).await;
            assert!(matches!(read, Err(ReadError::Storage(_))));
        });
    });
}
