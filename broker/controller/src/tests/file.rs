//! Recovery from the metadata file's bytes.

use super::*;
use crate::format::{BLOCK_BYTES, v1};

/// Has one of every kind of record, both in its snapshot and after it.
fn busy_node() -> Node {
    let mut node = Node::new();
    for name in ["a", "b"] {
        node.snapshot();
        for command in [
            create([topic(name, 1), topic("gone", 1)]),
            delete("gone"),
            grow(name, 2, None),
            set(ConfigResource::Topic(name.to_owned()), "retention.ms", "1"),
            set(ConfigResource::Broker(1), "compression.type", "lz4"),
            set(ConfigResource::Cluster, "compression.type", "zstd"),
            set(
                ConfigResource::Group(name.to_owned()),
                "consumer.session.timeout.ms",
                "50000",
            ),
            Command::AllocateProducerIds,
            register(1),
        ] {
            node.propose(command, 0).unwrap();
        }
        node.flush();
    }
    node
}

fn reason(file: &[u8]) -> String {
    let refused = Node::from_file(file, 0).err();
    refused.expect("the file is refused").to_string()
}

fn append(file: &mut Vec<u8>, commit: u64, entries: &[(u64, u64, &[u8])]) {
    let entries = entries.iter().map(|(index, term, data)| v1::Entry {
        index: *index,
        term: *term,
        data: data.to_vec(),
        voters: None,
    });
    let append = Append(v1::Append {
        snapshot: None,
        hard_state: v1::HardState {
            term: 5,
            vote: 0,
            commit,
        },
        entries: entries.collect(),
    });
    file.extend(format::encode_append(FILE_ID, file.len() as u64, &append));
}

fn founded() -> Vec<u8> {
    format::encode_base(
        FILE_ID,
        &Stored::found(IDENTITY, vec![IDENTITY], "cluster", 1),
    )
    .into()
}

/// A file written today must be read for ever: if this fails, the change needs a new version.
#[test]
fn version_1_is_frozen() {
    let file = busy_node().file;
    assert_eq!((file.len(), crc32c::crc32c(&file)), (12288, 2_377_438_203));
}

#[test]
fn any_mix_of_a_writes_sectors_is_a_torn_end() {
    let mut node = busy_node();
    let (before, end) = (format::recover(&node.file).unwrap().stored, node.file.len());
    node.propose(create([topic("wide", 200)]), 0).unwrap();
    node.write();
    let sectors = (node.file.len() - end) / 512;
    assert!(sectors > BLOCK_BYTES / 512);
    for lost in 0..sectors {
        let at = end + lost * 512;
        let mut holed = node.file.clone();
        holed[at..at + 512].fill(0xa5);
        for torn in [&holed, &node.file[..at + 1]] {
            let recovered = format::recover(torn).unwrap();
            assert_eq!((&recovered.stored, recovered.end), (&before, end as u64));
            assert!(recovered.is_torn);
        }
    }
}

#[test]
fn reserved_zeros_are_not_a_torn_end() {
    let mut file = busy_node().file;
    let end = file.len();
    file.resize(end + 10_000, 0);
    let recovered = format::recover(&file).unwrap();
    assert_eq!((recovered.end, recovered.is_torn), (end as u64, false));
}

#[test]
fn a_flipped_bit_is_refused_or_loses_nothing() {
    let node = busy_node();
    let last_frame = node.file.len() - BLOCK_BYTES;
    for at in (0..node.file.len()).filter(|at| at % BLOCK_BYTES < 40 || at % 97 == 0) {
        let mut file = node.file.clone();
        file[at] ^= 1;
        match at / BLOCK_BYTES {
            0 => assert!(reason(&file).contains("snapshot")),
            _ if at < last_frame => assert!(reason(&file).contains("at byte 4096 is damaged")),
            _ => {
                let mut restarted = Node::from_file(&file, 0).unwrap();
                restarted.flush();
                assert_eq!(restarted.image().to_records(), node.image().to_records());
            }
        }
    }
}

#[test]
fn a_file_without_its_snapshot_is_refused() {
    for file in [&[], &busy_node().file[BLOCK_BYTES..]] {
        assert!(reason(file).contains("snapshot"));
    }
}

#[test]
fn another_files_frames_are_not_replayed() {
    let node = busy_node();
    let base = format::recover(&node.file[..BLOCK_BYTES]).unwrap().stored;
    let file = [&format::encode_base(7, &base), &node.file[BLOCK_BYTES..]].concat();
    assert_eq!(format::recover(&file).unwrap().stored, base);
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let mut file = founded();
    file[24] = 2;
    let checksum = crc32c::crc32c(&file[4..]);
    file[..4].copy_from_slice(&checksum.to_le_bytes());
    assert!(reason(&file).contains("format version 2"));
}

#[test]
fn a_later_write_replaces_uncommitted_entries() {
    let mut file = founded();
    append(&mut file, 1, &[(2, 2, b""), (3, 2, b"x"), (4, 2, b"x")]);
    append(&mut file, 3, &[(3, 3, b"")]);
    assert_eq!(Node::from_file(&file, 0).unwrap().image().offset(), 3);
}

#[test]
fn a_log_that_makes_no_sense_is_refused() {
    let unknown_topic = format::encode_records(vec![v1::Record::RemoveTopic { id: [1; 16] }]);
    for (commit, entry, expected) in [
        (
            1,
            (3, 2, b"".as_slice()),
            "entry 3 of term 2 follows entry 1",
        ),
        (1, (2, 6, b""), "do not fit"),
        (3, (2, 2, b""), "do not fit"),
        (1, (1, 2, b""), "replaced after it was committed"),
        (1, (2, 2, b"\x01\0\0\0garbage!"), "bad layout"),
        (1, (2, 2, b"\x09\0\0\0"), "format version 9"),
        (2, (2, 2, &unknown_topic), "there is no topic"),
    ] {
        let mut file = founded();
        append(&mut file, commit, &[entry]);
        assert!(reason(&file).contains(expected), "{}", reason(&file));
    }
}
