//! What a start makes of the files and settings that it finds.

use super::*;

#[test]
fn a_torn_end_is_cut() {
    let (_simulation, machine) = used_machine();
    let length = machine.disk().read(METADATA).unwrap().len();
    machine.disk().patch(METADATA, length as u64 - 9, b"torn");
    assert_eq!(topics_after_restart(&machine, &[]).unwrap(), ["t"]);
    let file = machine.disk().read(METADATA).unwrap();
    assert!(!klamm_controller::format::recover(&file).unwrap().is_torn);
}

#[test]
fn damage_to_the_latest_change_stops_the_start() {
    let (_simulation, machine) = used_machine();
    let file = machine.disk().read(METADATA).unwrap();
    let end = klamm_controller::format::recover(&file).unwrap().end;
    machine.disk().patch(METADATA, end - 2 * 4096, &[0; 4096]);
    assert_refused(&machine, &[], &[METADATA, "is damaged"]);
}

#[test]
fn missing_metadata_stops_the_start() {
    let (_simulation, used) = used_machine();
    let reordered = &[("log.dirs", "/b,/a")];
    assert_refused(&used, reordered, &["/b/metadata.wal", "is missing"]);
    for path in [METADATA, "/a/meta.properties", "/b/meta.properties"] {
        used.disk().remove(path);
        assert_refused(&used, &[], &[METADATA, "holds partitions"]);
    }

    let (_simulation, without_logs) = machine();
    topics_after_restart(&without_logs, &[]).unwrap();
    without_logs.disk().remove(METADATA);
    assert_refused(&without_logs, &[], &[METADATA, "has run before"]);
}

#[test]
fn other_ids_in_the_settings_stop_the_start() {
    let (_simulation, machine) = machine();
    let named = &[("cluster.id", "mine")];
    let cluster_id = async |node: &Node, _: &Core| node.image.borrow().cluster_id().to_owned();
    assert_eq!(run(&machine, named, cluster_id).unwrap(), "mine");
    assert_eq!(run(&machine, &[], cluster_id).unwrap(), "mine");
    assert_refused(&machine, &[("cluster.id", "other")], &["mine", "other"]);
    assert_refused(&machine, &[("node.id", "7")], &[METADATA, "node.id"]);
}

#[test]
fn a_directory_that_is_not_this_nodes_stops_the_start() {
    const PATH: &str = "/b/meta.properties";
    let (_simulation, machine) = used_machine();
    let disk = machine.disk();
    let (own, twin) = (disk.read(PATH).unwrap(), disk.read("/a/meta.properties"));
    for key in ["cluster.id", "node.id", "directory.id", "version"] {
        disk.write(PATH, &[&own, format!("{key}=9\n").as_bytes()].concat());
        assert_refused(&machine, &[], &[PATH, key]);
    }
    disk.write(PATH, &twin.unwrap());
    assert_refused(&machine, &[], &[PATH, "the same directory.id"]);
    disk.remove(PATH);
    assert_refused(&machine, &[], &["\"/b\"", "no meta.properties"]);
    disk.write(PATH, &own);
    assert_eq!(topics_after_restart(&machine, &[]).unwrap(), ["t"]);
}

#[test]
fn the_metadata_can_have_a_directory_of_its_own() {
    let (_simulation, machine) = machine();
    let apart = &[("metadata.log.dir", "/m")];
    run(&machine, apart, async |node, _| {
        node.create("t").await.unwrap()
    })
    .unwrap();
    assert!(machine.disk().exists("/m/metadata.wal"));
    assert_eq!(topics_after_restart(&machine, apart).unwrap(), ["t"]);
    assert_refused(&machine, &[], &[METADATA, "is missing"]);
}
