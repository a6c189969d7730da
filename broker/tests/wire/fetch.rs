//! Fetch, answered at once and without a session. See also `fetch_waiting` and `fetch_sessions`.

use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;

use crate::batches::Codec;
use crate::prelude::*;

const READ_COMMITTED: i8 = 1;

/// Asks for each (partition, offset), with no limit that matters and no wait.
pub fn request(topic: &Topic, positions: &[(i32, i64)]) -> FetchRequest {
    let partitions = positions.iter().map(|&(partition, offset)| {
        FetchPartition::default()
            .with_partition(partition)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(i32::MAX)
    });
    let topic = FetchTopic::default()
        .with_topic(name(&topic.name))
        .with_topic_id(topic.id)
        .with_partitions(partitions.collect());
    FetchRequest::default().with_topics(vec![topic])
}

/// The Java consumer gives up on any other code for a partition.
pub fn assert_codes_are_known_to_consumers(response: &FetchResponse) {
    for partition in response
        .responses
        .iter()
        .flat_map(|topic| &topic.partitions)
    {
        let seen = outcome(partition.error_code);
        assert!(
            matches!(
                seen,
                Ok(())
                    | Err(OffsetOutOfRange
                        | UnknownTopicOrPartition
                        | UnknownTopicId
                        | InconsistentTopicId
                        | NotLeaderOrFollower
                        | ReplicaNotAvailable
                        | KafkaStorageError
                        | FencedLeaderEpoch
                        | UnknownLeaderEpoch
                        | OffsetNotAvailable
                        | UnknownServerError)
            ),
            "{seen:?}"
        );
    }
}

pub fn partitions(response: &FetchResponse) -> impl Iterator<Item = &PartitionData> {
    assert_eq!(outcome(response.error_code), Ok(()));
    assert_codes_are_known_to_consumers(response);
    response
        .responses
        .iter()
        .flat_map(|topic| &topic.partitions)
}

/// The whole batches of a partition. Even with an error or nothing to return, its records are never null.
fn whole_batches(partition: &PartitionData) -> Vec<Bytes> {
    batches::split(
        partition
            .records
            .clone()
            .expect("records that are not null"),
    )
}

/// Each partition with the base offsets of its whole batches, in the order of their numbers.
pub fn served(response: &FetchResponse) -> Vec<(i32, Outcome<Vec<i64>>)> {
    let mut served: Vec<_> = partitions(response)
        .map(|partition| {
            let offsets = whole_batches(partition)
                .iter()
                .map(|batch| batches::header(batch).base_offset)
                .collect();
            (
                partition.partition_index,
                outcome(partition.error_code).map(|()| offsets),
            )
        })
        .collect();
    served.sort_by_key(|&(partition, _)| partition);
    served
}

/// High watermark, last stable offset and log start offset.
pub fn watermarks(partition: &PartitionData) -> [i64; 3] {
    [
        partition.high_watermark,
        partition.last_stable_offset,
        partition.log_start_offset,
    ]
}

fn limited(mut request: FetchRequest, partition_bytes: i32, total_bytes: i32) -> FetchRequest {
    for partition in &mut request.topics[0].partitions {
        partition.partition_max_bytes = partition_bytes;
    }
    request.with_max_bytes(total_bytes)
}

impl Client {
    pub fn fetch(&mut self, topic: &Topic, partition: i32, offset: i64) -> Outcome<PartitionData> {
        let response = self.call(&request(topic, &[(partition, offset)]));
        let partition = partitions(&response).next().unwrap();
        outcome(partition.error_code).map(|()| partition.clone())
    }

    /// Every batch from the one that holds `offset` to the end.
    pub fn batches(&mut self, topic: &Topic, partition: i32, mut offset: i64) -> Vec<Bytes> {
        let mut all = Vec::new();
        loop {
            let fetched = self.fetch(topic, partition, offset).unwrap();
            if offset == fetched.high_watermark {
                return all;
            }
            let batches = whole_batches(&fetched);
            offset = batches::header(batches.last().expect("a batch below the high watermark"))
                .last_offset()
                + 1;
            all.extend(batches);
        }
    }

    pub fn values(&mut self, topic: &Topic, partition: i32, offset: i64) -> Vec<String> {
        let records = self
            .batches(topic, partition, offset)
            .into_iter()
            .flat_map(|batch| batches::records(&batch));
        records
            .map(|record| String::from_utf8(record.value.unwrap()).unwrap())
            .collect()
    }
}

every_version!(Fetch, 4..=18, |client, version| {
    let topic = client.create_topic("topic", 4, &[]);
    for partition in 0..3 {
        client
            .produce(&topic, partition, batches::of(&["a", "b"]))
            .unwrap();
        client
            .produce(&topic, partition, batches::of_in(Codec::Lz4, &["c", "d"]))
            .unwrap();
    }
    let start = if version >= 5 { 0 } else { -1 };
    for isolation_level in [0, READ_COMMITTED] {
        let request = request(&topic, &[(0, 1), (1, 3), (2, 4), (3, 0)])
            .with_isolation_level(isolation_level);
        let response = client.call_at(version, &request);
        assert_eq!(
            served(&response),
            [
                (0, Ok(vec![0, 2])),
                (1, Ok(vec![2])),
                (2, Ok(vec![])),
                (3, Ok(vec![]))
            ]
        );
        assert_eq!(
            (
                response.session_id,
                response.throttle_time_ms,
                response.responses.len()
            ),
            (0, 0, 1)
        );
        match version {
            ..13 => assert_eq!(response.responses[0].topic, name(&topic.name)),
            _ => assert_eq!(response.responses[0].topic_id, topic.id),
        }
        for (partition, end) in partitions(&response).zip([4, 4, 4, 0]) {
            assert_eq!(watermarks(partition), [end, end, start]);
            assert_eq!(
                (
                    partition.preferred_read_replica.0,
                    partition.diverging_epoch.epoch
                ),
                (-1, -1)
            );
            assert!(
                partition
                    .aborted_transactions
                    .as_ref()
                    .is_none_or(Vec::is_empty)
            );
            assert!(isolation_level == READ_COMMITTED || partition.aborted_transactions.is_none());
        }
    }

    let response = client.call_at(
        version,
        &request(&topic, &[(0, 5), (1, -1), (2, 0), (4, 0)]),
    );
    let expected = [
        (0, Err(OffsetOutOfRange)),
        (1, Err(OffsetOutOfRange)),
        (2, Ok(vec![0, 2])),
        (4, Err(UnknownTopicOrPartition)),
    ];
    assert_eq!(served(&response), expected);
    assert!(
        partitions(&response)
            .all(|partition| partition.error_code == 0 || watermarks(partition) == [-1; 3])
    );

    let unknown = if version >= 13 {
        UnknownTopicId
    } else {
        UnknownTopicOrPartition
    };
    let absent = request(&Topic::absent(client), &[(0, 0)]);
    assert_eq!(
        served(&client.call_at(version, &absent)),
        [(0, Err(unknown))]
    );
});

#[test]
fn only_the_first_batch_may_exceed_the_limits() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 6, &[]);
    let batch = batches::sized(1000);
    let size = i32::try_from(batch.len()).unwrap();
    for partition in 1..6 {
        for _ in 0..3 {
            client.produce(&topic, partition, batch.clone()).unwrap();
        }
    }
    // The request's order decides who is first. Partition 0 is empty.
    let order = [0, 4, 2, 5, 1, 3];
    for (partition_bytes, total_bytes, expected) in [
        (0, i32::MAX, [0, 1, 0, 0, 0, 0]),
        (size - 1, i32::MAX, [0, 1, 0, 0, 0, 0]),
        (i32::MAX, 0, [0, 1, 0, 0, 0, 0]),
        (size, i32::MAX, [0, 1, 1, 1, 1, 1]),
        (3 * size - 1, i32::MAX, [0, 2, 2, 2, 2, 2]),
        (i32::MAX, 4 * size, [0, 3, 1, 0, 0, 0]),
        (2 * size, 5 * size + 10, [0, 2, 2, 1, 0, 0]),
    ] {
        let request = limited(
            request(&topic, &order.map(|partition| (partition, 0))),
            partition_bytes,
            total_bytes,
        );
        let response = client.call(&request);
        let counts: Vec<_> = partitions(&response)
            .map(|p| (p.partition_index, whole_batches(p).len()))
            .collect();
        assert_eq!(
            counts,
            order.into_iter().zip(expected).collect::<Vec<_>>(),
            "{partition_bytes} {total_bytes}"
        );
        let bytes: usize = partitions(&response)
            .map(|partition| partition.records.as_ref().unwrap().len())
            .sum();
        assert!(bytes <= total_bytes.max(size) as usize);
        assert!(
            partitions(&response)
                .skip(1)
                .all(|partition| watermarks(partition) == [3, 3, 0])
        );
    }
}

#[test]
fn a_newer_leader_epoch_is_refused_and_a_negative_one_is_not_checked() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 3, &[]);
    let mut request = request(&topic, &[(0, 0), (1, 0), (2, 0)]);
    for (partition, epoch) in request.topics[0].partitions.iter_mut().zip([0, 1, -2]) {
        partition.current_leader_epoch = epoch;
    }
    for version in 9..=18 {
        let expected = [
            (0, Ok(vec![])),
            (1, Err(UnknownLeaderEpoch)),
            (2, Ok(vec![])),
        ];
        assert_eq!(served(&client.call_at(version, &request)), expected);
    }
}

#[test]
fn a_reader_past_the_end_of_its_epoch_is_told_where_it_diverged() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 1, &[]);
    client.produce(&topic, 0, batches::of(&["a", "b"])).unwrap();
    for (epoch, offset, expected, diverging) in [
        (0, 1, Ok(vec![0]), (-1, -1)),
        (0, 5, Ok(vec![]), (0, 2)),
        (1, 1, Err(OffsetOutOfRange), (-1, -1)),
    ] {
        let mut request = request(&topic, &[(0, offset)]);
        request.topics[0].partitions[0].last_fetched_epoch = epoch;
        let response = client.call(&request);
        let partition = partitions(&response).next().unwrap();
        assert_eq!(
            (
                partition.diverging_epoch.epoch,
                partition.diverging_epoch.end_offset
            ),
            diverging
        );
        assert_eq!(served(&response), [(0, expected)]);
        assert!(partition.error_code != 0 || watermarks(partition) == [2, 2, 0]);
    }
}

#[test]
fn zstd_is_served_at_any_version() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 1, &[("compression.type", "zstd")]);
    client.produce(&topic, 0, batches::of(&["a"])).unwrap();
    assert_eq!(
        served(&client.call_at(4, &request(&topic, &[(0, 0)]))),
        [(0, Ok(vec![0]))]
    );
}

#[test]
fn every_offset_of_a_log_of_several_segments_leads_to_its_batch() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 1, &[("segment.bytes", "1048576")]);
    let mut random = fastrand::Rng::with_seed(2);
    let mut sent = Vec::new();
    for _ in 0..80 {
        let bytes = random.choice([10, 300, 5_000, 20_000, 300_000]).unwrap();
        let batch = batches::sized(bytes + random.usize(..100));
        client.produce(&topic, 0, batch.clone()).unwrap();
        sent.push(batches::payload(&batch).to_vec());
    }
    let stored = client.batches(&topic, 0, 0);
    assert!(stored.iter().map(|batch| batches::payload(batch)).eq(&sent));
    for offset in 0..80 {
        let response = client.call(&limited(request(&topic, &[(0, offset)]), 1, 1));
        assert!(
            whole_batches(partitions(&response).next().unwrap())
                == [stored[offset as usize].clone()],
            "{offset}"
        );
    }
}

#[test]
fn of_a_partition_named_twice_the_last_counts() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 1, &[]);
    for value in ["a", "b"] {
        client.produce(&topic, 0, batches::of(&[value])).unwrap();
    }
    let response = client.call(&request(&topic, &[(0, 0), (0, 1)]));
    assert_eq!(served(&response), [(0, Ok(vec![1]))]);
}

#[test]
fn a_broker_that_is_no_replica_cannot_fetch_as_a_follower() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 1, &[]);
    client.produce(&topic, 0, batches::of(&["a"])).unwrap();
    let stranger = BrokerId(client.node_id().0 + 1);
    let old = request(&topic, &[(0, 0)]).with_replica_id(stranger);
    assert_eq!(
        served(&client.call_at(14, &old)),
        [(0, Err(NotLeaderOrFollower))]
    );
    let mut new = request(&topic, &[(0, 0)]);
    new.replica_state.replica_id = stranger;
    new.topics[0].partitions[0].current_leader_epoch = 0;
    assert_eq!(served(&client.call(&new)), [(0, Err(UnknownLeaderEpoch))]);
}
