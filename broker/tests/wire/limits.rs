//! The broker settings that bound connections and responses.

use std::time::{Duration, Instant};

use crate::fetch::{self, served};
use crate::prelude::*;
use crate::support::wait_for;
use crate::{api_versions, describe_topic_partitions, produce};

#[test]
fn the_brokers_limits_override_what_a_request_asks_for() {
    let broker = Broker::dedicated(&[
        "fetch.max.bytes=2500",
        "max.incremental.fetch.session.cache.slots=0",
        "max.request.partition.size.limit=2",
        "socket.request.max.bytes=50000",
    ]);
    let mut client = broker.connect();
    let topic = client.create_topic("topic", 3, &[]);
    for value_bytes in [1000, 1000, 1000, 40_000] {
        client
            .produce(&topic, 0, batches::sized(value_bytes))
            .unwrap();
    }
    for (offset, expected) in [(0, vec![0, 1]), (3, vec![3])] {
        let response = client.call(&fetch::request(&topic, &[(0, offset)]).with_session_epoch(0));
        // Without a slot for its session, the client gets a plain answer.
        assert_eq!(
            (served(&response), response.session_id),
            (vec![(0, Ok(expected))], 0)
        );
    }

    let page = client.call(&describe_topic_partitions::request(&[&topic.name], None));
    assert_eq!(page.topics[0].partitions.len(), 2);

    let mut oversized = broker.connect();
    oversized.send(&produce::request(&topic, [(0, batches::sized(50_000))]));
    oversized.assert_closed();
    assert_eq!(client.end_offset(&topic, 0), Ok(4));
}

#[test]
fn a_connection_past_the_limit_is_closed_until_another_has_left() {
    let broker = Broker::dedicated(&["max.connections.per.ip=20"]);
    let admitted = || {
        let mut client = broker.connect();
        client.send(&api_versions::request());
        client.read_frame().map(|_| client)
    };
    let mut clients: Vec<_> = std::iter::from_fn(admitted).take(21).collect();
    assert_eq!(clients.len(), 20);
    clients.pop();
    wait_for("room for a connection", admitted);
}

#[test]
fn an_idle_connection_is_closed() {
    let broker = Broker::dedicated(&["connections.max.idle.ms=2000"]);
    let began = Instant::now();
    let [mut silent, mut stalled] = [broker.connect(), broker.connect()];
    stalled.write(&[0, 0]);
    silent.assert_closed();
    stalled.assert_closed();
    assert!(began.elapsed() >= Duration::from_millis(1990));
}
