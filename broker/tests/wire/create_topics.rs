//! CreateTopics.

use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;

use crate::describe_configs::{DEFAULT, DYNAMIC_TOPIC};
use crate::prelude::*;

#[derive(Clone, Debug)]
pub struct Topic {
    pub name: String,
    pub id: Uuid,
}

impl Topic {
    /// A name and an id that the broker does not have.
    pub fn absent(client: &Client) -> Self {
        Self {
            name: client.own("absent"),
            id: Uuid::from_u128(0xab5e_0000_0000_0000_0000_0000_0000_0001),
        }
    }
}

pub fn topic(topic: &str, partitions: i32, configs: &[(&str, &str)]) -> CreatableTopic {
    let configs = configs.iter().map(|(key, value)| {
        CreatableTopicConfig::default()
            .with_name(text(key))
            .with_value(Some(text(value)))
    });
    CreatableTopic::default()
        .with_name(name(topic))
        .with_num_partitions(partitions)
        .with_replication_factor(-1)
        .with_configs(configs.collect())
}

pub fn request(topics: Vec<CreatableTopic>) -> CreateTopicsRequest {
    CreateTopicsRequest::default().with_topics(topics)
}

pub fn assigned(name: &str, replicas: &[(i32, &[BrokerId])]) -> CreatableTopic {
    let assignments = replicas.iter().map(|&(partition, brokers)| {
        CreatableReplicaAssignment::default()
            .with_partition_index(partition)
            .with_broker_ids(brokers.to_vec())
    });
    topic(name, -1, &[]).with_assignments(assignments.collect())
}

impl Client {
    /// Creates a topic that is ready for records.
    #[track_caller]
    pub fn create_topic(
        &mut self,
        label: &str,
        partitions: i32,
        configs: &[(&str, &str)],
    ) -> Topic {
        let name = self.own(label);
        let result = self.try_create(topic(&name, partitions, configs)).unwrap();
        let topic = Topic {
            name,
            id: result.topic_id,
        };
        for partition in 0..result.num_partitions {
            self.assert_applied(|client| client.end_offset(&topic, partition), Ok(0));
        }
        topic
    }

    fn try_create(&mut self, topic: CreatableTopic) -> Outcome<CreatableTopicResult> {
        let result = self.call(&request(vec![topic])).topics.remove(0);
        assert_eq!(
            result.error_message.is_some(),
            result.error_code != 0,
            "{result:?}"
        );
        outcome(result.error_code).map(|()| result)
    }
}

every_version!(CreateTopics, 2..=7, |client, version| {
    let name = client.own("topic");
    let request = request(vec![
        topic(&name, 2, &[("retention.ms", "3600000")]).with_replication_factor(1),
    ]);
    let response = client.call_at(version, &request);
    let [result] = &response.topics[..] else {
        panic!("{response:?}")
    };
    assert_eq!(
        (result.name.as_str(), outcome(result.error_code)),
        (name.as_str(), Ok(()))
    );
    client.assert_applied(|client| client.partition_count(&name), Ok(2));
    assert_eq!(
        client.topic_config(&name, "retention.ms"),
        ("3600000".into(), DYNAMIC_TOPIC)
    );

    if version >= 5 {
        assert_eq!((result.num_partitions, result.replication_factor), (2, 1));
        let configs = result.configs.as_ref().unwrap();
        let config = |key: &str| {
            let config = configs.iter().find(|config| config.name == *key).unwrap();
            (
                config.value.as_deref(),
                config.config_source,
                config.read_only,
                config.is_sensitive,
            )
        };
        assert_eq!(
            config("retention.ms"),
            (Some("3600000"), DYNAMIC_TOPIC, false, false)
        );
        assert_eq!(
            config("cleanup.policy"),
            (Some("delete"), DEFAULT, false, false)
        );
    }
    if version >= 7 {
        assert!(!result.topic_id.is_nil());
        assert_eq!(result.topic_id, client.metadata(&name).unwrap().topic_id);
    }

    let again = &client.call_at(version, &request).topics[0];
    assert_eq!(outcome(again.error_code), Err(TopicAlreadyExists));
    assert!(again.error_message.as_ref().unwrap().contains(&name));
});

#[test]
fn minus_one_means_the_default() {
    let (_broker, mut client) = start();
    let result = client
        .try_create(topic(&client.own("topic"), -1, &[]))
        .unwrap();
    assert_eq!((result.num_partitions, result.replication_factor), (1, 1));
}

#[test]
fn validating_creates_nothing() {
    let (_broker, mut client) = start();
    let topics = vec![
        topic(&client.own("good"), 3, &[]),
        topic(&client.own("bad"), 0, &[]),
    ];
    let mut results = client
        .call(&request(topics).with_validate_only(true))
        .topics;
    results.sort_by_key(|result| result.error_code);
    assert_eq!(
        (outcome(results[0].error_code), results[0].num_partitions),
        (Ok(()), 3)
    );
    assert_eq!(outcome(results[1].error_code), Err(InvalidPartitions));
    let later = client.create_topic("later", 1, &[]);
    assert_eq!(client.own_topics(), [later.name]);
}

#[test]
fn bad_topics_are_refused() {
    let (_broker, mut client) = start();
    let (node, name) = (client.node_id(), client.own("bad"));
    let stranger = BrokerId(node.0 + 1);
    let plain = topic(&name, 1, &[]);
    let null_value = CreatableTopicConfig::default()
        .with_name(text("retention.ms"))
        .with_value(None);
    let cases = [
        (topic("", 1, &[]), InvalidTopicException),
        (topic(".", 1, &[]), InvalidTopicException),
        (topic("..", 1, &[]), InvalidTopicException),
        (topic("../escape", 1, &[]), InvalidTopicException),
        (topic("a\0b", 1, &[]), InvalidTopicException),
        (topic(&"a".repeat(250), 1, &[]), InvalidTopicException),
        (topic("__cluster_metadata", 1, &[]), InvalidRequest),
        (topic(&name, 0, &[]), InvalidPartitions),
        (topic(&name, -2, &[]), InvalidPartitions),
        (topic(&name, i32::MAX, &[]), PolicyViolation),
        (
            plain.clone().with_replication_factor(0),
            InvalidReplicationFactor,
        ),
        (
            plain.clone().with_replication_factor(-2),
            InvalidReplicationFactor,
        ),
        (
            plain.clone().with_replication_factor(2),
            InvalidReplicationFactor,
        ),
        (topic(&name, 1, &[("no.such.key", "1")]), InvalidConfig),
        (topic(&name, 1, &[("retention.ms", "soon")]), InvalidConfig),
        (
            topic(&name, 1, &[("segment.bytes", "1048575")]),
            InvalidConfig,
        ),
        (
            topic(&name, 1, &[("cleanup.policy", "shred")]),
            InvalidConfig,
        ),
        (
            topic(&name, 1, &[("remote.storage.enable", "true")]),
            InvalidConfig,
        ),
        (plain.with_configs(vec![null_value]), InvalidConfig),
        (
            assigned(&name, &[(0, &[node])]).with_num_partitions(1),
            InvalidRequest,
        ),
        (
            assigned(&name, &[(0, &[node])]).with_replication_factor(1),
            InvalidRequest,
        ),
        (assigned(&name, &[(0, &[])]), InvalidReplicaAssignment),
        (
            assigned(&name, &[(0, &[stranger])]),
            InvalidReplicaAssignment,
        ),
        (
            assigned(&name, &[(0, &[node, node])]),
            InvalidReplicaAssignment,
        ),
        (assigned(&name, &[(1, &[node])]), InvalidReplicaAssignment),
        (
            assigned(&name, &[(0, &[node]), (0, &[node])]),
            InvalidReplicaAssignment,
        ),
    ];
    for (topic, expected) in cases {
        assert_eq!(
            client.try_create(topic.clone()).err(),
            Some(expected),
            "{topic:?}"
        );
    }
    assert_eq!(client.partition_count(&name), Err(UnknownTopicOrPartition));
}

#[test]
fn each_topic_of_a_request_has_its_own_result() {
    let (_broker, mut client) = start();
    let [bad, good, twice] = ["bad", "good", "twice"].map(|label| client.own(label));
    let topics = vec![
        topic(&twice, 1, &[]),
        topic(&bad, 0, &[]),
        topic(&good, 1, &[]),
        topic(&twice, 2, &[]),
    ];
    let results = client.call(&request(topics)).topics;
    let mut results: Vec<_> = results
        .iter()
        .map(|r| (r.name.to_string(), outcome(r.error_code)))
        .collect();
    results.sort_by(|a, b| a.0.cmp(&b.0));
    assert_eq!(
        results,
        [
            (bad, Err(InvalidPartitions)),
            (good.clone(), Ok(())),
            (twice, Err(InvalidRequest))
        ]
    );
    client.assert_applied(Client::own_topics, vec![good]);
}

#[test]
fn replicas_can_be_assigned() {
    let (_broker, mut client) = start();
    let (node, name) = (client.node_id(), client.own("topic"));
    let result = client
        .try_create(assigned(&name, &[(1, &[node]), (0, &[node])]))
        .unwrap();
    assert_eq!((result.num_partitions, result.replication_factor), (2, 1));
    client.assert_applied(|client| client.partition_count(&name), Ok(2));
}

#[test]
fn names_that_differ_only_in_dots_and_underscores_collide() {
    let (_broker, mut client) = start();
    client.create_topic("a.b", 1, &[]);
    assert_eq!(
        client.try_create(topic(&client.own("a_b"), 1, &[])).err(),
        Some(InvalidTopicException)
    );
}

#[test]
fn the_longest_name_takes_records_and_can_be_deleted() {
    let (_broker, mut client) = start();
    let topic = client.create_topic(&"a".repeat(249 - client.own("").len()), 11, &[]);
    assert_eq!(client.produce(&topic, 10, batches::of(&["a"])), Ok(0));
    assert_eq!(client.values(&topic, 10, 0), ["a"]);
    client.delete_topic(&topic);
    client.create_topic("next", 3, &[]);
}
