//! DeleteRecords.

use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};

use crate::list_offsets::{EARLIEST, MAX_TIMESTAMP};
use crate::prelude::*;

const HIGH_WATERMARK: i64 = -1;

pub fn request(topic: &Topic, offsets: &[(i32, i64)]) -> DeleteRecordsRequest {
    let partitions = offsets.iter().map(|&(partition, offset)| {
        DeleteRecordsPartition::default()
            .with_partition_index(partition)
            .with_offset(offset)
    });
    let topic = DeleteRecordsTopic::default()
        .with_name(name(&topic.name))
        .with_partitions(partitions.collect());
    DeleteRecordsRequest::default()
        .with_timeout_ms(60_000)
        .with_topics(vec![topic])
}

/// The new start of each partition, in the order of their numbers.
fn starts(mut response: DeleteRecordsResponse) -> Vec<Outcome<i64>> {
    let partitions = &mut response.topics[0].partitions;
    partitions.sort_by_key(|partition| partition.partition_index);
    let start = |code, start| {
        outcome(code)
            .map(|()| start)
            .inspect_err(|_| assert_eq!(start, -1))
    };
    partitions
        .iter()
        .map(|partition| start(partition.error_code, partition.low_watermark))
        .collect()
}

impl Client {
    pub fn delete_records(&mut self, topic: &Topic, partition: i32, before: i64) -> Outcome<i64> {
        starts(self.call(&request(topic, &[(partition, before)])))[0]
    }
}

every_version!(DeleteRecords, 0..=2, |client, version| {
    let topic = client.create_topic("topic", 4, &[]);
    for partition in 0..4 {
        for value in ["a", "b", "c"] {
            client
                .produce(&topic, partition, batches::of(&[value]))
                .unwrap();
        }
    }
    let response = client.call_at(
        version,
        &request(
            &topic,
            &[(0, 0), (1, 2), (2, HIGH_WATERMARK), (3, 4), (4, 0)],
        ),
    );
    assert_eq!(response.topics[0].name, name(&topic.name));
    assert_eq!(
        starts(response),
        [
            Ok(0),
            Ok(2),
            Ok(3),
            Err(OffsetOutOfRange),
            Err(UnknownTopicOrPartition)
        ]
    );

    for (partition, start) in [(0, 0), (1, 2), (2, 3), (3, 0)] {
        assert_eq!(
            client.list_offset(&topic, partition, EARLIEST),
            Ok((start, -1))
        );
        assert_eq!(
            client.values(&topic, partition, start),
            ["a", "b", "c"][start as usize..]
        );
        assert_eq!(
            client.fetch(&topic, partition, start - 1).err(),
            Some(OffsetOutOfRange)
        );
    }
});

#[test]
fn the_start_only_moves_forward_and_every_response_reports_it() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 1, &[]);
    assert_eq!(client.delete_records(&topic, 0, HIGH_WATERMARK), Ok(0));
    client
        .produce(&topic, 0, batches::of(&["a", "b", "c"]))
        .unwrap();
    assert_eq!(client.delete_records(&topic, 0, 2), Ok(2));
    assert_eq!(client.delete_records(&topic, 0, 1), Ok(2));
    assert_eq!(client.delete_records(&topic, 0, -2), Err(OffsetOutOfRange));

    // The batch around the start is served whole, and the client drops what it did not ask for.
    assert_eq!(client.fetch(&topic, 0, 2).unwrap().log_start_offset, 2);
    assert_eq!(client.values(&topic, 0, 2), ["a", "b", "c"]);
    let produced = client.produce_result(13, &topic, 0, batches::of(&["d"]));
    assert_eq!((produced.base_offset, produced.log_start_offset), (3, 2));
}

#[test]
fn a_search_by_time_does_not_find_deleted_records() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 1, &[]);
    let now = batches::now_ms();
    client
        .produce(&topic, 0, batches::timed(&[now, now + 1, now + 2]))
        .unwrap();
    client
        .produce(&topic, 0, batches::timed(&[now + 3]))
        .unwrap();
    client.delete_records(&topic, 0, 2).unwrap();
    assert_eq!(client.list_offset(&topic, 0, 0), Ok((2, now + 2)));
    assert_eq!(
        client.list_offset(&topic, 0, MAX_TIMESTAMP),
        Ok((3, now + 3))
    );
    client.delete_records(&topic, 0, HIGH_WATERMARK).unwrap();
    assert_eq!(client.list_offset(&topic, 0, 0), Ok((-1, -1)));
}

#[test]
fn only_a_topic_whose_policy_deletes_allows_it() {
    let (_broker, mut client) = start();
    for (label, policy, expected) in [
        ("compact", "compact", Err(PolicyViolation)),
        ("both", "compact,delete", Ok(1)),
    ] {
        let topic = client.create_topic(label, 1, &[("cleanup.policy", policy)]);
        client.produce(&topic, 0, batches::of(&["a"])).unwrap();
        assert_eq!(client.delete_records(&topic, 0, 1), expected);
    }
    assert_eq!(
        client.delete_records(&Topic::absent(&client), 0, 0),
        Err(UnknownTopicOrPartition)
    );
}

#[test]
fn a_partition_named_twice() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 1, &[]);
    client
        .produce(&topic, 0, batches::of(&["a", "b", "c"]))
        .unwrap();
    let starts = starts(client.call(&request(&topic, &[(0, 1), (0, 2)])));
    match client.kind {
        Kind::Klamm => assert!(matches!(starts[..], [Ok(1 | 2), Ok(2)]), "{starts:?}"),
        Kind::Kafka => assert_eq!(starts, [Ok(2)]),
    }
    assert_eq!(client.list_offset(&topic, 0, EARLIEST), Ok((2, -1)));
}
