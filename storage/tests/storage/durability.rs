//! When a record may be acknowledged, under each value of `flush.messages`.

use std::io::ErrorKind;
use std::time::Duration;

use klamm_sim_machine::Crash::{Kill, PowerLoss, WorstPowerLoss};
use klamm_sim_machine::{Effect, Kind};
use klamm_storage::LogConfig;

use crate::rig::*;

fn flushing(flush_messages: i64, flush_ms: Option<u64>) -> LogConfig {
    LogConfig {
        flush_messages,
        flush_ms,
        ..LogConfig::default()
    }
}

#[test]
fn nothing_is_durable_before_its_write_has_finished() {
    for (size, extension) in [(SMALL, "journal"), (LARGE, "log")] {
        Rig::new(0).run(Kill, async move |life| {
            let log = life.create(0, LogConfig::default()).await;
            let held = life.hold(Kind::SynchronousWrite, extension);
            log.append(&life.batch('a', size), 0).unwrap();
            life.core.sleep(A_WHILE).await;
            assert_eq!((held.hits(), log.durable_offset()), (1, 0));
            held.lift();
            life.acknowledged(&log).await.unwrap();
        });
    }
}

#[test]
fn a_hundred_logs_share_one_write() {
    Rig::new(0).run(Kill, async |life| {
        let mut logs = Vec::new();
        for partition in 0..100 {
            logs.push(life.create(partition, LogConfig::default()).await);
        }
        let held = life.hold(Kind::SynchronousWrite, "journal");
        for log in &logs {
            log.append(&life.batch('a', 100), 0).unwrap();
        }
        life.core.sleep(Duration::from_secs(1)).await;
        held.lift();
        let later = life.hold(Kind::SynchronousWrite, "journal");
        for log in &logs {
            life.acknowledged(log).await.unwrap();
        }
        assert_eq!((held.hits(), later.hits()), (1, 0));
    });
}

#[test]
fn unsynced_records_survive_a_kill_and_a_power_cut_leaves_a_prefix() {
    each_rig(|rig| {
        for (partition, crash) in [(0, Kill), (1, PowerLoss), (2, WorstPowerLoss)] {
            rig.run(crash, async move |life| {
                let log = life.create(partition, flushing(i64::MAX, None)).await;
                life.write(&log, "abc", SMALL).await;
                life.write(&log, "D", LARGE).await;
                life.write(&log, "efg", SMALL).await;
            });
        }
        assert_eq!(rig.recovered(0), "abcDefg");
        assert!("abcDefg".starts_with(&rig.recovered(1)));
        assert_eq!(rig.recovered(2), "");
    });
}

#[test]
fn the_count_the_timer_and_a_change_back_each_sync_all_earlier_records() {
    each_rig(|rig| {
        rig.run(WorstPowerLoss, async |life| {
            let counted = life.create(0, flushing(3, None)).await;
            life.write(&counted, "abcd", SMALL).await;
            let timed = life.create(1, flushing(i64::MAX, Some(500))).await;
            life.write(&timed, "abc", SMALL).await;
            life.core.sleep(Duration::from_secs(1)).await;
            let changed = life.create(2, flushing(i64::MAX, None)).await;
            life.write(&changed, "ab", SMALL).await;
            changed.configure(LogConfig::default());
            life.write(&changed, "c", SMALL).await;
        });
        for partition in 0..3 {
            assert_eq!(rig.recovered(partition), "abc");
        }
    });
}

#[test]
fn a_failed_write_or_sync_is_final_and_loses_nothing_acknowledged() {
    for kind in [Kind::Write, Kind::Sync] {
        each_rig(|rig| {
            rig.run(PowerLoss, async move |life| {
                let log = life.create(0, LogConfig::default()).await;
                life.write(&log, "abc", SMALL).await;
                let failure = Effect::Fail(ErrorKind::Other);
                let rule = life.machine.disk().rule(failure, move |request| {
                    request.kind == kind && request.has_extension("log")
                });
                life.core.sleep(A_WHILE).await;
                assert_eq!(rule.hits(), 1);
                rule.lift();
                life.core.sleep(A_WHILE).await;
                assert!(log.failure().is_some());
                assert!(log.append(&life.batch('d', SMALL), 0).is_err());
            });
            assert_eq!(rig.recovered(0), "abc");
        });
    }
}
