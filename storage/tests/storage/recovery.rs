//! What a start makes of each state that a crash can leave.

use std::cell::RefCell;
use std::rc::Rc;

use klamm_protocol::batch::Builder;
use klamm_sim_machine::Crash::{Kill, PowerLoss, WorstPowerLoss};
use klamm_storage::{AppendError, LogConfig};

use crate::rig::*;

#[test]
fn bytes_that_only_the_journal_holds_are_replayed() {
    each_rig(|rig| {
        rig.run(WorstPowerLoss, async |life| {
            let log = life.create(0, LogConfig::default()).await;
            life.write(&log, "abc", SMALL).await;
        });
        assert_eq!(rig.machine.disk().read(segment(0)), None);
        assert_eq!(rig.recovered(0), "abc");
    });
}

#[test]
fn runs_that_skipped_the_journal_are_found_by_scanning_on() {
    each_rig(|rig| {
        let bypasses = rig.count_bypasses();
        rig.run(WorstPowerLoss, async |life| {
            let log = life.create(0, with_segment_bytes(2 * LARGE + 5000)).await;
            life.write(&log, "a", SMALL).await;
            life.write(&log, "BCDEF", LARGE).await;
        });
        assert_eq!(bypasses.get(), 5);
        assert_eq!(rig.recovered(0), "aBCDEF");
        assert_eq!(rig.files(directory(0), ".log").len(), 3);
    });
}

#[test]
fn a_torn_end_is_cut_and_never_continues_the_log() {
    each_rig(|rig| {
        rig.run(Kill, async |life| {
            let log = life.create(0, LogConfig::default()).await;
            life.write(&log, "ABC", LARGE).await;
        });
        // As if B and C had been one write, of which a sector of B was lost.
        rig.flip(&segment(0), LARGE * 3 / 2);
        rig.run(WorstPowerLoss, async |life| {
            assert_eq!(life.read(&life.log(0)).await.unwrap(), "A");
            life.write(&life.log(0), "X", LARGE).await;
        });
        assert_eq!(rig.recovered(0), "AX");
    });
}

#[test]
fn replay_does_not_overwrite_a_run_that_followed_a_truncation() {
    each_rig(|rig| {
        rig.run(PowerLoss, async |life| {
            let log = life.create(0, with_segment_bytes(LARGE + 3000)).await;
            life.write(&log, &"abcdef".repeat(5), SMALL).await;
            log.truncate_to(2).await.unwrap();
            life.write(&log, "X", LARGE).await;
        });
        assert_eq!(rig.recovered(0), "abX");
    });
}

#[test]
fn an_interrupted_truncation_leaves_a_prefix_of_the_old_log() {
    each_crash_point(|rig, point, crash| {
        let finished = rig.try_run(async move |life| {
            let log = life.create(0, with_segment_bytes(3500)).await;
            life.write(&log, "abcdefgh", SMALL).await;
            life.machine.crash_after(point, crash);
            log.truncate_to(2).await.unwrap();
        });
        rig.machine.crash(crash);
        let found = rig.recovered(0);
        assert!(
            "abcdefgh".starts_with(&found) && found.len() >= 2,
            "{found}"
        );
        assert!(finished.is_none() || found == "ab");
        finished.is_none()
    });
}

#[test]
fn a_partition_created_again_gets_nothing_of_its_predecessor() {
    // The same topic id is a replica that moved away and back.
    for topic_id in [1, 2] {
        each_rig(|rig| {
            rig.run(PowerLoss, async move |life| {
                let log = life.create(0, LogConfig::default()).await;
                life.write(&log, "abc", SMALL).await;
                life.write(&log, "DE", LARGE).await;
                log.delete().await.unwrap();
                let log = life.create_with_id(0, topic_id, LogConfig::default()).await;
                life.write(&log, "x", SMALL).await;
            });
            assert_eq!(rig.recovered(0), "x");
            assert_eq!(rig.files(ROOT, "-delete").len(), 0);
        });
    }
}

#[test]
fn an_interrupted_deletion_leaves_all_or_nothing() {
    each_crash_point(|rig, point, crash| {
        let finished = rig.try_run(async move |life| {
            let log = life.create(0, with_segment_bytes(LARGE + 5000)).await;
            life.write(&log, "AB", LARGE).await;
            life.write(&log, "c", SMALL).await;
            life.machine.crash_after(point, crash);
            log.delete().await.unwrap();
        });
        rig.machine.crash(crash);
        let finished = finished.is_some();
        rig.run(crash, async move |life| match life.find(0) {
            Some(log) => assert!(!finished && life.read(&log).await.unwrap() == "ABc"),
            None => assert!(!life.machine.disk().exists(segment(0))),
        });
        !finished
    });
}

#[test]
fn entries_for_expired_segments_bring_nothing_back() {
    each_rig(|rig| {
        rig.run(PowerLoss, async |life| {
            let config = LogConfig {
                retention_bytes: Some(2000),
                ..with_segment_bytes(2500)
            };
            let log = life.create(0, config).await;
            life.write(&log, "abcdefg", SMALL).await;
            log.enforce_retention(i64::MAX).await.unwrap();
            assert_eq!(log.start_offset(), 4);
        });
        assert_eq!(rig.recovered(0), "....efg");
        assert_eq!(rig.recovered(0), "....efg");
        assert_eq!(rig.files(directory(0), ".log"), [segment(4), segment(6)]);
    });
}

#[test]
fn the_number_of_shards_may_change_and_the_change_may_be_interrupted() {
    each_crash_point(|rig, point, crash| {
        rig.shards = 3;
        rig.run(crash, async |life| {
            for partition in 0..4 {
                let log = life.create(partition, LogConfig::default()).await;
                life.write(&log, &format!("a{partition}"), SMALL).await;
            }
        });
        rig.shards = 2;
        rig.machine.crash_after(point, crash);
        let finished = rig.try_run(async |_| ());
        rig.machine.crash(crash);
        rig.shards = 1 + point as usize % 3;
        rig.run(crash, async |life| {
            for partition in 0..4 {
                let found = life.read(&life.log(partition)).await.unwrap();
                assert_eq!(found, format!("a{partition}"));
            }
        });
        finished.is_none()
    });
}

#[test]
fn a_crash_during_replay_only_means_another_replay() {
    each_crash_point(|rig, point, crash| {
        rig.run(Kill, async |life| {
            let log = life.create(0, with_segment_bytes(LARGE + 3000)).await;
            life.write(&log, "abcd", SMALL).await;
            log.truncate_to(3).await.unwrap();
            life.write(&log, "E", LARGE).await;
            life.write(&log, "fghi", SMALL).await;
        });
        rig.machine.crash_after(point, crash);
        let finished = rig.try_run(async |_| ());
        rig.machine.crash(crash);
        assert_eq!(rig.recovered(0), "abcEfghi");
        finished.is_none()
    });
}

#[test]
fn stale_entries_in_reused_journal_space_are_passed_over() {
    each_rig(|rig| {
        rig.options.checkpoint_bytes = Some(64 * 1024);
        let old = "abcdefghij".repeat(20);
        rig.run(PowerLoss, async move |life| {
            let log = life.create(0, LogConfig::default()).await;
            life.write(&log, &old, SMALL).await;
            log.truncate_to(1).await.unwrap();
            life.core.sleep(A_WHILE).await;
            life.write(&log, "x", SMALL).await;
        });
        let journals = rig.files(ROOT, ".journal").into_iter();
        let lengths = journals.map(|path| rig.machine.disk().read(path).unwrap().len());
        assert!(lengths.sum::<usize>() < 200 * 4096, "no space was reused");
        // This run's journal starts over the entries of the last, with the same sequence numbers.
        rig.run(PowerLoss, async |life| {
            life.write(&life.log(0), "y", SMALL).await;
        });
        assert_eq!(rig.recovered(0), "axy");
    });
}

#[test]
fn an_interrupted_roll_or_checkpoint_loses_nothing_acknowledged() {
    const LETTERS: &str = "abCdeFGhi";
    each_crash_point(|rig, point, crash| {
        rig.options.checkpoint_bytes = Some(16 * 1024);
        let acknowledged = Rc::new(RefCell::new(String::new()));
        let so_far = Rc::clone(&acknowledged);
        let finished = rig.try_run(async move |life| {
            let log = life.create(0, with_segment_bytes(LARGE + 1500)).await;
            life.machine.crash_after(point, crash);
            for letter in LETTERS.chars() {
                let size = if letter.is_uppercase() { LARGE } else { SMALL };
                life.write(&log, &letter.to_string(), size).await;
                so_far.borrow_mut().push(letter);
            }
            life.stop().await;
        });
        rig.machine.crash(crash);
        let found = rig.recovered(0);
        assert!(LETTERS.starts_with(&found), "{found}");
        assert!(found.starts_with(&*acknowledged.borrow()), "{found}");
        finished.is_none()
    });
}

#[test]
fn a_checkpoint_of_several_pieces_is_replaced_whole_or_not_at_all() {
    let batch = |id| checked(Builder::new().producer(id, 0, 0).push(1, None, None));
    each_crash_point(|rig, point, crash| {
        let finished = rig.try_run(async move |life| {
            for partition in 0..3 {
                let log = life.create(partition, LogConfig::default()).await;
                (0..3000).for_each(|id| drop(log.append(&batch(id), 1)));
                life.acknowledged(&log).await.unwrap();
            }
            life.machine.crash_after(3 * point, crash);
            life.core.sleep(A_WHILE).await;
        });
        rig.machine.crash(crash);
        rig.run(crash, async move |life| {
            for partition in 0..3 {
                assert!(
                    life.log(partition)
                        .append(&batch(2999), 1)
                        .unwrap()
                        .duplicate
                );
            }
        });
        let checkpoint = rig.machine.disk().read(&rig.files(ROOT, ".checkpoint")[0]);
        assert!(checkpoint.unwrap().len() > 300_000);
        finished.is_none()
    });
}

#[test]
fn producers_and_epochs_survive_by_journal_checkpoint_and_clean_stop() {
    let batch = |sequence| checked(Builder::new().producer(7, 0, sequence).push(1, None, None));
    for ending in ["journal", "checkpoint", "clean stop"] {
        let rig = Rig::new(0);
        rig.run(WorstPowerLoss, async move |life| {
            let log = life.create(0, LogConfig::default()).await;
            for sequence in 0..7 {
                log.begin_epoch(sequence / 3 * 2);
                log.append(&batch(sequence), 1).unwrap();
            }
            life.acknowledged(&log).await.unwrap();
            match ending {
                "checkpoint" => life.core.sleep(A_WHILE).await,
                "clean stop" => life.stop().await,
                _ => {}
            }
        });
        rig.run(Kill, async move |life| {
            let log = life.log(0);
            for sequence in 2..7 {
                let repeat = log.append(&batch(sequence), 1).unwrap();
                assert!(repeat.duplicate && repeat.base_offset == i64::from(sequence));
            }
            for got in [1, 8] {
                let refusal = AppendError::OutOfOrderSequence { expected: 7, got };
                assert_eq!(log.append(&batch(got), 1), Err(refusal));
            }
            assert_eq!(log.end_of_epoch(1), Some((0, 3)));
            assert_eq!(log.end_of_epoch(4), Some((4, 7)));
        });
    }
}
