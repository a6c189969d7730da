//! DescribeTopicPartitions.

use kafka_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};

use crate::metadata::TOPIC_OPERATIONS;
use crate::prelude::*;

pub fn request(topics: &[&str], cursor: Option<(&str, i32)>) -> DescribeTopicPartitionsRequest {
    let topics = topics
        .iter()
        .map(|topic| TopicRequest::default().with_name(name(topic)));
    let cursor = cursor.map(|(topic, index)| {
        Cursor::default()
            .with_topic_name(name(topic))
            .with_partition_index(index)
    });
    DescribeTopicPartitionsRequest::default()
        .with_topics(topics.collect())
        .with_cursor(cursor)
}

/// Each topic with the numbers of its partitions.
fn listed(response: &DescribeTopicPartitionsResponse) -> Vec<(&str, Outcome<Vec<i32>>)> {
    let topics = response.topics.iter().map(|topic| {
        let indexes = topic
            .partitions
            .iter()
            .map(|partition| partition.partition_index);
        (
            topic.name.as_ref().unwrap().as_str(),
            outcome(topic.error_code).map(|()| indexes.collect()),
        )
    });
    topics.collect()
}

fn next(response: &DescribeTopicPartitionsResponse) -> Option<(&str, i32)> {
    response
        .next_cursor
        .as_ref()
        .map(|cursor| (cursor.topic_name.as_str(), cursor.partition_index))
}

every_version!(DescribeTopicPartitions, 0..=0, |client, version| {
    let topic = client.create_topic("topic", 2, &[]);
    let node = client.node_id();
    let response = client.call_at(version, &request(&[&topic.name], None));
    assert_eq!(
        (listed(&response), next(&response)),
        (vec![(topic.name.as_str(), Ok(vec![0, 1]))], None)
    );
    let described = &response.topics[0];
    assert_eq!(
        (described.topic_id, described.is_internal),
        (topic.id, false)
    );
    assert_eq!(described.topic_authorized_operations, TOPIC_OPERATIONS);
    for partition in &described.partitions {
        assert_eq!(
            (
                outcome(partition.error_code),
                partition.leader_id,
                partition.leader_epoch
            ),
            (Ok(()), node, 0)
        );
        assert_eq!(
            [&partition.replica_nodes, &partition.isr_nodes],
            [&[node]; 2]
        );
        assert_eq!(
            [
                &partition.eligible_leader_replicas,
                &partition.last_known_elr
            ],
            [&Some(vec![]); 2]
        );
        assert!(partition.offline_replicas.is_empty());
    }
});

#[test]
fn pages_follow_the_order_of_names() {
    let (_broker, mut client) = start();
    let [c, a, b] = [("c", 1), ("a", 3), ("b", 1)]
        .map(|(label, count)| client.create_topic(label, count, &[]).name);
    let (a, b, c) = (a.as_str(), b.as_str(), c.as_str());
    let mut page =
        |cursor| client.call(&request(&[c, a, b, a], cursor).with_response_partition_limit(2));

    let first = page(None);
    assert_eq!(
        (listed(&first), next(&first)),
        (vec![(a, Ok(vec![0, 1]))], Some((a, 2)))
    );
    let second = page(Some((a, 2)));
    assert_eq!(
        (listed(&second), next(&second)),
        (vec![(a, Ok(vec![2])), (b, Ok(vec![0]))], Some((c, 0)))
    );
    let last = page(Some((c, 0)));
    assert_eq!((listed(&last), next(&last)), (vec![(c, Ok(vec![0]))], None));
}

#[test]
fn no_names_means_every_topic_from_the_cursor_on() {
    let (_broker, mut client) = start();
    let [_, b, c] = ["a", "b", "c"].map(|label| client.create_topic(label, 2, &[]).name);
    let response = client.call(&request(&[], Some((&b, 1))).with_response_partition_limit(3));
    assert_eq!(
        listed(&response),
        [(b.as_str(), Ok(vec![1])), (&c, Ok(vec![0, 1]))]
    );
}

#[test]
fn a_limit_below_one_counts_as_one() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 2, &[]).name;
    for limit in [0, -1] {
        let response = client.call(&request(&[&topic], None).with_response_partition_limit(limit));
        assert_eq!(
            (listed(&response), next(&response)),
            (
                vec![(topic.as_str(), Ok(vec![0]))],
                Some((topic.as_str(), 1))
            )
        );
    }
}

#[test]
fn unknown_topics_and_bad_cursors_are_errors() {
    let (_broker, mut client) = start();
    let (topic, absent) = (
        client.create_topic("topic", 1, &[]).name,
        client.own("absent"),
    );
    let response = client.call(&request(&[&topic, &absent, "a b"], None));
    let expected = [
        ("a b", Err(InvalidTopicException)),
        (&absent, Err(UnknownTopicOrPartition)),
        (&topic, Ok(vec![0])),
    ];
    assert_eq!(listed(&response), expected);

    for cursor in [(absent.as_str(), 0), (&topic, -1)] {
        let response = client.call(&request(&[&topic], Some(cursor)));
        assert_eq!(
            listed(&response),
            [(topic.as_str(), Err(InvalidRequest))],
            "{cursor:?}"
        );
    }
}
