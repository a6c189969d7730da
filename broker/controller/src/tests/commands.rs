//! What each command does and refuses.

use kafka_protocol::ResponseError::{self, *};

use super::*;

#[track_caller]
fn assert_refused(node: &mut Node, command: Command, expected: ResponseError) {
    let (image, length) = (node.image().clone(), node.file.len());
    assert_eq!(
        error(node.run(command.clone())),
        Some(expected),
        "{command:?}"
    );
    assert_eq!((node.image(), node.file.len()), (&image, length));
}

fn configured(name: &str, value: Option<&str>) -> NewTopic {
    NewTopic {
        overrides: vec![(name.to_owned(), value.map(str::to_owned))],
        ..NewTopic::with_defaults("t")
    }
}

#[test]
fn a_new_topic_takes_the_defaults_and_is_found_by_name_and_id() {
    let mut node = Node::new();
    let reply = node.run(create([configured("retention.ms", Some("5"))]));
    let topic = node.image().topic("t").unwrap();
    let created = CreatedTopic {
        id: topic.id,
        partitions: 2,
        replication_factor: 1,
        overrides: Overrides::from([("retention.ms".to_owned(), "5".to_owned())]),
    };
    assert_eq!(*topic.overrides, created.overrides);
    assert_eq!(reply, Ok(Reply::CreatedTopics(vec![Ok(created)])));
    assert_eq!(node.image().topic_by_id(topic.id), Some(topic));
    let partition = Partition {
        leader: 1,
        leader_epoch: 0,
        partition_epoch: 0,
        replicas: vec![1],
        isr: vec![1],
        min_isr: 1,
        elr: Vec::new(),
        last_known_leader: None,
        damaged: Vec::new(),
        log_ends: Vec::new(),
    };
    let found = [-1, 1, 2].map(|index| topic.partition(index));
    assert_eq!(found, [None, Some(&partition), None]);
}

#[test]
fn bad_topics_get_kafkas_codes_and_change_nothing() {
    let mut node = Node::new();
    node.run(create([topic("a.b", 1)])).unwrap();
    let counted = NewTopic {
        partitions: 1,
        ..assigned(&[(0, &[1])])
    };
    for (topic, expected) in [
        (topic("a.b", 0), TopicAlreadyExists),
        (topic("a_b", 1), InvalidTopicException),
        (topic("", 1), InvalidTopicException),
        (topic("..", 1), InvalidTopicException),
        (topic("a/b", 1), InvalidTopicException),
        (topic(&"x".repeat(250), 1), InvalidTopicException),
        (topic("__cluster_metadata", 1), InvalidRequest),
        (topic("t", 0), InvalidPartitions),
        (topic("t", i32::MIN), InvalidPartitions),
        (topic("t", 10_001), PolicyViolation),
        (topic("t", i32::MAX), PolicyViolation),
        (replicated(0), InvalidReplicationFactor),
        (replicated(-2), InvalidReplicationFactor),
        (replicated(2), InvalidReplicationFactor),
        (counted, InvalidRequest),
        (assigned(&[(0, &[])]), InvalidReplicaAssignment),
        (assigned(&[(0, &[2])]), InvalidReplicaAssignment),
        (assigned(&[(0, &[1, 1])]), InvalidReplicaAssignment),
        (assigned(&[(1, &[1])]), InvalidReplicaAssignment),
        (assigned(&[(0, &[1]), (0, &[1])]), InvalidReplicaAssignment),
        (configured("no.such", Some("1")), InvalidConfig),
        (configured("retention.ms", Some("x")), InvalidConfig),
        (configured("retention.ms", None), InvalidConfig),
    ] {
        assert_refused(&mut node, create([topic]), expected);
    }
}

#[test]
fn each_topic_of_a_command_sees_those_before_it() {
    let mut node = Node::new();
    let longest = "x".repeat(249);
    let topics = ["a.b", "a_b", "a.b", &longest].map(|name| topic(name, 1));
    node.run(create(topics)).unwrap();
    assert_eq!(node.topic_names(), ["a.b", &longest]);
}

#[test]
fn validating_answers_as_doing_would_and_writes_nothing() {
    let mut node = Node::new();
    let length = node.file.len();
    let command = Command::CreateTopics {
        topics: vec![topic("t", 1)],
        validate_only: true,
    };
    assert_eq!(error(node.run(command)), None);
    assert_eq!((node.topic_names(), node.file.len()), (vec![], length));
}

#[test]
fn a_topic_only_grows() {
    let mut node = Node::new();
    node.run(create([topic("t", 2)])).unwrap();
    for (command, expected) in [
        (grow("other", 3, None), UnknownTopicOrPartition),
        (grow("t", 2, None), InvalidPartitions),
        (grow("t", -1, None), InvalidPartitions),
        (grow("t", 10_003, None), PolicyViolation),
        (grow("t", 3, Some(vec![])), InvalidReplicaAssignment),
        (grow("t", 3, Some(vec![vec![9]])), InvalidReplicaAssignment),
    ] {
        assert_refused(&mut node, command, expected);
    }
}

#[test]
fn the_cluster_has_a_limit_on_partitions() {
    let mut node = Node::new();
    for index in 0..MAX_PARTITIONS_PER_BROKER / MAX_PARTITIONS_PER_COMMAND {
        let full = topic(&format!("t{index}"), MAX_PARTITIONS_PER_COMMAND as i32);
        node.propose(create([full]), 0).unwrap();
    }
    for command in [create([topic("more", 1)]), grow("t0", 10_001, None)] {
        let proposal = node.controller.decide(command, &mut || 0).unwrap();
        assert_eq!(proposal.bytes(), 0);
    }
    node.propose(delete("t1"), 0).unwrap();
    let proposal = node.controller.decide(grow("t0", 10_001, None), &mut || 0);
    assert_ne!(proposal.unwrap().bytes(), 0);
}

#[test]
fn the_cluster_has_a_limit_on_overrides() {
    let mut node = Node::new();
    node.run(create([topic("other", 1)])).unwrap();
    let mut nearly_full = node.image().clone();
    Arc::make_mut(&mut nearly_full.0).override_bytes = MAX_OVERRIDE_BYTES - "retention.ms1".len();
    let settings = BrokerSettings::from_pairs([("node.id", "1")]).unwrap();
    let decide = |command| {
        let random = &mut || 99;
        let mut decision = decide::Decision::new(nearly_full.clone(), &settings, random);
        error(decision.run(command).map(|(_, reply)| reply))
    };
    for (value, expected) in [("1", None), ("10", Some(PolicyViolation))] {
        let created = create([configured("retention.ms", Some(value))]);
        let other = ConfigResource::Topic("other".to_owned());
        assert_eq!(decide(created), expected);
        assert_eq!(decide(set(other, "retention.ms", value)), expected);
    }
}

#[test]
fn a_deleted_topic_leaves_nothing_behind() {
    let mut node = Node::new();
    node.run(create([topic("a.b", 1)])).unwrap();
    let by_id = Command::DeleteTopics(vec![TopicKey::Id(node.image().topic("a.b").unwrap().id)]);
    assert_eq!(error(node.run(by_id.clone())), None);
    assert_refused(&mut node, by_id, UnknownTopicId);
    assert_refused(&mut node, delete("a.b"), UnknownTopicOrPartition);
    assert_eq!(error(node.run(create([topic("a_b", 3)]))), None);
    assert_eq!(node.image().partition_count(), 3);
}

#[test]
fn overrides_are_edited_and_layered() {
    let mut node = Node::new();
    node.run(create([topic("t", 1)])).unwrap();
    let settings = BrokerSettings::from_pairs([("node.id", "1")]).unwrap();
    let of_topic = || ConfigResource::Topic("t".to_owned());
    for (command, retention_ms) in [
        (set(ConfigResource::Cluster, "log.retention.ms", "1"), 1),
        (set(ConfigResource::Broker(1), "log.retention.ms", "2"), 2),
        (set(of_topic(), "retention.ms", "3"), 3),
        (alter(of_topic(), "retention.ms", Edit::Delete), 2),
    ] {
        assert_eq!(error(node.run(command)), None);
        let overrides = &node.image().topic("t").unwrap().overrides;
        let resolved = node.image().layers(&settings).topic(overrides);
        assert_eq!(resolved.retention_ms, Some(retention_ms));
    }
    let unknown_topic = set(ConfigResource::Topic("u".to_owned()), "retention.ms", "1");
    let unknown_broker = set(ConfigResource::Broker(2), "log.retention.ms", "1");
    assert_refused(&mut node, unknown_topic, UnknownTopicOrPartition);
    assert_refused(&mut node, unknown_broker, BrokerIdNotRegistered);
    assert_refused(
        &mut node,
        set(of_topic(), "retention.ms", "x"),
        InvalidConfig,
    );
}

#[test]
fn a_refusal_quotes_only_so_much() {
    let message = Refusal::new(InvalidRequest, format!("a{}", "é".repeat(40_000))).message;
    assert_eq!(message.len(), 1023);
}
