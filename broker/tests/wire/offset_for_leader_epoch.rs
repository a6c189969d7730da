//! OffsetForLeaderEpoch. `restarts` has the case of more than one epoch.

use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};

use crate::prelude::*;

/// Asks about each (partition, epoch that the client takes for the current one, epoch whose end it wants).
pub fn request(topic: &Topic, questions: &[(i32, i32, i32)]) -> OffsetForLeaderEpochRequest {
    let partitions = questions.iter().map(|&(partition, current, epoch)| {
        OffsetForLeaderPartition::default()
            .with_partition(partition)
            .with_current_leader_epoch(current)
            .with_leader_epoch(epoch)
    });
    let topic = OffsetForLeaderTopic::default()
        .with_topic(name(&topic.name))
        .with_partitions(partitions.collect());
    OffsetForLeaderEpochRequest::default()
        .with_replica_id(BrokerId(-1))
        .with_topics(vec![topic])
}

/// The epoch and its end offset, for each partition in the order of their numbers.
pub fn ends(mut response: OffsetForLeaderEpochResponse) -> Vec<Outcome<(i32, i64)>> {
    response.topics[0]
        .partitions
        .sort_by_key(|end| end.partition);
    let ends = response.topics[0].partitions.iter().map(|end| {
        let found = (end.leader_epoch, end.end_offset);
        outcome(end.error_code)
            .map(|()| found)
            .inspect_err(|_| assert_eq!(found, (-1, -1)))
    });
    ends.collect()
}

every_version!(OffsetForLeaderEpoch, 2..=4, |client, version| {
    let topic = client.create_topic("topic", 7, &[]);
    for partition in 1..7 {
        client
            .produce(&topic, partition, batches::of(&["a", "b"]))
            .unwrap();
    }
    let (questions, expected): (Vec<_>, Vec<_>) = [
        ((0, 0, 0), Ok((0, 0))),
        ((1, 0, 0), Ok((0, 2))),
        ((2, -1, 0), Ok((0, 2))),
        ((3, 0, 1), Ok((-1, -1))),
        ((4, 0, -1), Ok((-1, -1))),
        ((5, 1, 0), Err(UnknownLeaderEpoch)),
        ((6, -2, 0), Err(FencedLeaderEpoch)),
        ((7, 0, 0), Err(UnknownTopicOrPartition)),
    ]
    .into_iter()
    .unzip();
    let response = client.call_at(version, &request(&topic, &questions));
    assert_eq!(response.topics[0].topic, name(&topic.name));
    assert_eq!(ends(response), expected);

    let absent = request(&Topic::absent(client), &[(0, 0, 0)]);
    assert_eq!(
        ends(client.call_at(version, &absent)),
        [Err(UnknownTopicOrPartition)]
    );
});
