//! What a follower needs of its log, and what a replica can vouch for.

use std::time::Duration;

use klamm_protocol::batch::Builder;
use klamm_sim_machine::Crash::{Kill, PowerLoss, WorstPowerLoss};
use klamm_sim_machine::Kind;
use klamm_storage::{AppendError, LogConfig, Origin, Part, ReadRequest};

use crate::rig::*;

/// A batch for each letter, as a leader would send them.
fn batches(base_offset: i64, epoch: i32, letters: &str) -> Vec<u8> {
    let batch = |(offset, letter): (i64, u8)| {
        let builder = Builder::new().base_offset(offset).leader_epoch(epoch);
        let mut builder = builder.producer(7, 0, offset as i32);
        checked(builder.push(1, None, Some(&[letter; SMALL]))).bytes
    };
    Vec::from_iter((base_offset..).zip(letters.bytes()).map(batch)).concat()
}

#[test]
fn a_follower_keeps_offsets_epochs_and_producers_and_takes_all_or_nothing() {
    each_rig(|rig| {
        rig.run(PowerLoss, async |life| {
            let log = life.create(0, with_segment_bytes(2500)).await;
            log.append_replicated(&batches(0, 1, "ab"), 0).unwrap();
            // It led for a moment, while another replica had more of the earlier epoch.
            log.begin_epoch(2);
            life.core.sleep(A_WHILE).await;
            assert_eq!(log.last_epoch(), Some(1));

            let sound = [batches(2, 1, "c"), batches(3, 3, "de")].concat();
            let mut flipped = sound.clone();
            flipped[sound.len() - 9] ^= 1;
            let overlap = [batches(2, 1, "c"), batches(2, 3, "e")].concat();
            for unsound in [
                &flipped[..],
                &overlap,
                &sound[..sound.len() - 1],
                &batches(1, 1, "b"),
            ] {
                assert_eq!(log.append_replicated(unsound, 0), Err(AppendError::Unsound));
            }
            log.append_replicated(&sound, 0).unwrap();
            life.acknowledged(&log).await.unwrap();
        });
        rig.run(Kill, async |life| {
            let log = life.log(0);
            assert_eq!(life.read(&log).await.unwrap(), "abcde");
            assert_eq!(
                (log.end_of_epoch(2), log.last_epoch()),
                (Some((1, 3)), Some(3))
            );
            let repeat = checked(Builder::new().producer(7, 0, 4).push(1, None, None));
            assert!(log.append(&repeat, 0).unwrap().duplicate);
        });
    });
}

#[test]
fn a_gap_in_the_offsets_survives_a_crash() {
    each_rig(|rig| {
        rig.run(PowerLoss, async |life| {
            let log = life.create(0, LogConfig::default()).await;
            let large = batches(9, 1, &"c".repeat(20));
            for piece in [batches(2, 1, "a"), batches(5, 1, "b"), large] {
                log.append_replicated(&piece, 0).unwrap();
                life.acknowledged(&log).await.unwrap();
            }
        });
        assert_eq!(rig.recovered(0), format!("..a..b...{}", "c".repeat(20)));
    });
}

#[test]
fn a_reset_empties_a_damaged_log_for_good() {
    for start in [0, 3, 4, 20] {
        each_rig(|rig| {
            rig.run_and_stop(async |life| {
                let log = life.create(0, with_segment_bytes(3500)).await;
                life.write(&log, "abcdefgh", SMALL).await;
            });
            rig.machine.disk().set_length(segment(3), 1500);
            rig.run(PowerLoss, async move |life| {
                let log = life.log(0);
                assert!(log.failure().is_some());
                log.reset(Origin::at(start)).await.unwrap();
                log.append_replicated(&batches(start, 5, "xy"), 0).unwrap();
                life.acknowledged(&log).await.unwrap();
            });
            assert_eq!(rig.recovered(0), ".".repeat(start as usize) + "xy");
            assert_eq!(rig.files(directory(0), ".log"), [segment(start)]);
        });
    }
}

#[test]
fn an_interrupted_reset_leaves_a_run_of_the_old_batches() {
    each_crash_point(|rig, point, crash| {
        let finished = rig.try_run(async move |life| {
            let log = life.create(0, with_segment_bytes(LARGE + 5000)).await;
            life.write(&log, "ABC", LARGE).await;
            life.write(&log, "d", SMALL).await;
            life.machine.crash_after(point, crash);
            log.reset(Origin::at(1)).await.unwrap();
        });
        rig.machine.crash(crash);
        let found = rig.recovered(0);
        assert!(found == "ABCd" || ".BCd".starts_with(&found), "{found}");
        assert!(finished.is_none() || found == ".");
        finished.is_none()
    });
}

#[test]
fn a_cut_below_the_high_watermark_leaves_ranges_in_flight_whole() {
    each_crash_point(|rig, point, crash| {
        let finished = rig.try_run(async move |life| {
            let log = life.create(0, LogConfig::default()).await;
            life.write(&log, "ABCD", LARGE).await;
            log.note_high_watermark(4);
            life.core.sleep(A_WHILE).await;
            let request = ReadRequest {
                offset: 0,
                below: 4,
                max_bytes: 1 << 20,
                at_least_one: true,
            };
            let Part::File(range) = log.read(request).await.unwrap().parts.remove(0) else {
                panic!("old bytes come from the file");
            };
            let before = life.machine.disk().read_range(&range);
            life.machine.crash_after(point, crash);
            log.truncate_to(1).await.unwrap();
            assert_eq!(log.high_watermark_hint(), 1);
            life.write(&log, "X", LARGE).await;
            assert_eq!(life.machine.disk().read_range(&range), before);
            life.core.sleep(A_WHILE).await;
            assert_eq!(life.read(&log).await.unwrap(), "AX");
        });
        rig.machine.crash(crash);
        let found = rig.recovered(0);
        assert!(
            found == "AX" || finished.is_none() && "ABCD".starts_with(&found),
            "{found}"
        );
        assert!(!found.is_empty() && rig.files(directory(0), ".swap").is_empty());
        finished.is_none()
    });
}

#[test]
fn only_a_crash_after_unsynced_acknowledgements_makes_a_log_suspect() {
    let relaxed = LogConfig {
        flush_messages: i64::MAX,
        ..LogConfig::default()
    };
    let suspects = |rig: &Rig| {
        rig.run(WorstPowerLoss, async |life| {
            [0, 1, 2].map(|partition| life.log(partition).may_have_lost_records())
        })
    };
    each_rig(|rig| {
        rig.run(WorstPowerLoss, async move |life| {
            for (partition, config) in [(0, LogConfig::default()), (1, relaxed), (2, relaxed)] {
                life.create(partition, config).await;
            }
            life.write(&life.log(1), "a", SMALL).await;
            life.log(1).configure(LogConfig::default());
            life.core.sleep(A_WHILE).await;
            life.write(&life.log(0), "a", SMALL).await;
            life.write(&life.log(2), "a", SMALL).await;
        });
        assert_eq!([suspects(rig), suspects(rig)], [[false, false, true]; 2]);
        rig.run_and_stop(async move |life| {
            life.log(2).note_loss_reported();
            life.log(2).configure(relaxed);
            life.write(&life.log(2), "b", SMALL).await;
        });
        assert_eq!(suspects(rig), [false; 3]);
    });
}

#[test]
fn a_write_that_hangs_shows_as_a_stall() {
    for (size, extension) in [(SMALL, "journal"), (LARGE, "log")] {
        Rig::new(0).run(Kill, async move |life| {
            let log = life.create(0, LogConfig::default()).await;
            let held = life.hold(Kind::SynchronousWrite, extension);
            log.append(&life.batch('a', size), 0).unwrap();
            life.core.sleep(A_WHILE).await;
            assert!(life.store(0).stalled_for() > A_WHILE / 2);
            held.lift();
            life.core.sleep(A_WHILE).await;
            assert_eq!(life.store(0).stalled_for(), Duration::ZERO);
        });
    }
}

#[test]
fn a_log_without_records_remembers_the_epoch_of_its_last() {
    for is_reset in [false, true] {
        each_rig(|rig| {
            rig.run(PowerLoss, async move |life| {
                let log = life.create(0, LogConfig::default()).await;
                log.append_replicated(&batches(0, 5, "xy"), 0).unwrap();
                life.acknowledged(&log).await.unwrap();
                match is_reset {
                    true => {
                        let mut origin = Origin::at(9);
                        origin.epoch_before = Some(5);
                        log.reset(origin).await.unwrap();
                    }
                    false => log.advance_start(2).await.unwrap(),
                }
                log.begin_epoch(7);
                assert_eq!(log.last_epoch(), Some(5));
            });
            for _ in 0..2 {
                let epoch = rig.run(PowerLoss, async |life| life.log(0).last_epoch());
                assert_eq!(epoch, Some(5));
            }
        });
    }
}
