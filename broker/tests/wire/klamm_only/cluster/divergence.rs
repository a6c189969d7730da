//! A node whose metadata differs from the controller's, though every checksum in its file holds.

use super::nodes::Cluster;

const BLOCK_BYTES: usize = 4096;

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
    assert!(!cluster.stop(1).contains("the metadata of node 2 differs"));
}
