//! Directories that a node or a repair must keep out of.

use std::collections::BTreeMap;
use std::time::SystemTime;

use crate::support::Klamm;
use crate::*;

/// The time of the last change and the content, of a directory and all in it.
fn snapshot(path: &Path) -> BTreeMap<PathBuf, (SystemTime, Vec<u8>)> {
    let mut all = BTreeMap::new();
    let mut content = Vec::new();
    if path.is_dir() {
        for entry in path.read_dir().unwrap() {
            all.extend(snapshot(&entry.unwrap().path()));
        }
    } else {
        content = std::fs::read(path).unwrap();
    }
    all.insert(
        path.to_owned(),
        (path.metadata().unwrap().modified().unwrap(), content),
    );
    all
}

#[test]
fn a_second_process_on_a_directory_is_refused() {
    let mut node = Klamm::start(&[]);
    let place = Place::with(format!(
        "{ANY_PORT}\nlog.dirs={}",
        node.log_directory().display()
    ));
    for command in ["serve", "repair"] {
        let output = finish(place.klamm(&[command, FILE]), 1);
        assert_says(&output, "another process is using it");
        assert_says(&output, node.log_directory().to_str().unwrap());
    }
    assert!(node.process.is_running());

    node.process.kill();
    assert_says(
        &finish(place.klamm(&["repair", FILE]), 0),
        "nothing is damaged",
    );
    node.start_again(&[]);
}

#[test]
fn a_disk_that_is_not_mounted_is_not_taken_for_a_new_one() {
    let disks = tempfile::tempdir().unwrap();
    let [first, second, aside] = ["first", "second", "aside"].map(|name| disks.path().join(name));
    let both = format!("log.dirs={},{}", first.display(), second.display());
    let mut node = Klamm::start(&[&both]);
    node.process.kill();
    std::fs::rename(&second, &aside).unwrap();
    for _ in 0..2 {
        let output = finish(node.command(), 1);
        assert_says(&output, "Mount its disk");
        assert_says(&output, second.to_str().unwrap());
    }
    node.start_again(&[&format!("log.dirs={}", first.display())]);
    node.process.kill();
    node.start_again(&[&both]);
}

#[test]
fn a_directory_that_kafka_wrote_is_refused_and_untouched() {
    let formatted = ["meta.properties", "bootstrap.checkpoint"];
    let used = [
        ".lock",
        "meta.properties",
        "__cluster_metadata-0/quorum-state",
        "orders-0/00000000000000000000.log",
    ];
    for files in [&formatted[..], &used] {
        for settings in [
            "log.dirs=kafka",
            "log.dirs=fresh,kafka",
            "log.dirs=fresh\nmetadata.log.dir=kafka",
        ] {
            let place = Place::with(format!("{ANY_PORT}\n{settings}"));
            for file in files {
                place.write(&format!("kafka/{file}"), "version=1\nnode.id=1\n");
            }
            let before = snapshot(&place.path("kafka"));
            assert_says(
                &finish(place.klamm(&["serve", FILE]), 1),
                "Apache Kafka wrote it",
            );
            let repair = place.klamm(&["repair", "--override", "log.dirs=kafka"]);
            assert_says(&finish(repair, 1), "holds no data of Klamm's");
            assert_eq!(snapshot(&place.path("kafka")), before);
        }
    }
}

#[test]
fn repair_creates_nothing() {
    let place = Place::new();
    assert_says(&finish(place.klamm(&["repair"]), 1), "klamm-data");
    assert!(!place.path("klamm-data").exists());
}
