//! Damage is never served and never cut silently, and a repair says what it gives up.

use std::time::Duration;

use klamm_sim_machine::Crash::{Kill, WorstPowerLoss};
use klamm_storage::{LogConfig, Origin, ReadError, StorageError};

use crate::rig::*;

/// A stopped node with three segments in partition 0, and a healthy partition 1.
fn stopped() -> Rig {
    let rig = Rig::new(0);
    rig.run_and_stop(async |life| {
        let log = life.create(0, with_segment_bytes(3500)).await;
        life.write(&log, "abcdefgh", SMALL).await;
        let other = life.create(1, LogConfig::default()).await;
        life.write(&other, "xyz", SMALL).await;
    });
    rig
}

/// Partition 0 goes offline with a message that names `file`, which stays as it is.
#[track_caller]
fn assert_offline(rig: &Rig, base_offset: i64) {
    let before = rig.machine.disk().read(segment(base_offset));
    for _ in 0..2 {
        let error = rig.run(Kill, async |life| {
            let error = life.read(&life.log(0)).await.unwrap_err();
            assert!(life.log(0).append(&life.batch('z', 1), 0).is_err());
            error
        });
        let ReadError::Storage(StorageError::Damaged { path, .. }) = &error else {
            panic!("{error}");
        };
        assert_eq!(*path, segment(base_offset));
        assert!(error.to_string().contains("klamm repair"));
    }
    assert_eq!(rig.machine.disk().read(segment(base_offset)), before);
}

/// The repair reports `lost`, the log is then `expected`, and a second repair finds nothing.
#[track_caller]
fn assert_repairs(rig: &Rig, lost: &str, expected: &str) {
    let report = rig.repair().unwrap().join("\n");
    assert!(report.contains(lost), "{report}");
    rig.run(WorstPowerLoss, async |life| {
        life.write(&life.log(0), "+", SMALL).await;
    });
    assert_eq!(rig.recovered(0), format!("{expected}+"));
    assert_eq!(rig.repair().unwrap(), [""; 0]);
}

#[test]
fn a_flipped_bit_is_found_before_it_is_sent() {
    // In the base offset, the length, the checksum and the value of the second batch.
    for position in [7, 11, 18, 500] {
        let rig = stopped();
        let batch_bytes = rig.machine.disk().read(segment(3)).unwrap().len() / 3;
        rig.flip(&segment(3), batch_bytes + position);
        assert_offline(&rig, 3);
        assert_eq!(rig.recovered(1), "xyz");
        assert_repairs(&rig, "offsets 4 to 5 are lost", "abcd..gh");
        assert_eq!(rig.files(directory(0), ".damaged").len(), 1);
    }
}

#[test]
fn a_segment_shorter_than_was_synced_is_damage() {
    let rig = stopped();
    rig.machine.disk().set_length(segment(6), 1500);
    assert_offline(&rig, 6);
    assert_repairs(&rig, "offsets 7 to 7 are lost", "abcdefg.");
}

#[test]
fn retention_passes_a_segment_that_a_repair_emptied() {
    let rig = stopped();
    rig.flip(&segment(0), SMALL * 3 / 2);
    rig.flip(&segment(3), SMALL / 2);
    assert_repairs(&rig, "offsets 1 to 5 are lost", "a.....gh");
    rig.run(Kill, async |life| {
        let log = life.log(0);
        log.configure(LogConfig {
            retention_ms: Some(1000),
            ..LogConfig::default()
        });
        life.core.sleep(A_WHILE).await;
        log.enforce_retention(i64::MAX).await.unwrap();
        assert_eq!(log.start_offset(), log.end_offset());
    });
}

#[test]
fn a_missing_segment_is_damage() {
    let rig = stopped();
    rig.machine.disk().remove(segment(3));
    assert_offline(&rig, 3);
    assert_repairs(&rig, "offsets 3 to 5 are lost", "abc...gh");
}

#[test]
fn a_bad_run_that_the_journal_has_recorded_is_no_torn_end() {
    let rig = Rig::new(0);
    rig.run(WorstPowerLoss, async |life| {
        let log = life.create(0, LogConfig::default()).await;
        life.write(&log, "ABC", LARGE).await;
        life.core.sleep(Duration::from_secs(1)).await;
    });
    rig.flip(&segment(0), LARGE * 5 / 2);
    assert_offline(&rig, 0);
    assert_repairs(&rig, "offsets 2 to 2 are lost", "AB.");
}

#[test]
fn a_bad_segment_byte_that_the_journal_holds_is_rewritten() {
    let rig = Rig::new(0);
    rig.run(Kill, async |life| {
        let log = life.create(0, LogConfig::default()).await;
        life.write(&log, "ab", SMALL).await;
        life.write(&log, "C", LARGE).await;
    });
    rig.flip(&segment(0), 500);
    assert_eq!(rig.recovered(0), "abC");
}

#[test]
fn a_bad_journal_write_with_later_ones_stops_the_start() {
    let rig = Rig::new(0);
    rig.run(WorstPowerLoss, async |life| {
        let log = life.create(0, LogConfig::default()).await;
        life.write(&log, "abcd", SMALL).await;
    });
    let journal = &rig.files(ROOT, ".journal")[0];
    // The first write made the log.
    rig.flip(journal, 3 * 4096 + 500);
    assert!(rig.refusal().contains(journal.to_str().unwrap()));
    assert_repairs(&rig, "only the journal held", "ab");
}

#[test]
fn a_missing_journal_stops_the_start() {
    let rig = stopped();
    rig.run(Kill, async |_| ());
    let journal = &rig.files(ROOT, ".journal")[0];
    rig.machine.disk().remove(journal);
    assert!(rig.refusal().contains("missing"));
    assert_repairs(&rig, "only the journal held", "abcdefgh");
}

#[test]
fn a_bad_checkpoint_stops_the_start_and_a_repair_rebuilds_it_from_the_segments() {
    let rig = Rig::new(0);
    rig.run(Kill, async |life| {
        let log = life.create(0, with_segment_bytes(3500)).await;
        life.write(&log, "abcdefgh", SMALL).await;
        life.stop().await;
    });
    let checkpoint = &rig.files(ROOT, ".checkpoint")[0];
    rig.flip(checkpoint, 30);
    assert!(rig.refusal().contains(checkpoint.to_str().unwrap()));
    assert_repairs(&rig, "checksum", "abcdefgh");
}

#[test]
fn a_store_that_may_outlive_damage_opens_with_its_logs_offline() {
    for (ending, position) in [(".checkpoint", 30), (".journal", 3 * 4096 + 500)] {
        for shards in [1, 2] {
            let mut rig = Rig::new(0);
            rig.run(Kill, async |life| {
                let log = life.create(0, LogConfig::default()).await;
                life.write(&log, "abcd", SMALL).await;
            });
            let file = &rig.files(ROOT, ending)[0];
            rig.flip(file, position);
            (rig.options.outlives_damage, rig.shards) = (true, shards);
            for _ in 0..2 {
                let message = rig.run(WorstPowerLoss, async |life| {
                    assert!(!life.log(0).is_end_known());
                    life.log(0).failure().unwrap().to_string()
                });
                assert!(message.contains(ending), "{message}");
            }
            rig.run(WorstPowerLoss, async |life| {
                life.log(0).reset(Origin::at(0)).await.unwrap();
                assert!(life.log(0).is_end_known());
            });
            assert_eq!(rig.recovered(0), "");
        }
    }
}

#[test]
fn bad_or_missing_indexes_are_rebuilt() {
    let rig = Rig::new(0);
    rig.run(Kill, async |life| {
        let log = life.create(0, with_segment_bytes(4 * LARGE + 5000)).await;
        life.write(&log, "ABCDEFGHIJKL", LARGE).await;
        life.stop().await;
    });
    let disk = rig.machine.disk();
    let indexes = rig.files(directory(0), "index");
    let contents = || Vec::from_iter(indexes.iter().map(|path| disk.read(path)));
    let before = contents();
    rig.flip(&indexes[0], 5);
    disk.remove(&indexes[2]);
    disk.set_length(&indexes[5], 3);
    rig.run(Kill, async |life| {
        assert_eq!(life.read(&life.log(0)).await.unwrap(), "ABCDEFGHIJKL");
        life.stop().await;
    });
    assert_eq!(contents(), before);
}

#[test]
fn a_later_format_version_is_refused_untouched() {
    for ending in [".layout", ".checkpoint"] {
        let rig = stopped();
        let (disk, path) = (rig.machine.disk(), &rig.files(ROOT, ending)[0]);
        let mut contents = disk.read(path).unwrap();
        contents[11] = 99;
        let (covered, checksum) = contents.split_last_chunk_mut().unwrap();
        *checksum = crc32c::crc32c(covered).to_be_bytes();
        disk.write(path, &contents);
        assert!(rig.refusal().contains("format version 99"));
        assert!(rig.repair().is_err());
        assert_eq!(disk.read(path), Some(contents));
    }
}
