//! Retention, as a client sees it.

use std::collections::BTreeSet;

use klamm_protocol::batch::Builder;

use crate::describe_configs::TOPIC;
use crate::incremental_alter_configs::SET;
use crate::list_offsets::EARLIEST;
use crate::prelude::*;
use crate::produce;
use crate::support::wait_for;

#[test]
fn old_and_excess_segments_go_and_offsets_carry_on() {
    let broker = Broker::dedicated(&[
        "log.retention.check.interval.ms=50",
        "log.initial.task.delay.ms=0",
    ]);
    let mut client = broker.connect();
    let topic = client.create_topic("topic", 1, &[("segment.bytes", "1048576")]);
    let an_hour_ago = batches::now_ms() - 3_600_000;
    // One batch to a segment.
    for _ in 0..5 {
        client
            .produce(&topic, 0, batches::sized_at(600_000, an_hour_ago))
            .unwrap();
    }

    for (key, value, start) in [
        ("retention.bytes", "1500000", 2),
        ("retention.ms", "60000", 5),
    ] {
        client
            .alter(TOPIC, &topic.name, (SET, key, Some(value)))
            .unwrap();
        let earliest = wait_for("retention", || {
            client
                .list_offset(&topic, 0, EARLIEST)
                .ok()
                .filter(|found| found.0 >= start)
        });
        assert_eq!(earliest, (start, -1));
        assert_eq!(
            client.fetch(&topic, 0, start - 1).err(),
            Some(OffsetOutOfRange)
        );
        assert_eq!(client.batches(&topic, 0, start).len() as i64, 5 - start);
    }
    assert_eq!(client.list_offset(&topic, 0, 0), Ok((-1, -1)));
    assert_eq!(client.produce(&topic, 0, batches::of(&["a"])), Ok(5));
}

#[test]
fn the_start_never_passes_the_high_watermark_while_records_expire_on_arrival() {
    let broker = Broker::dedicated(&[
        "log.retention.check.interval.ms=1",
        // Kafka leaves a compacted topic's retention to its cleaner.
        "log.cleaner.backoff.ms=1",
        "log.initial.task.delay.ms=0",
    ]);
    let mut client = broker.connect();
    let settings = [("cleanup.policy", "compact,delete"), ("retention.ms", "1")];
    let topic = client.create_topic("topic", 1, &settings);
    let mut builder = Builder::new();
    let old = builder.push(1000, Some(b"key"), Some(b"value")).finish();
    let mut producer = broker.connect();
    let (mut end, mut starts) = (0, BTreeSet::new());
    wait_for("the start to move many times", || {
        let pending: Vec<_> = (0..10)
            .map(|_| producer.send(&produce::request(&topic, [(0, old.clone())])))
            .collect();
        for pending in pending {
            let (start, _) = client.list_offset(&topic, 0, EARLIEST).unwrap();
            assert!(starts.last().is_none_or(|&last| last <= start));
            assert!(start <= client.end_offset(&topic, 0).unwrap());
            starts.insert(start);
            match client.fetch(&topic, 0, start) {
                Ok(fetched) => assert!(fetched.log_start_offset <= fetched.high_watermark),
                Err(error) => assert_eq!(error, OffsetOutOfRange),
            }
            assert_eq!(produce::offsets(&producer.receive(pending)), [Ok(end)]);
            end += 1;
        }
        (starts.len() > 10).then_some(())
    });
    wait_for("all to expire", || {
        (client.list_offset(&topic, 0, EARLIEST) == Ok((end, -1))).then_some(())
    });
    assert_eq!(client.end_offset(&topic, 0), Ok(end));
}
