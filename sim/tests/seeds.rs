//! A few hundred seeds, and the evidence that they would notice a fault.

use std::ops::{ControlFlow, Range};

use klamm_sim::{Finding, Run, Scenario, SyncClass, Tally, sweep};

/// What every scenario must reach.
const REACHED: &[&str] = &[
    "kills",
    "power losses",
    "starts cut short",
    "torn writes",
    "torn ends cut",
    "full disks",
    "disk errors",
    "disks that refuse direct I/O",
    "bypasses",
    "unsynced journal writes",
    "checkpoints",
    "journal files reused",
    "replayed runs",
    "segments removed",
    "segments compacted",
    "tombstones found dropped",
    "changes of the shard count",
];

fn runs(
    scenario: Scenario,
    seeds: Range<u64>,
    without_sync: Option<SyncClass>,
) -> impl Iterator<Item = Run> {
    seeds.map(move |seed| Run {
        scenario,
        seed,
        without_sync,
    })
}

/// Goes on beyond `count` for a rare event, since any change to the code deals the seeds anew.
fn check_seeds(scenario: Scenario, count: u64, also_reached: &[&str]) {
    let (mut total, mut ended) = (Tally::default(), 0);
    let mut missing = [REACHED, also_reached].concat();
    let _ = sweep(runs(scenario, 0..5 * count, None), |run, outcome| {
        let report = outcome.unwrap_or_else(|violation| panic!("{violation}\nreplay: {run}"));
        total.merge(&report.tally);
        missing.retain(|what| total.get(what) == 0);
        ended += 1;
        match ended >= count && missing.is_empty() {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        }
    });
    assert!(missing.is_empty(), "no {missing:?} in:\n{total}");
}

#[test]
fn storage_keeps_its_promises() {
    let reached = [
        "clean stops of a shard",
        "appends refused for space",
        "repeats recognised",
        "truncations",
        "deletions",
        "moves of the start",
        "reads checked",
        "file ranges read",
        "look-ups checked",
        "compacted reads checked",
        "passes of compaction cut short",
    ];
    check_seeds(Scenario::Storage, 300, &reached);
}

const REACHED_BY_NODES: &[&str] = &[
    "clean stops",
    "connections reset",
    "records acknowledged",
    "records consumed",
    "produce retries",
    "incremental fetches",
    "topics created again",
    "topics deleted",
    "topics grown",
    "changes of settings",
    "deletions of records",
    "metadata snapshots",
    "compacted batches read",
    "groups settled",
    "partitions assigned",
    "assignments lost on the way",
    "members that left",
    "members that died",
    "classic joins of consumer groups",
    "offsets committed",
    "offsets checked",
    "commits fenced",
    "commits pipelined",
    "segments of offsets compacted",
];

#[test]
fn a_node_keeps_its_promises() {
    check_seeds(Scenario::Node, 200, REACHED_BY_NODES);
}

#[test]
fn a_cluster_keeps_its_promises() {
    let reached = [
        "quorums of five",
        "separate controllers",
        "extra brokers",
        "clusters with racks",
        "power losses on all nodes",
        "power losses of unsynced replicas",
        "rolling restarts",
        "pauses",
        "hung disks",
        "clock jumps",
        "partitions from everyone",
        "partitions from all nodes",
        "partitions from one node",
        "partitions in two",
        "partitions from the brokers",
        "partitions from the controllers",
        "one-way partitions",
        "bad names",
        "new addresses",
        "disks wiped",
        "voters wiped",
        "partition directories removed",
        "segments lost",
        "segments cut short",
        "bits flipped",
        "repairs",
        "journals damaged",
        "checkpoints damaged",
        "metadata files damaged",
        "unclean elections",
        "elections by the operator",
        "changes of controller",
        "brokers fenced",
        "controlled shutdowns",
        "leaders elected from the ISR",
        "eligible leader replicas elected",
        "leaders elected by their logs",
        "partitions left without a leader",
        "ISRs shrunk",
        "ISRs grown",
        "damaged replicas reported",
        "replicas truncated",
        "records consumed from followers",
        "batches compared",
        "batches turned back",
    ];
    check_seeds(
        Scenario::Cluster,
        200,
        &[REACHED_BY_NODES, &reached].concat(),
    );
}

#[test]
fn a_seed_always_gives_the_same_trace() {
    for (scenario, count) in [
        (Scenario::Storage, 15),
        (Scenario::Node, 15),
        (Scenario::Cluster, 8),
    ] {
        let mut traces = Vec::new();
        for run in runs(scenario, 0..count, None) {
            let report = run.execute().unwrap();
            assert_eq!(run.execute().unwrap(), report, "{run}");
            assert!(
                !traces.contains(&report.trace),
                "{run} is like an earlier seed"
            );
            traces.push(report.trace);
        }
    }
}

/// The search ends at the first seed that fails, and that seed must pass with the sync.
fn check_missed(scenario: Scenario, class: SyncClass) {
    let found = sweep(
        runs(scenario, 0..5_000, Some(class)),
        |run, outcome| match outcome {
            Ok(_) => ControlFlow::Continue(()),
            Err(violation) => ControlFlow::Break((run, violation)),
        },
    );
    let (run, violation) = found.break_value().expect("no seed missed the sync");
    assert_ne!(violation.finding, Finding::Panic, "{run}");
    let with_sync = Run {
        without_sync: None,
        ..run
    };
    with_sync.execute().unwrap();
}

macro_rules! missed {
    ($($name:ident: $scenario:ident, $class:ident;)+) => {$(
        #[test]
        fn $name() {
            check_missed(Scenario::$scenario, SyncClass::$class);
        }
    )+};
}

missed! {
    storage_needs_the_journal_sync: Storage, Journal;
    storage_needs_the_bypass_sync: Storage, Bypass;
    storage_needs_the_checkpoint_to_sync_segments: Storage, CheckpointSegments;
    storage_needs_the_checkpoint_file_sync: Storage, CheckpointFile;
    storage_needs_the_log_directory_sync: Storage, LogDirectory;
    storage_needs_the_partition_directory_sync: Storage, PartitionDirectory;
    storage_needs_the_truncation_sync: Storage, Truncation;
    storage_needs_recovery_to_sync_segments: Storage, Recovery;
    storage_needs_compaction_to_sync_its_segment: Storage, Compaction;
    a_node_needs_the_journal_sync: Node, Journal;
    a_node_needs_the_bypass_sync: Node, Bypass;
    a_node_needs_the_metadata_log_sync: Node, MetadataLog;
    a_node_needs_the_metadata_snapshot_sync: Node, MetadataSnapshot;
}
