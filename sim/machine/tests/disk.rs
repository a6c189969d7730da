//! The disk loses everything that the seam allows it to, and nothing else.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use futures_util::future::join;
use klamm_runtime::Durability::{self, Synchronous, Unsynced};
use klamm_runtime::{Core, File, OpenOptions};
use klamm_sim_machine::{Crash, Effect, Kind, Machine, Simulation};

const FILE: &str = "/file";

/// Every state in which some seed leaves the disk.
fn outcomes<T: Ord>(script: impl Fn(&Machine) -> T) -> BTreeSet<T> {
    let run = |seed| script(&Simulation::new(seed).machine("one"));
    (0..600).map(run).collect()
}

/// What `script` and then `crashes` can leave of a file that was durably "aa", a letter a sector.
fn file_outcomes(
    script: impl AsyncFnOnce(File, Machine) + Copy + 'static,
    crashes: &[Crash],
) -> Vec<String> {
    let outcomes = outcomes(|machine| {
        machine.disk().write(FILE, &[b'a'; 1024]);
        let own = machine.clone();
        machine.run(async move |core| script(open(&core).await, own).await);
        crashes.iter().for_each(|crash| machine.crash(*crash));
        let bytes = machine.disk().read(FILE).unwrap();
        let letters = bytes.chunks(512).map(|sector| {
            assert!(sector.iter().all(|byte| *byte == sector[0]));
            char::from(sector[0].max(b'.'))
        });
        letters.collect::<String>()
    });
    outcomes.into_iter().collect()
}

async fn open(core: &Core) -> File {
    core.open(FILE.as_ref(), OpenOptions::CREATE).await.unwrap()
}

async fn write(file: &File, sector: u64, letters: &str, durability: Durability) -> bool {
    let parts = letters.bytes().map(|letter| vec![letter; 512].into());
    let written = file.write_at(sector * 512, parts.collect(), durability);
    written.await.is_ok()
}

#[test]
fn each_unsynced_sector_is_any_of_its_versions() {
    let script = async |file, _| {
        write(&file, 0, "bb", Unsynced).await;
        write(&file, 1, "c", Unsynced).await;
    };
    let all = ["aa", "ab", "ac", "ba", "bb", "bc"];
    assert_eq!(file_outcomes(script, &[Crash::PowerLoss]), all);
    assert_eq!(file_outcomes(script, &[Crash::Kill]), ["bc"]);
    assert_eq!(file_outcomes(script, &[Crash::Kill, Crash::PowerLoss]), all);
    assert_eq!(file_outcomes(script, &[Crash::WorstPowerLoss]), ["aa"]);
}

#[test]
fn size_and_data_are_lost_apart() {
    let script = async |file, _| assert!(write(&file, 2, "b", Unsynced).await);
    let left = file_outcomes(script, &[Crash::PowerLoss]);
    assert_eq!(left, ["aa", "aa.", "aab"]);
}

#[test]
fn a_synchronous_write_covers_only_its_own_range() {
    let script = async |file, _| {
        write(&file, 1, "bb", Unsynced).await;
        write(&file, 2, "c", Synchronous).await;
    };
    assert_eq!(file_outcomes(script, &[Crash::PowerLoss]), ["aac", "abc"]);
}

#[test]
fn a_truncation_needs_its_own_sync() {
    let unsynced = async |file: File, _| {
        file.set_length(0).await.unwrap();
        write(&file, 0, "b", Synchronous).await;
    };
    assert_eq!(file_outcomes(unsynced, &[Crash::PowerLoss]), ["b", "ba"]);
    let synced = async |file: File, machine: Machine| {
        let rule = machine.disk().rule(Effect::Hold, |sync| sync.follows_cut);
        file.set_length(512).await.unwrap();
        join(file.sync(), async { rule.lift() }).await.0.unwrap();
        assert_eq!(rule.hits(), 1);
    };
    assert_eq!(file_outcomes(synced, &[Crash::PowerLoss]), ["a"]);
}

#[test]
fn a_sync_covers_only_writes_completed_before_it_began() {
    let script = async |file: File, _| {
        write(&file, 0, "b", Unsynced).await;
        let (_, synced) = join(write(&file, 1, "c", Unsynced), file.sync()).await;
        synced.unwrap();
    };
    assert_eq!(file_outcomes(script, &[Crash::WorstPowerLoss]), ["ba"]);
}

#[test]
fn a_second_sync_does_not_make_up_for_a_failed_one() {
    let script = async |file: File, machine: Machine| {
        write(&file, 0, "b", Unsynced).await;
        let rule = machine
            .disk()
            .rule(Effect::Fail(ErrorKind::Other), |_| true);
        file.sync().await.unwrap_err();
        rule.lift();
        file.sync().await.unwrap();
    };
    assert_eq!(file_outcomes(script, &[Crash::Kill]), ["ba"]);
    assert_eq!(file_outcomes(script, &[Crash::PowerLoss]), ["aa"]);
}

#[test]
fn an_interrupted_synchronous_write_lands_in_part_and_is_not_durable() {
    let script = async |file, machine: Machine| {
        machine.crash_after(0, Crash::Kill);
        write(&file, 0, "bb", Synchronous).await;
        unreachable!("the process is dead");
    };
    assert_eq!(file_outcomes(script, &[]), ["aa", "ab", "ba", "bb"]);
    assert_eq!(file_outcomes(script, &[Crash::WorstPowerLoss]), ["aa"]);
}

#[test]
fn a_full_disk_takes_what_fits() {
    let script = async |file, machine: Machine| {
        machine.disk().set_free_bytes(Some(0));
        assert!(!write(&file, 6, "bcde", Unsynced).await);
        let error = file.allocate(0, 8192).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::StorageFull);
    };
    assert_eq!(file_outcomes(script, &[]), ["aa....bc"]);
}

#[test]
fn names_are_lost_one_by_one_until_their_directory_is_synced() {
    let names = |sync: bool| {
        let outcomes = outcomes(|machine| {
            machine.disk().write("/a", b"");
            machine.disk().write("/c", b"");
            machine.run(async move |core| {
                core.rename("/a".as_ref(), "/b".as_ref()).await.unwrap();
                core.remove_file("/c".as_ref()).await.unwrap();
                if sync {
                    core.sync_directory(Path::new("/")).await.unwrap();
                }
                open(&core).await.sync().await.unwrap();
            });
            machine.crash(Crash::PowerLoss);
            machine.disk().list("/").concat()
        });
        Vec::from_iter(outcomes)
    };
    let all = ["a", "ac", "acfile", "afile", "b", "bc", "bcfile", "bfile"];
    assert_eq!(names(false), all);
    assert_eq!(names(true), ["b", "bfile"]);
}

#[test]
fn a_held_operation_waits_and_a_crash_frees_the_lock() {
    let simulation = Simulation::new(0);
    let machine = simulation.machine("one");
    let rule = (machine.disk()).rule(Effect::Hold, |request| request.kind == Kind::Lock);
    let lock = async |core: Core| core.lock(FILE.as_ref()).await.map(std::mem::forget).is_ok();
    let task = machine.start("holder", lock);
    assert!(!simulation.run_until(Duration::from_secs(1), || task.has_ended()));
    rule.lift();
    assert!(simulation.run_until(Duration::from_secs(1), || task.has_ended()));
    assert_eq!(machine.run(lock), Some(false));
    machine.crash(Crash::Kill);
    assert_eq!(machine.run(lock), Some(true));
}

#[test]
#[should_panic(expected = "shares a block with one in flight")]
fn two_writes_to_one_block_are_caught() {
    Simulation::new(0).machine("one").run(async |core| {
        let file = open(&core).await;
        join(
            write(&file, 0, "a", Unsynced),
            write(&file, 7, "b", Unsynced),
        )
        .await;
    });
}

#[test]
fn an_unaligned_direct_write_is_refused() {
    Simulation::new(0).machine("one").run(async |core| {
        let file = core.open(FILE.as_ref(), OpenOptions::CREATE.direct(true));
        assert!(!write(&file.await.unwrap(), 0, "a", Unsynced).await);
    });
}
