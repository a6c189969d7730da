//! The records byte for byte, spelled out from Kafka 4.4's schemas.

use super::actors::{Actor, Protocol, settle};
use super::*;

fn last_value(host: &Host, key: &[u8]) -> Vec<u8> {
    let mut records = host.records().into_iter().rev();
    records.find(|record| record.0 == key).unwrap().1.unwrap()
}

#[test]
fn records_have_kafkas_layouts() {
    let host = &mut host();
    host.set_topic("a", 1);
    let request = of_instance(joining("m"), "i").with_subscribed_topic_regex(Some(text("a")));
    send(host, request);
    let (now, id) = (
        &1_700_000_000_000_i64.to_be_bytes()[..],
        &TOPIC.into_bytes()[..],
    );
    let hash = &host
        .machine()
        .consumer(GROUP)
        .roster
        .epochs
        .topics_hash
        .to_be_bytes()[..];
    #[rustfmt::skip]
    let table: [(&[u8], &[&[u8]]); 6] = [
        (b"\0\x03\0\x05group", &[b"\0\0", b"\0\0\0\x02", b"\x01\0\x08", hash]),
        (b"\0\x05\0\x05group\0\x01m", &[b"\0\0", b"\x02i", b"\0", b"\x01\x01", b"\x02\x02a", b"\x02a", b"\0\0\xea\x60", b"\0", b"\x01\0\x01\0"]),
        (b"\0\x06\0\x05group", &[b"\0\0", b"\0\0\0\x02", b"\x01\0\x08", now]),
        (b"\0\x07\0\x05group\0\x01m", &[b"\0\0", b"\x02", id, b"\x02\0\0\0\0", b"\0", b"\0"]),
        (b"\0\x08\0\x05group\0\x01m", &[b"\0\0", b"\0\0\0\x02", b"\0\0\0\0", b"\0", b"\x02", id, b"\x02\0\0\0\0", b"\x01\0\x05\x02\0\0\0\x02", b"\x01", b"\0"]),
        (b"\0\x10\0\x05group\0\x01a", &[b"\0\0", b"\x02\x02a", &[0; 8], now, b"\0"]),
    ];
    for (key, fields) in table {
        assert_eq!(last_value(host, key), fields.concat(), "type {}", key[1]);
    }
}

#[test]
fn a_cut_record_stops_the_load() {
    let host = &mut host();
    let actors = &mut [Protocol::Consumer, Protocol::Eager].map(|it| Actor::new(it, None));
    actors[0].regex = "a";
    settle(host, actors);
    for (key, value) in host.records() {
        // The tags at the very end of some are never read.
        let cut = value.map(|value| value[..value.len() - 2].to_vec());
        let log = [crate::groups::tests::host::batch_of(&(key, cut))];
        assert!(host.load(&log, &host.allowance).is_err());
    }
}
