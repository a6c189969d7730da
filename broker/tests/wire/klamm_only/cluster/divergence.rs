//! A node whose metadata differs from the controller's, though every checksum in its file holds.

use super::nodes::{COMBINED, Cluster};
use crate::support::{klamm, wait_for};

const BLOCK_BYTES: usize = 4096;

/// Runs `klamm checksums`, and gives its exit code, the words of each row, and its complaints.
fn checksums(cluster: &Cluster, asked: &[i32]) -> (i32, Vec<Vec<String>>, String) {
    let addresses = Vec::from_iter(asked.iter().map(|&id| cluster.controller(id).to_string()));
    let arguments = ["checksums", "--bootstrap-controller", &addresses.join(",")];
    let output = klamm().args(arguments).output().unwrap();
    let table = String::from_utf8(output.stdout).unwrap();
    let words = |row: &str| row.split_whitespace().map(str::to_owned).collect();
    let rows = table.lines().skip(1).map(words).collect();
    let complaints = String::from_utf8(output.stderr).unwrap();
    (output.status.code().unwrap(), rows, complaints)
}

#[track_caller]
fn wait_until_all_agree(cluster: &Cluster, asked: i32, nodes: usize) {
    wait_for("one offset and checksum", || {
        let (code, rows, _) = checksums(cluster, &[asked]);
        let agrees = |row: &Vec<String>| row[2..] == rows[0][2..] && row[4] == "same";
        (code == 0 && rows.len() == nodes && rows.iter().all(agrees)).then_some(())
    });
}

#[test]
fn any_controller_leads_to_the_checksums_of_all_nodes() {
    let mut cluster = Cluster::start(&[COMBINED.as_slice(), &["broker"]].concat());
    (1..=3).for_each(|asked| wait_until_all_agree(&cluster, asked, 4));
    cluster.kill(1);
    wait_for("a row that says who is away", || {
        let (code, rows, _) = checksums(&cluster, &[1, 2]);
        (code == 0 && rows[0].join(" ") == "1 standby - - not connected").then_some(())
    });
    let (code, _, complaints) = checksums(&cluster, &[1]);
    assert_eq!(code, 1);
    assert!(complaints.contains("no active controller"), "{complaints}");
}

#[test]
fn the_controller_names_a_node_whose_metadata_differs() {
    let mut cluster = Cluster::start(&["controller", "broker", "broker"]);
    let topic = cluster.create_topic("orders", &[2]);
    cluster.wait_until_in_sync(&topic, 1);
    cluster.stop(3);
    let path = cluster.log_directory(3).join("metadata.wal");
    let mut file = std::fs::read(&path).unwrap();
    let name = file.windows(6).position(|it| it == b"orders").unwrap();
    file[name] = b'x';
    // So small a frame takes one block, and starts with the CRC of the rest.
    let frame = &mut file[name / BLOCK_BYTES * BLOCK_BYTES..][..BLOCK_BYTES];
    let checksum = crc32c::crc32c(&frame[4..]);
    frame[..4].copy_from_slice(&checksum.to_le_bytes());
    std::fs::write(&path, file).unwrap();

    cluster.start_nodes(&[3]);
    cluster.wait_for_words(1, "the metadata of node 3 differs");
    let (code, rows, complaints) = checksums(&cluster, &[1]);
    let verdicts = Vec::from_iter(rows.iter().map(|row| (&*row[0], &*row[4])));
    assert_eq!(verdicts, [("1", "same"), ("2", "same"), ("3", "DIFFERS")]);
    assert_eq!(code, 1);
    assert!(complaints.contains("the nodes [3]"), "{complaints}");

    cluster.stop(3);
    std::fs::remove_file(&path).unwrap();
    cluster.start_nodes(&[3]);
    wait_until_all_agree(&cluster, 1, 3);
    assert!(!cluster.stop(1).contains("the metadata of node 2 differs"));
}
