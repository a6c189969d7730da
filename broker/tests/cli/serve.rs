//! Starting and stopping.

use std::net::TcpStream;

use crate::support::Klamm;
use crate::*;

#[test]
fn either_signal_stops_either_back_end_cleanly_with_a_client_connected() {
    for (backend, signal) in [("auto", "TERM"), ("portable", "TERM"), ("auto", "INT")] {
        let mut node = Klamm::start(&[&format!("io.backend={backend}")]);
        let _client = TcpStream::connect(node.address).unwrap();
        let mut kill = Command::new("sh");
        kill.args(["-c", &format!("kill -{signal} {}", node.process.id())]);
        finish(kill, 0);
        assert_eq!(node.process.wait().code(), Some(0));
        let log = node.process.log();
        assert_says(&log, &format!("stopping on SIG{signal}"));
        assert!(!log.contains("ERROR"), "{log}");
        node.start_again(&[]);
    }
}

#[test]
fn the_log_names_the_back_end_what_is_ignored_and_what_weakens_durability() {
    let node = Klamm::start(&[
        "io.backend=portable",
        "num.io.threads=8",
        "num.network.threads=3",
        "log.flush.interval.messages=5",
    ]);
    let log = node.process.log();
    assert_says(&log, "on the portable back end with 3 shards");
    assert_says(&log, "says why): num.io.threads, num.network.threads\n");
    assert_says(
        &log,
        r#"WARN weaker durability with log.flush.interval.messages="5""#,
    );
}

#[test]
fn an_address_in_use_is_named() {
    let node = Klamm::start(&[]);
    let place = Place::with(format!("listeners=PLAINTEXT://{}", node.address));
    let output = finish(place.klamm(&["serve", FILE]), 1);
    assert_says(&output, &node.address.port().to_string());
    assert_says(&output, "in use");
}

#[test]
fn where_io_uring_is_refused_only_auto_falls_back() {
    let without_locked_memory = ["sh", "-c", r#"ulimit -l 0 && exec "$@""#, "sh"];
    let place = Place::with("");
    let log = start(place.serve_under(&without_locked_memory)).log();
    assert_says(&log, "WARN using the portable back end");
    assert_says(&log, "starts on the portable back end");

    place.write(FILE, "io.backend=io_uring");
    let output = finish(place.serve_under(&without_locked_memory), 1);
    assert_says(
        &output,
        r#"io.backend="io_uring" does not work here, so it must be auto or portable: "#,
    );
}
