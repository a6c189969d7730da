//! `klamm cluster`.

use std::net::{TcpListener, TcpStream};
use std::path::Path;

use super::nodes::{address, free_ports};
use crate::prelude::*;
use crate::support::{Process, klamm, wait_for};
use crate::{create_topics, metadata};

fn spawn(directory: &Path, port: u16, setting: &str) -> Process {
    let mut command = klamm();
    command.current_dir(directory).arg("cluster");
    command.args(["--port", &port.to_string(), "--override", setting]);
    Process::spawn(command)
}

fn start(directory: &Path, port: u16) -> Process {
    let mut process = spawn(directory, port, "num.shards=1");
    process.wait_for_line("readiness", |line| line.find("cluster ready on"));
    process
}

fn is_anything_listening(port: u16) -> bool {
    (port..port + 6).any(|port| TcpStream::connect(address(port)).is_ok())
}

#[test]
fn three_nodes_start_and_stop_with_it_and_keep_their_data() {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let port = free_ports();
    let connect = || Client::connect(address(port + 2), Kind::Klamm, "");
    let mut process = start(directory.path(), port);
    wait_for("three brokers", || {
        (connect().call(&metadata::request(&[])).brokers.len() == 3).then_some(())
    });
    let request = create_topics::request(vec![create_topics::topic("kept", 2, &[])]);
    let created = connect().call(&request).topics.remove(0);
    assert_eq!((created.error_code, created.replication_factor), (0, 3));
    assert_eq!(process.terminate().code(), Some(0));
    assert_eq!(process.log().matches("stopped cleanly").count(), 3);
    assert!(!is_anything_listening(port));

    let mut process = start(directory.path(), port);
    assert_eq!(connect().partition_count("kept"), Ok(2));
    process.kill();
    wait_for("the nodes to stop", || {
        (!is_anything_listening(port)).then_some(())
    });
}

#[test]
fn a_node_that_cannot_start_stops_the_others() {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let port = free_ports();
    let taken = TcpListener::bind(address(port + 1)).unwrap();
    for (setting, words) in [
        ("num.shards=1", "[2] klamm: cannot listen on"),
        ("node.id=7", "node.id cannot be overridden"),
    ] {
        let mut process = spawn(directory.path(), port, setting);
        assert_eq!(process.wait().code(), Some(1));
        assert!(process.log().contains(words));
    }
    drop(taken);
    assert!(!is_anything_listening(port));
}
