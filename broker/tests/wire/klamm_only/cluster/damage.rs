//! Nodes with a damaged checkpoint or journal, and replicas that were repaired.

use std::path::PathBuf;

use super::Writer;
use super::nodes::{COMBINED, Cluster};

/// Flips a bit in each file of the directory that has this ending.
fn flip(directory: PathBuf, ending: &str, position: usize) {
    let paths = std::fs::read_dir(directory)
        .unwrap()
        .map(|it| it.unwrap().path());
    for path in paths.filter(|it| it.extension().is_some_and(|it| it == ending)) {
        let mut bytes = std::fs::read(&path).unwrap();
        bytes[position] ^= 1;
        std::fs::write(path, bytes).unwrap();
    }
}

fn repair(cluster: &Cluster, id: i32) {
    let output = cluster.command("repair", id, id).output().unwrap();
    let report = String::from_utf8(output.stdout).unwrap();
    assert!(
        output.status.success() && report.contains("repaired"),
        "{report}"
    );
}

/// Node 1 leads again once node 2 is gone.
fn assert_node_1_comes_back_whole(mut cluster: Cluster, writer: &Writer) {
    cluster.start_nodes(&[1]);
    cluster.wait_for_words(1, "copying orders-0 afresh");
    cluster.wait_until_in_sync(&writer.topic, 3);
    cluster.stop(2);
    assert_eq!(cluster.leader(&writer.topic), 1);
    writer.assert_all_is_read_back(&cluster);
}

#[test]
fn a_repaired_replica_does_not_pass_for_whole() {
    let mut cluster = Cluster::start(&COMBINED);
    let mut writer = Writer::new(&cluster, &[1, 2, 3]);
    writer.write(&cluster);
    cluster.stop(1);
    flip(cluster.log_directory(1).join("orders-0"), "log", 400);
    repair(&cluster, 1);
    assert_node_1_comes_back_whole(cluster, &writer);
}

#[test]
fn a_node_with_a_damaged_checkpoint_or_journal_copies_its_partitions_again() {
    for (ending, position) in [("checkpoint", 12), ("journal", 4096 + 12)] {
        let mut cluster = Cluster::start(&COMBINED);
        let mut writer = Writer::new(&cluster, &[1, 2, 3]);
        writer.write(&cluster);
        cluster.kill(1);
        flip(cluster.log_directory(1), ending, position);
        writer.write(&cluster);
        assert_node_1_comes_back_whole(cluster, &writer);
    }
}

#[test]
fn a_sole_replica_with_a_damaged_checkpoint_is_offline_until_it_is_repaired() {
    let mut cluster = Cluster::start(&COMBINED);
    let mut writer = Writer::new(&cluster, &[1]);
    writer.write(&cluster);
    cluster.stop(1);
    flip(cluster.log_directory(1), "checkpoint", 12);
    cluster.start_nodes(&[1]);
    assert_eq!(cluster.partition(&writer.topic).unwrap().leader_id, -1);
    assert!(cluster.stop(1).contains("klamm repair"));
    repair(&cluster, 1);
    cluster.start_nodes(&[1]);
    writer.assert_all_is_read_back(&cluster);
}
