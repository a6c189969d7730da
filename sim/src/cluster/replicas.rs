//! Compares the segments that the replicas of each partition hold after a clean stop.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use klamm_protocol::batch;
use klamm_sim_machine::Disk;

use crate::node::{Cluster, FinalLogs};
use crate::verdict::{Checked, require};

/// The segments of one replica, end to end.
struct Replica {
    node: i32,
    bytes: Vec<u8>,
    /// A batch whose checksum fails is damage that nobody has read.
    may_be_damaged: bool,
}

pub fn partition_directories(cluster: &Cluster, disk: &Disk) -> Vec<PathBuf> {
    let roots = cluster.mix.log_dirs.split(',').map(Path::new);
    let paths = roots.flat_map(|root| disk.list(root).into_iter().map(|name| root.join(name)));
    paths.filter(|path| disk.is_directory(path)).collect()
}

/// In order of offset.
pub fn segments(disk: &Disk, directory: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let names = disk.list(directory).into_iter();
    let paths = names
        .filter(|name| name.ends_with(".log"))
        .map(|name| directory.join(name));
    paths
        .filter_map(|path| Some((path.clone(), disk.read(path)?)))
        .collect()
}

pub fn compare(cluster: &Cluster, logs: &FinalLogs, has_unread_damage: Option<i32>) -> Checked {
    let image = cluster.witness.newest().expect("the cluster was whole");
    for ((id, index), log) in logs {
        let Some(topic) = image.topic_by_id(*id) else {
            // Its deletion was on its way during the audit.
            continue;
        };
        let name = format!("{}-{index}", topic.name);
        let partition = topic
            .partition(*index)
            .expect("partitions are never removed");
        let replicas = partition.replicas.iter().map(|&node| {
            let disk = cluster.node(node).faults.machine.disk();
            let directories = partition_directories(cluster, disk);
            let own = directories.iter().filter(|path| path.ends_with(&name));
            let pieces = own.flat_map(|path| segments(disk, path)).map(|it| it.1);
            Replica {
                node,
                bytes: pieces.collect::<Vec<_>>().concat(),
                may_be_damaged: has_unread_damage == Some(node),
            }
        });
        // A deletion that was never confirmed may have reached some replicas only.
        let deleted = cluster.history.borrow().greatest_start(&topic.name, *index);
        let audited = log.start_offset.max(deleted)..log.start_offset + log.records.len() as i64;
        // An earlier leader may have let more expire than this one has.
        let required = if cluster.mix.expires { 0..0 } else { audited };
        let compared = agree(&name, &Vec::from_iter(replicas), required)?;
        cluster.judge.add("batches compared", compared);
    }
    Ok(())
}

/// Each replica must hold the `required` offsets, and all the same bytes at each offset. Gives the
/// number of batches that were compared with another copy.
fn agree(name: &str, replicas: &[Replica], required: Range<i64>) -> Checked<u64> {
    let (mut first_copies, mut compared) = (BTreeMap::new(), 0);
    for replica in replicas {
        let (node, mut missing) = (replica.node, required.clone());
        for (header, bytes) in batch::split(&replica.bytes) {
            if replica.may_be_damaged && !batch::checksum_holds(bytes) {
                // Not even its count of records can be trusted.
                missing.start = missing.end;
                continue;
            }
            let offsets = header.base_offset..header.last_offset() + 1;
            if offsets.contains(&missing.start) {
                missing.start = offsets.end;
            }
            for offset in offsets {
                let (other, copy) = *first_copies.entry(offset).or_insert((node, bytes));
                require!(
                    copy == bytes,
                    DivergingReplicas,
                    "{name} differs at offset {offset} between node{other} and node{node}"
                );
                compared += u64::from(other != node && offset == header.base_offset);
            }
        }
        require!(
            missing.is_empty(),
            DivergingReplicas,
            "{name} lacks offset {} at node{node}",
            missing.start
        );
    }
    Ok(compared)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each replica is a first offset and a value for each batch. Offsets 1 and 2 are required.
    fn check(logs: [(i64, &str); 2]) -> Option<u64> {
        let replicas = (1..).zip(logs).map(|(node, (first, values))| {
            let batches = (first..).zip(values.bytes()).flat_map(|(offset, value)| {
                let mut builder = batch::Builder::new().base_offset(offset);
                builder.push(0, None, Some(&[value])).finish()
            });
            Replica {
                node,
                bytes: batches.collect(),
                may_be_damaged: false,
            }
        });
        agree("topic-0", &Vec::from_iter(replicas), 1..3).ok()
    }

    #[test]
    fn replicas_may_differ_only_in_what_they_hold_outside_the_log() {
        assert_eq!(check([(0, "abc"), (1, "bcd")]), Some(2));
        assert_eq!(check([(0, "abc"), (0, "abx")]), None);
        assert_eq!(check([(0, "abc"), (0, "ab")]), None);
        assert_eq!(check([(0, "abc"), (2, "c")]), None);
    }
}
