//! Metadata, and the creation of topics through it.

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;

use crate::prelude::*;

/// Every operation on a topic, as a set of bits. Without an authorizer all are allowed.
pub const TOPIC_OPERATIONS: i32 = 0b1101_1111_1000;
pub const CLUSTER_OPERATIONS: i32 = 0b1_1111_1010_0000;
pub const NOT_ASKED: i32 = i32::MIN;

pub fn request(names: &[&str]) -> MetadataRequest {
    let topics = names
        .iter()
        .map(|topic| MetadataRequestTopic::default().with_name(Some(name(topic))));
    MetadataRequest::default().with_topics(Some(topics.collect()))
}

fn by_id(id: Uuid) -> MetadataRequest {
    let topic = MetadataRequestTopic::default()
        .with_name(None)
        .with_topic_id(id);
    MetadataRequest::default().with_topics(Some(vec![topic]))
}

fn names(response: &MetadataResponse) -> Vec<String> {
    response
        .topics
        .iter()
        .map(|topic| topic.name.as_ref().unwrap().to_string())
        .collect()
}

impl Client {
    /// Looks a topic up without creating it.
    pub fn metadata(&mut self, topic: &str) -> Outcome<MetadataResponseTopic> {
        let mut response = self.call(&request(&[topic]).with_allow_auto_topic_creation(false));
        let topic = response.topics.remove(0);
        outcome(topic.error_code).map(|()| topic)
    }

    pub fn partition_count(&mut self, topic: &str) -> Outcome<usize> {
        self.metadata(topic).map(|topic| topic.partitions.len())
    }

    pub fn node_id(&mut self) -> BrokerId {
        self.call(&request(&[])).brokers[0].node_id
    }

    pub fn own_topics(&mut self) -> Vec<String> {
        let mut topics = names(&self.call(&MetadataRequest::default().with_topics(None)));
        topics.retain(|topic| topic.starts_with(&self.own("")));
        topics.sort();
        topics
    }
}

every_version!(Metadata, 0..=13, |client, version| {
    let topic = client.create_topic("topic", 3, &[]);
    let cluster = client.call(&DescribeClusterRequest::default());
    let node = cluster.brokers[0].broker_id;

    let asked = request(&[&topic.name])
        .with_include_topic_authorized_operations(version >= 8)
        .with_include_cluster_authorized_operations((8..=10).contains(&version));
    let response = client.call_at(version, &asked);
    assert_eq!(outcome(response.error_code), Ok(()));
    let [broker] = &response.brokers[..] else {
        panic!("{response:?}")
    };
    assert_eq!((broker.node_id, &broker.rack), (node, &None));
    assert_eq!(
        format!("{}:{}", broker.host, broker.port),
        client.address.to_string()
    );
    assert_eq!(
        response.controller_id,
        if version >= 1 { node } else { BrokerId(-1) }
    );
    assert_eq!(
        response.cluster_id,
        (version >= 2).then_some(cluster.cluster_id)
    );
    if (8..=10).contains(&version) {
        assert_eq!(response.cluster_authorized_operations, CLUSTER_OPERATIONS);
    }

    assert_eq!(names(&response), [topic.name.as_str()]);
    let described = &response.topics[0];
    assert_eq!(
        (outcome(described.error_code), described.is_internal),
        (Ok(()), false)
    );
    assert_eq!(
        described.topic_id,
        if version >= 10 { topic.id } else { Uuid::nil() }
    );
    assert_eq!(
        described.topic_authorized_operations,
        if version >= 8 {
            TOPIC_OPERATIONS
        } else {
            NOT_ASKED
        }
    );
    let mut indexes = Vec::new();
    for partition in &described.partitions {
        indexes.push(partition.partition_index);
        assert_eq!(
            (outcome(partition.error_code), partition.leader_id),
            (Ok(()), node)
        );
        assert_eq!(partition.leader_epoch, if version >= 7 { 0 } else { -1 });
        assert_eq!(
            [&partition.replica_nodes, &partition.isr_nodes],
            [&[node]; 2]
        );
        assert!(partition.offline_replicas.is_empty());
    }
    indexes.sort();
    assert_eq!(indexes, [0, 1, 2]);

    // Version 0 asks for all topics with an empty list. Later ones do so with null, and mean none by empty.
    let empty = client.call_at(version, &request(&[]));
    assert_eq!(names(&empty).contains(&topic.name), version == 0);
    if version >= 1 {
        let all = client.call_at(version, &MetadataRequest::default().with_topics(None));
        assert!(names(&all).contains(&topic.name));
        assert!(
            all.topics
                .iter()
                .all(|topic| topic.topic_authorized_operations == NOT_ASKED)
        );
        assert_eq!(all.cluster_authorized_operations, NOT_ASKED);
    }
});

#[test]
fn an_unknown_topic_is_created_for_the_next_request_to_find() {
    let (_broker, mut client) = start();
    for version in [0, 3, 4, 13] {
        let topic = client.own(&format!("v{version}"));
        let first = client.call_at(version, &request(&[&topic]));
        assert_eq!(names(&first), [topic.as_str()]);
        assert_eq!(
            outcome(first.topics[0].error_code),
            Err(UnknownTopicOrPartition)
        );
        assert!(first.topics[0].partitions.is_empty());
        let count = crate::support::wait_for("the topic", || client.partition_count(&topic).ok());
        assert_eq!(count, 1);
    }
}

#[test]
fn only_metadata_that_allows_it_creates_a_topic() {
    let (_broker, mut client) = start();
    let absent = Topic::absent(&client);
    assert_eq!(
        client.partition_count(&absent.name),
        Err(UnknownTopicOrPartition)
    );
    assert_eq!(
        client.produce_at(12, &absent, 0, batches::of(&["a"])),
        Err(UnknownTopicOrPartition)
    );
    assert_eq!(client.end_offset(&absent, 0), Err(UnknownTopicOrPartition));
    let later = client.create_topic("later", 1, &[]);
    assert_eq!(client.own_topics(), [later.name]);
}

#[test]
fn an_illegal_name_is_reported_beside_the_good_ones() {
    let (_broker, mut client) = start();
    let good = client.create_topic("good", 1, &[]);
    for bad in ["", ".", "..", "a b", "../a", "é", &"a".repeat(250)] {
        for allow in [true, false] {
            let response =
                client.call(&request(&[bad, &good.name]).with_allow_auto_topic_creation(allow));
            let mut seen: Vec<_> = names(&response).into_iter().zip(&response.topics).collect();
            seen.sort_by_key(|(name, _)| *name == good.name);
            let seen: Vec<_> = seen
                .iter()
                .map(|(name, topic)| (name.as_str(), outcome(topic.error_code)))
                .collect();
            assert_eq!(
                seen,
                [(bad, Err(InvalidTopicException)), (&good.name, Ok(()))]
            );
        }
    }
}

#[test]
fn a_topic_named_twice_is_described_once() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 1, &[]);
    assert_eq!(
        names(&client.call(&request(&[&topic.name, &topic.name]))),
        [topic.name]
    );
}

#[test]
fn topics_are_found_by_id_from_version_12() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 2, &[]);
    for version in 12..=13 {
        let known = client.call_at(version, &by_id(topic.id));
        assert_eq!(names(&known), [topic.name.as_str()]);
        assert_eq!(
            (known.topics[0].topic_id, known.topics[0].partitions.len()),
            (topic.id, 2)
        );

        let absent = Topic::absent(&client);
        let unknown = &client.call_at(version, &by_id(absent.id)).topics[0];
        assert_eq!(outcome(unknown.error_code), Err(UnknownTopicId));
        assert_eq!((unknown.topic_id, &unknown.name), (absent.id, &None));
    }
    for version in 10..=11 {
        let early = client.call_at(version, &by_id(topic.id));
        assert_eq!(outcome(early.topics[0].error_code), Err(InvalidRequest));
    }
}

#[test]
fn the_brokers_settings_govern_creation_and_deletion() {
    let settings = [
        "auto.create.topics.enable=false",
        "delete.topic.enable=false",
        "num.partitions=4",
        "broker.rack=north",
    ];
    let broker = Broker::dedicated(&settings);
    let mut client = broker.connect();
    let response = client.call(&request(&[&client.own("asked-for")]));
    assert_eq!(
        outcome(response.topics[0].error_code),
        Err(UnknownTopicOrPartition)
    );
    assert_eq!(response.brokers[0].rack, Some(text("north")));

    let topic = client.create_topic("created", -1, &[]);
    assert_eq!(client.partition_count(&topic.name), Ok(4));
    assert_eq!(
        client.delete_topic_named(&topic.name),
        Err(TopicDeletionDisabled)
    );
    let old = client.call_at(2, &crate::delete_topics::by_names(&[&topic.name]));
    assert_eq!(outcome(old.responses[0].error_code), Err(InvalidRequest));
    assert_eq!(client.own_topics(), [topic.name]);
}
