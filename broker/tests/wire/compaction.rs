//! Compaction, as a client sees it.

use klamm_protocol::batch::Builder;
use klamm_protocol::codec::Codec;

use crate::prelude::*;
use crate::support::wait_for;

/// Each batch that is newer than the one before starts a segment, and each segment is worth a pass.
pub const EAGER: [(&str, &str); 3] = [
    ("cleanup.policy", "compact"),
    ("segment.ms", "1"),
    ("min.cleanable.dirty.ratio", "0"),
];

/// `a1` is a record with the key `a` and the value `1`, and `a-` a tombstone. Their times rise from
/// `timestamp`.
pub fn batch(mut builder: Builder, timestamp: i64, script: &str) -> Bytes {
    for (timestamp, record) in (timestamp..).zip(script.split(' ')) {
        let (key, value) = record.as_bytes().split_at(1);
        builder.push(timestamp, Some(key), Some(value).filter(|&it| it != b"-"));
    }
    builder.finish()
}

/// The script of stored batches, with each record's offset before it.
pub fn describe(stored: &[Bytes]) -> String {
    let records = stored.iter().flat_map(|batch| batches::records(batch));
    let described = records.map(|record| {
        let text = [record.key.unwrap(), record.value.unwrap_or(b"-".into())].concat();
        format!("{}{}", record.offset, String::from_utf8(text).unwrap())
    });
    Vec::from_iter(described).join(" ")
}

fn wait_for_script(client: &mut Client, topic: &Topic, script: &str) -> Vec<Bytes> {
    wait_for(script, || {
        Some(client.batches(topic, 0, 0)).filter(|stored| describe(stored) == script)
    })
}

fn start_cleaner() -> (Broker, Client) {
    let broker = Broker::dedicated(&["log.cleaner.backoff.ms=10"]);
    let client = broker.connect();
    (broker, client)
}

#[test]
fn a_batch_keeps_its_offsets_codec_and_times_and_a_tombstone_gets_a_horizon() {
    const DAY_MS: i64 = 86_400_000;
    let (_broker, mut client) = start_cleaner();
    for codec in Codec::ALL {
        let topic = client.create_topic(codec.name(), 1, &EAGER);
        let before_ms = batches::now_ms();
        for (timestamp, script) in [(1000, "a1 b1 c- d1"), (2000, "a2 d2"), (3000, "a3")] {
            let sent = batch(Builder::new().codec(codec), timestamp, script);
            client.produce(&topic, 0, sent).unwrap();
        }
        let stored = wait_for_script(&mut client, &topic, "1b1 2c- 4a2 5d2 6a3");
        let header = batches::header(&stored[0]);
        assert_eq!((header.base_offset, header.last_offset()), (0, 3));
        assert_eq!((header.codec(), header.max_timestamp), (Some(codec), 1002));
        let stamped_ms = header.delete_horizon_ms().unwrap() - DAY_MS;
        assert!((before_ms..=batches::now_ms()).contains(&stamped_ms));
        assert_eq!(batches::records(&stored[0])[0].timestamp, 1001);
        assert_eq!(client.list_offset(&topic, 0, 0), Ok((1, 1001)));
        assert_eq!(client.list_offset(&topic, 0, 1003), Ok((4, 2000)));
    }
}

#[test]
fn a_tombstone_goes_in_a_later_pass() {
    let (_broker, mut client) = start_cleaner();
    let settings = [&EAGER[..], &[("delete.retention.ms", "0")]].concat();
    let topic = client.create_topic("topic", 1, &settings);
    let mut timestamps = (1..).map(|count| count * 1000);
    let mut produce = |client: &mut Client, script| {
        let sent = batch(Builder::new(), timestamps.next().unwrap(), script);
        client.produce(&topic, 0, sent).unwrap();
    };
    produce(&mut client, "a1 b1");
    produce(&mut client, "a-");
    wait_for("the tombstone to go", || {
        produce(&mut client, "z1");
        let left = describe(&client.batches(&topic, 0, 0));
        assert!(left.contains("1b1"), "{left}");
        assert!(left.contains("2a-") || !left.contains('a'), "{left}");
        (!left.contains('a')).then_some(())
    });
}

#[test]
fn a_producers_last_batch_stays_as_a_header() {
    let (_broker, mut client) = start_cleaner();
    let topic = client.create_topic("topic", 1, &EAGER);
    let now_ms = batches::now_ms();
    let idempotent = |sequence| Builder::new().codec(Codec::Lz4).producer(7, 0, sequence);
    let first = batch(idempotent(0), now_ms, "a1 b1");
    client.produce(&topic, 0, first.clone()).unwrap();
    for (after_ms, script) in [(10, "a2 b2"), (20, "c1")] {
        let sent = batch(Builder::new(), now_ms + after_ms, script);
        client.produce(&topic, 0, sent).unwrap();
    }
    let stored = wait_for_script(&mut client, &topic, "2a2 3b2 4c1");
    let header = batches::header(&stored[0]);
    assert_eq!(
        (header.record_count, header.codec()),
        (0, Some(Codec::None))
    );
    assert_eq!((header.producer_id, header.last_sequence()), (7, 1));
    assert_eq!(
        (header.base_timestamp, header.max_timestamp),
        (-1, now_ms + 1)
    );
    assert_eq!(client.produce(&topic, 0, first), Ok(0));
    assert_eq!(
        client.produce(&topic, 0, batch(idempotent(2), now_ms, "d1")),
        Ok(5)
    );
}
