//! What every back end promises, as one test that each of them runs.

mod files;
mod queues;
mod sockets;
mod tasks;

use std::io;
use std::path::Path;
use std::time::Duration;

use crate::{Core, CoreOptions, Host};

/// Reached only by a wait that would never end.
const PATIENCE: Duration = Duration::from_secs(120);

/// Panics at the first breach. `directory` exists and is empty.
pub async fn check(host: Host, core: Core, directory: &Path) {
    macro_rules! run {
        ($($case:expr;)+) => {$(
            let finished = core.timeout(PATIENCE, Box::pin($case)).await;
            assert!(finished.is_some(), "stuck in {}", stringify!($case));
        )+};
    }
    run! {
        tasks::spawned_tasks_run_later_and_in_order(&core);
        tasks::sleeps_never_end_early(&core);
        tasks::busy_tasks_starve_nothing(&core, directory);
        tasks::a_core_drops_its_tasks_when_it_ends(&host);
        queues::a_full_queue_waits_and_keeps_order(&host, &core);
        queues::either_end_sees_the_other_go(&host, &core);
        files::directories(&core, directory);
        files::writes_and_lengths(&core, directory);
        files::direct_files(&core, directory);
        files::a_dropped_write_goes_on(&core, directory);
        files::locks_exclude(&core, directory);
        sockets::bytes_arrive_in_order_and_then_the_end(&core);
        sockets::a_sender_waits_for_its_receiver(&core);
        sockets::shutdown_ends_waits(&core);
        sockets::a_vanished_peer_fails_sends(&core);
        sockets::ports_are_exclusive_until_dropped(&core);
        sockets::file_ranges_are_sent_from_any_core(&host, &core, directory);
    }
}

fn second_core() -> CoreOptions {
    CoreOptions {
        name: "contract".to_owned(),
        cpu: None,
    }
}

/// Bytes whose period, a prime, shows any that are lost, doubled or moved by whole blocks.
fn pattern(length: usize) -> Vec<u8> {
    let period: Vec<u8> = (1..=251).collect();
    let mut bytes = period.repeat(length.div_ceil(period.len()));
    bytes.truncate(length);
    bytes
}

#[track_caller]
fn assert_fails<T>(result: io::Result<T>, kind: io::ErrorKind) {
    assert_eq!(result.err().map(|error| error.kind()), Some(kind));
}
