//! DescribeQuorum, of a quorum of one.

use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};

use crate::prelude::*;

const METADATA_LOG: &str = "__cluster_metadata";

pub fn request() -> DescribeQuorumRequest {
    request_for(METADATA_LOG, &[0])
}

fn request_for(topic: &str, partitions: &[i32]) -> DescribeQuorumRequest {
    let partitions = partitions.iter();
    let partitions = partitions.map(|index| PartitionData::default().with_partition_index(*index));
    let topic = TopicData::default()
        .with_topic_name(name(topic))
        .with_partitions(partitions.collect());
    DescribeQuorumRequest::default().with_topics(vec![topic])
}

every_version!(DescribeQuorum, 0..=2, |client, version| {
    let node = client.node_id();
    let before = client.call_at(version, &request()).topics.remove(0);
    client.create_topic("t", 1, &[]);
    let asked_at_ms = batches::now_ms();
    let response = client.call_at(version, &request());
    assert_eq!(outcome(response.error_code), Ok(()));
    assert_eq!(response.topics[0].topic_name, name(METADATA_LOG));

    let log = &response.topics[0].partitions[0];
    assert_eq!((outcome(log.error_code), log.leader_id), (Ok(()), node));
    assert!(log.leader_epoch >= 1 && log.observers.is_empty());
    assert!(log.high_watermark > before.partitions[0].high_watermark);
    let [voter] = &log.current_voters[..] else {
        panic!("{log:?}")
    };
    assert_eq!(voter.replica_id, node);
    assert!(voter.log_end_offset >= log.high_watermark);
    for time_ms in [voter.last_fetch_timestamp, voter.last_caught_up_timestamp] {
        assert_eq!(time_ms >= asked_at_ms, version >= 1);
    }
    let nodes: Vec<_> = response.nodes.iter().map(|each| each.node_id).collect();
    assert_eq!(nodes, Vec::from_iter((version >= 2).then_some(node)));
});

#[test]
fn only_the_metadata_log_has_a_quorum() {
    let (_broker, mut client) = start();
    for (topic, asked) in [
        ("other", &[0][..]),
        (METADATA_LOG, &[1]),
        (METADATA_LOG, &[0, 1]),
    ] {
        let response = client.call(&request_for(topic, asked));
        assert_eq!(outcome(response.error_code), Ok(()));
        let partitions = response.topics[0].partitions.iter();
        let seen = partitions.map(|each| (each.partition_index, outcome(each.error_code)));
        assert!(seen.eq(asked.iter().map(|it| (*it, Err(UnknownTopicOrPartition)))));
    }
}
