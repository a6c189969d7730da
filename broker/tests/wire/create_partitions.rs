//! CreatePartitions.

use kafka_protocol::messages::create_partitions_request::{
    CreatePartitionsAssignment, CreatePartitionsTopic,
};

use crate::prelude::*;

pub fn request(
    topic: &str,
    count: i32,
    replicas: Option<&[&[BrokerId]]>,
) -> CreatePartitionsRequest {
    let assignment = |brokers: &&[BrokerId]| {
        CreatePartitionsAssignment::default().with_broker_ids(brokers.to_vec())
    };
    let topic = CreatePartitionsTopic::default()
        .with_name(name(topic))
        .with_count(count)
        .with_assignments(replicas.map(|replicas| replicas.iter().map(assignment).collect()));
    CreatePartitionsRequest::default()
        .with_timeout_ms(60_000)
        .with_topics(vec![topic])
}

fn outcomes(response: &CreatePartitionsResponse) -> Vec<Outcome> {
    response
        .results
        .iter()
        .map(|result| outcome(result.error_code))
        .collect()
}

every_version!(CreatePartitions, 0..=3, |client, version| {
    let topic = client.create_topic("topic", 1, &[]);
    client.produce(&topic, 0, batches::of(&["before"])).unwrap();
    let request = request(&topic.name, 4, None);
    let response = client.call_at(version, &request);
    assert_eq!(outcomes(&response), [Ok(())]);
    assert_eq!(response.results[0].name, name(&topic.name));

    for partition in 1..4 {
        client.assert_applied(|client| client.end_offset(&topic, partition), Ok(0));
        assert_eq!(
            client.produce(&topic, partition, batches::of(&["after"])),
            Ok(0)
        );
    }
    assert_eq!(client.partition_count(&topic.name), Ok(4));
    assert_eq!(client.values(&topic, 0, 0), ["before"]);

    let again = client.call_at(version, &request);
    assert_eq!(outcomes(&again), [Err(InvalidPartitions)]);
    assert!(
        again.results[0]
            .error_message
            .as_ref()
            .unwrap()
            .contains('4')
    );
});

#[test]
fn refused_and_validated_requests_change_nothing() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 2, &[]).name;
    let node = client.node_id();
    let mut twice = request(&topic, 5, None);
    twice.topics.push(twice.topics[0].clone());
    for (request, expected) in [
        (request(&topic, 5, None).with_validate_only(true), Ok(())),
        (
            request(&topic, 1, None).with_validate_only(true),
            Err(InvalidPartitions),
        ),
        (request(&topic, 1, None), Err(InvalidPartitions)),
        (request(&topic, -1, None), Err(InvalidPartitions)),
        (
            request(&client.own("absent"), 5, None),
            Err(UnknownTopicOrPartition),
        ),
        (
            request(&topic, 4, Some(&[&[node]])),
            Err(InvalidReplicaAssignment),
        ),
        (
            request(&topic, 3, Some(&[&[]])),
            Err(InvalidReplicaAssignment),
        ),
        (
            request(&topic, 3, Some(&[&[node, node]])),
            Err(InvalidReplicaAssignment),
        ),
        (
            request(&topic, 3, Some(&[&[BrokerId(node.0 + 1)]])),
            Err(InvalidReplicaAssignment),
        ),
        (twice, Err(InvalidRequest)),
    ] {
        assert_eq!(outcomes(&client.call(&request)), [expected], "{request:?}");
    }

    assert_eq!(
        outcomes(&client.call(&request(&topic, 3, Some(&[&[node]])))),
        [Ok(())]
    );
    client.assert_applied(|client| client.partition_count(&topic), Ok(3));
}
