//! ListOffsets.

use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::list_offsets_response::ListOffsetsPartitionResponse;

use crate::batches::CODECS;
use crate::prelude::*;

pub const LATEST: i64 = -1;
pub const EARLIEST: i64 = -2;
pub const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;
const EARLIEST_PENDING_UPLOAD: i64 = -6;

pub fn request(topic: &Topic, targets: &[(i32, i64)]) -> ListOffsetsRequest {
    let partitions = targets.iter().map(|&(index, timestamp)| {
        ListOffsetsPartition::default()
            .with_partition_index(index)
            .with_timestamp(timestamp)
    });
    let topic = ListOffsetsTopic::default()
        .with_name(name(&topic.name))
        .with_partitions(partitions.collect());
    ListOffsetsRequest::default()
        .with_replica_id(BrokerId(-1))
        .with_timeout_ms(60_000)
        .with_topics(vec![topic])
}

/// Offset, timestamp and leader epoch.
fn found(partition: &ListOffsetsPartitionResponse) -> Outcome<(i64, i64, i32)> {
    let found = (
        partition.offset,
        partition.timestamp,
        partition.leader_epoch,
    );
    outcome(partition.error_code)
        .map(|()| found)
        .inspect_err(|_| assert_eq!(found, (-1, -1, -1)))
}

fn all_found(mut response: ListOffsetsResponse) -> Vec<Outcome<(i64, i64, i32)>> {
    response.topics[0]
        .partitions
        .sort_by_key(|partition| partition.partition_index);
    response.topics[0].partitions.iter().map(found).collect()
}

impl Client {
    /// The offset and timestamp that `timestamp` leads to.
    pub fn list_offset(
        &mut self,
        topic: &Topic,
        partition: i32,
        timestamp: i64,
    ) -> Outcome<(i64, i64)> {
        let found = all_found(self.call(&request(topic, &[(partition, timestamp)])))[0];
        found.map(|(offset, timestamp, _)| (offset, timestamp))
    }

    pub fn end_offset(&mut self, topic: &Topic, partition: i32) -> Outcome<i64> {
        self.list_offset(topic, partition, LATEST)
            .map(|(offset, _)| offset)
    }
}

every_version!(ListOffsets, 1..=11, |client, version| {
    let topic = client.create_topic("topic", 1, &[]);
    let now = batches::now_ms();
    client
        .produce(&topic, 0, batches::timed(&[now, now + 30, now + 10]))
        .unwrap();
    client
        .produce(&topic, 0, batches::timed(&[now + 20]))
        .unwrap();

    let epoch = if version >= 4 { 0 } else { -1 };
    for (target, since_version, expected) in [
        (LATEST, 1, (4, -1, epoch)),
        (EARLIEST, 1, (0, -1, epoch)),
        (0, 1, (0, now, epoch)),
        (now + 10, 1, (1, now + 30, epoch)),
        (now + 31, 1, (-1, -1, -1)),
        (MAX_TIMESTAMP, 7, (1, now + 30, epoch)),
        (EARLIEST_LOCAL, 8, (0, -1, epoch)),
        (LATEST_TIERED, 9, (-1, -1, -1)),
        (EARLIEST_PENDING_UPLOAD, 11, (-1, -1, -1)),
        (-7, i16::MAX, (-1, -1, -1)),
    ] {
        let expected = if version >= since_version {
            Ok(expected)
        } else {
            Err(UnsupportedVersion)
        };
        for isolation_level in 0..=i8::from(version >= 2) {
            let response = client.call_at(
                version,
                &request(&topic, &[(0, target)]).with_isolation_level(isolation_level),
            );
            assert_eq!(response.topics[0].name, name(&topic.name));
            assert_eq!(all_found(response), [expected], "target {target}");
        }
    }
});

#[test]
fn a_new_topic_starts_and_ends_at_zero() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 4, &[]);
    let response = client.call(&request(
        &topic,
        &[(0, EARLIEST), (1, LATEST), (2, MAX_TIMESTAMP), (3, 0)],
    ));
    assert_eq!(
        all_found(response),
        [
            Ok((0, -1, 0)),
            Ok((0, -1, 0)),
            Ok((-1, -1, -1)),
            Ok((-1, -1, -1))
        ]
    );
}

#[test]
fn a_search_looks_inside_compressed_batches() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 5, &[]);
    let now = batches::now_ms();
    for (partition, codec) in (0..).zip(CODECS) {
        client
            .produce(
                &topic,
                partition,
                batches::timed_in(codec, &[now + 5, now, now + 9, now + 9, now + 7]),
            )
            .unwrap();
        assert_eq!(
            client.list_offset(&topic, partition, now + 6),
            Ok((2, now + 9)),
            "{codec:?}"
        );
        assert_eq!(
            client.list_offset(&topic, partition, MAX_TIMESTAMP),
            Ok((2, now + 9)),
            "{codec:?}"
        );
    }
}

#[test]
fn a_search_finds_the_first_match_over_segments_with_disordered_times() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 1, &[("segment.bytes", "1048576")]);
    let mut random = fastrand::Rng::with_seed(1);
    let now = batches::now_ms();
    let times: Vec<i64> = (0..120)
        .map(|step| now + step * 10 + random.i64(-60..60))
        .collect();
    for &time in &times {
        client
            .produce(&topic, 0, batches::sized_at(30_000, time))
            .unwrap();
    }
    let first = |target| {
        (0..)
            .zip(times.iter().copied())
            .find(|&(_, time)| time >= target)
            .unwrap_or((-1, -1))
    };
    for target in times.iter().flat_map(|&time| [time, time + 1]) {
        assert_eq!(
            client.list_offset(&topic, 0, target),
            Ok(first(target)),
            "target {target}"
        );
    }
    assert_eq!(
        client.list_offset(&topic, 0, MAX_TIMESTAMP),
        Ok(first(*times.iter().max().unwrap()))
    );
}

#[test]
fn each_partition_has_its_own_error() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 4, &[]);
    let mut request = request(
        &topic,
        &[0, 1, 2, 3, 3, 4, -1].map(|partition| (partition, LATEST)),
    );
    for (partition, epoch) in [(0, 0), (1, 1), (2, -2)] {
        request.topics[0].partitions[partition].current_leader_epoch = epoch;
    }
    let expected = [
        Err(UnknownTopicOrPartition),
        Ok((0, -1, 0)),
        Err(UnknownLeaderEpoch),
        Err(FencedLeaderEpoch),
        Err(InvalidRequest),
        Err(UnknownTopicOrPartition),
    ];
    assert_eq!(all_found(client.call(&request)), expected);
}
