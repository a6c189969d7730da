//! What storage holds on to: disk space and descriptors.

use std::time::Duration;

use futures_util::future::join;
use klamm_protocol::batch::Builder;
use klamm_sim_machine::Crash::{Kill, PowerLoss};
use klamm_sim_machine::Kind;
use klamm_storage::{AppendError, LogConfig, StorageError};

use crate::rig::*;

#[test]
fn a_full_disk_refuses_records_serves_reads_and_recovers_by_itself() {
    for size in [SMALL, LARGE] {
        each_rig(|rig| {
            let count = rig.run(PowerLoss, async move |life| {
                let log = life.create(0, LogConfig::default()).await;
                life.core.sleep(A_WHILE).await;
                life.machine.disk().set_free_bytes(Some(100_000));
                let refusal = loop {
                    match log.append(&life.batch('a', size), 0) {
                        Ok(_) => life.acknowledged(&log).await.unwrap(),
                        Err(refusal) => break refusal,
                    }
                };
                assert_eq!(refusal, AppendError::Storage(StorageError::Full));
                let count = log.end_offset() as usize;
                assert_eq!(life.read(&log).await.unwrap(), "a".repeat(count));

                life.machine.disk().set_free_bytes(None);
                life.core.sleep(A_WHILE).await;
                life.write(&log, "b", size).await;
                count
            });
            assert_eq!(rig.recovered(0), "a".repeat(count) + "b");
        });
    }
}

#[test]
fn a_full_disk_refuses_new_logs_and_batches_until_it_has_space() {
    let batch =
        |id, sequence| checked(Builder::new().producer(id, 0, sequence).push(1, None, None));
    Rig::new(0).run(Kill, async move |life| {
        let log = life.create(0, LogConfig::default()).await;
        life.core.sleep(A_WHILE).await;
        life.machine.disk().set_free_bytes(Some(0));
        let refused = life.try_create(1, 1, LogConfig::default()).await;
        assert_eq!(refused.err(), Some(StorageError::Full));
        let full = Err(AppendError::Storage(StorageError::Full));
        assert_eq!(log.append(&batch(7, 0), 0), full);

        life.machine.disk().set_free_bytes(None);
        life.core.sleep(Duration::from_secs(2)).await;
        life.create(1, LogConfig::default()).await;
        log.append(&batch(7, 0), 0).unwrap();
    });
}

/// Fills a disk through 20 logs on two shards, kills the process at its first refusal, and starts it
/// again. Allocations in files with the `slow` extension take a while.
fn fill_and_start_again(rig: &mut Rig, slow: &'static str) {
    rig.shards = 2;
    rig.options.bypass_bytes = Some(u64::MAX);
    rig.machine.disk().set_free_bytes(Some(12 << 20));
    let rounds = rig.run(Kill, async move |life| {
        let mut logs = Vec::new();
        for partition in 0..20 {
            logs.push(life.create(partition, LogConfig::default()).await);
        }
        let fill = async {
            let (mut rounds, batch) = (0, life.batch('a', 5000));
            while logs.iter().all(|log| log.append(&batch, 0).is_ok()) {
                for log in &logs {
                    life.acknowledged(log).await.unwrap();
                }
                rounds += 1;
            }
            rounds
        };
        life.slowly(Kind::Allocate, slow, fill).await
    });
    // Far more than the fixed part of the reserves is in the journals alone.
    assert!(rounds * 20 * 5000 > 2 << 20);
    rig.run_and_stop(async move |life| {
        for partition in 0..20 {
            assert!(life.log(partition).durable_offset() >= rounds as i64);
        }
        life.log(0).delete().await.unwrap();
    });
}

#[test]
fn a_disk_filled_through_many_logs_and_shards_still_lets_the_node_start() {
    each_rig(|rig| fill_and_start_again(rig, "none"));
}

#[test]
fn records_do_not_outrun_a_reserve_that_is_slow_to_grow() {
    each_rig(|rig| fill_and_start_again(rig, "reserve"));
}

#[test]
fn an_allocation_in_flight_does_not_get_the_space_of_the_reserves() {
    each_rig(|rig| {
        rig.shards = 2;
        rig.run(Kill, async |life| {
            let disk = life.machine.disk();
            let bulk = life.create(0, LogConfig::default()).await;
            let other = life.create(1, LogConfig::default()).await;
            life.write(&other, "a", SMALL).await;
            let allocation = life.hold(Kind::Allocate, "log");
            bulk.append(&life.batch('A', LARGE), 0).unwrap();
            life.core.sleep(Duration::from_secs(1)).await;
            assert_eq!(allocation.hits(), 1);

            disk.set_free_bytes(Some(0));
            let lift = async {
                life.core.sleep(Duration::from_secs(1)).await;
                allocation.lift();
            };
            let (refused, ()) = join(life.try_create(2, 1, LogConfig::default()), lift).await;
            assert_eq!(refused.err(), Some(StorageError::Full));
            life.acknowledged(&bulk).await.unwrap();
            assert!(disk.read(segment(0)).unwrap().len() < 2 * LARGE);
        });
    });
}

#[test]
fn a_truncation_that_has_no_room_for_its_copy_is_refused_and_leaves_none() {
    each_rig(|rig| {
        rig.run(Kill, async |life| {
            let (disk, log) = (
                life.machine.disk(),
                life.create(0, LogConfig::default()).await,
            );
            life.write(&log, "ABCDE", LARGE).await;
            log.note_high_watermark(5);
            life.core.sleep(A_WHILE).await;
            disk.set_free_bytes(Some(LARGE as u64));
            assert_eq!(log.truncate_to(4).await, Err(StorageError::Full));
            assert!(!(disk.list(directory(0)).iter()).any(|name| name.ends_with("swap")));
            assert_eq!(life.read(&log).await.unwrap(), "ABCDE");
            disk.set_free_bytes(None);
            log.truncate_to(4).await.unwrap();
        });
        assert_eq!(rig.recovered(0), "ABCD");
    });
}

#[test]
fn idle_logs_hold_no_descriptor() {
    Rig::new(0).run(Kill, async |life| {
        let disk = life.machine.disk();
        for partition in 0..20 {
            let log = life.create(partition, LogConfig::default()).await;
            life.write(&log, "AB", LARGE).await;
            assert_eq!(life.read(&log).await.unwrap(), "AB");
        }
        assert!(disk.open_files() > 20);
        life.core.sleep(A_WHILE).await;
        let names = disk.list(ROOT);
        let journals = names.iter().filter(|name| name.ends_with(".journal"));
        // The other one is the lock.
        assert!(disk.open_files() <= journals.count() + 1);
    });
}

#[test]
fn space_is_reserved_by_the_rate_and_given_back_when_idle() {
    each_rig(|rig| {
        rig.run(PowerLoss, async |life| {
            let log = life.create(0, LogConfig::default()).await;
            let spare = || {
                let length = life.machine.disk().read(segment(0)).unwrap().len();
                length - log.durable_bytes() as usize
            };
            life.write(&log, &"A".repeat(30), LARGE).await;
            assert!(spare() > LARGE);
            life.core.sleep(A_WHILE).await;
            assert!(spare() < 4096);
            for _ in 0..30 {
                life.core.sleep(Duration::from_secs(4)).await;
                life.write(&log, "B", LARGE).await;
                assert!(spare() < 3 * LARGE);
            }
        });
        assert_eq!(rig.recovered(0), "A".repeat(30) + &"B".repeat(30));
    });
}

#[test]
fn a_start_removes_only_what_klamm_left() {
    let mut rig = Rig::new(0);
    rig.run(Kill, async |life| {
        life.core
            .create_directory("/data/to-delete".as_ref())
            .await
            .unwrap();
        life.core.sleep(A_WHILE).await;
    });
    let foreign = [
        "klamm-bench",
        "klamm-1-shard0.checkpoint.copy",
        "to-delete/notes",
    ];
    let foreign = foreign.map(|name| format!("{ROOT}/{name}"));
    foreign
        .iter()
        .for_each(|path| rig.machine.disk().write(path, b"kept"));
    rig.shards = 2;
    rig.run(Kill, async |_| ());
    assert!(foreign.iter().all(|path| rig.machine.disk().exists(path)));
    let mut names = rig.machine.disk().list(ROOT);
    names.retain(|name| name.starts_with("klamm-") && !name.starts_with("klamm-2-"));
    assert_eq!(names, ["klamm-1-shard0.checkpoint.copy", "klamm-bench"]);
}

#[test]
fn retention_by_time_empties_a_log_and_removes_its_files() {
    each_rig(|rig| {
        rig.run(PowerLoss, async |life| {
            let config = LogConfig {
                retention_ms: Some(150_000),
                ..with_segment_bytes(2500)
            };
            let log = life.create(0, config).await;
            life.write(&log, "abcd", SMALL).await;
            life.core.sleep(A_WHILE).await;
            life.write(&log, "e", SMALL).await;
            for expected in ["abcde", "....e", "....."] {
                log.enforce_retention(i64::MAX).await.unwrap();
                assert_eq!(life.read(&log).await.unwrap(), expected);
                life.core.sleep(A_WHILE).await;
            }
            assert!(!life.machine.disk().exists(segment(4)));
        });
        assert_eq!(rig.recovered(0), ".....");
    });
}

#[test]
fn a_clean_stop_leaves_no_padding_and_no_journal() {
    each_rig(|rig| {
        let bytes = rig.run(Kill, async |life| {
            let log = life.create(0, LogConfig::default()).await;
            life.write(&log, "ABC", LARGE).await;
            life.write(&log, "d", SMALL).await;
            life.stop().await;
            log.durable_bytes() as usize
        });
        assert_eq!(rig.machine.disk().read(segment(0)).unwrap().len(), bytes);
        assert_eq!(rig.files(ROOT, ".journal").len(), 0);
    });
}
