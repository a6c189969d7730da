//! DescribeConfigs.

use std::collections::BTreeMap;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResourceResult as Config;

use crate::prelude::*;

// Types of resource.
pub const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;

// Sources of a value.
pub const DYNAMIC_TOPIC: i8 = 1;
pub const DYNAMIC_BROKER: i8 = 2;
pub const DYNAMIC_CLUSTER: i8 = 3;
pub const STATIC_BROKER: i8 = 4;
pub const DEFAULT: i8 = 5;

// Types of value.
const BOOLEAN: i8 = 1;
const STRING: i8 = 2;
const INT: i8 = 3;
const LONG: i8 = 5;
const DOUBLE: i8 = 6;
const LIST: i8 = 7;
const PASSWORD: i8 = 9;

pub fn request(resource_type: i8, resource: &str, keys: Option<&[&str]>) -> DescribeConfigsRequest {
    let resource = DescribeConfigsResource::default()
        .with_resource_type(resource_type)
        .with_resource_name(text(resource))
        .with_configuration_keys(keys.map(|keys| keys.iter().map(|key| text(key)).collect()));
    DescribeConfigsRequest::default().with_resources(vec![resource])
}

fn configs(mut response: DescribeConfigsResponse) -> Outcome<BTreeMap<String, Config>> {
    let result = response.results.remove(0);
    outcome(result.error_code)?;
    Ok(result
        .configs
        .into_iter()
        .map(|config| (config.name.to_string(), config))
        .collect())
}

fn synonyms(config: &Config) -> Vec<(&str, Option<&str>, i8)> {
    config
        .synonyms
        .iter()
        .map(|synonym| {
            (
                synonym.name.as_str(),
                synonym.value.as_deref(),
                synonym.source,
            )
        })
        .collect()
}

impl Client {
    /// A value and its source.
    pub fn config(&mut self, resource_type: i8, resource: &str, key: &str) -> Option<(String, i8)> {
        let config = configs(self.call(&request(resource_type, resource, Some(&[key]))))
            .unwrap()
            .remove(key)?;
        Some((config.value?.to_string(), config.config_source))
    }

    pub fn topic_config(&mut self, topic: &str, key: &str) -> (String, i8) {
        self.config(TOPIC, topic, key).unwrap()
    }
}

every_version!(DescribeConfigs, 1..=4, |client, version| {
    let topic = client.create_topic("topic", 1, &[("max.message.bytes", "5000")]);
    let request = request(
        TOPIC,
        &topic.name,
        Some(&["max.message.bytes", "cleanup.policy", "no.such.key"]),
    );
    let response = client.call_at(version, &request);
    let result = &response.results[0];
    assert_eq!(
        (result.resource_type, result.resource_name.as_str()),
        (TOPIC, topic.name.as_str())
    );
    let plain = configs(response).unwrap();
    assert_eq!(
        plain.keys().collect::<Vec<_>>(),
        ["cleanup.policy", "max.message.bytes"]
    );
    for (key, value, source, value_type) in [
        ("cleanup.policy", "delete", DEFAULT, LIST),
        ("max.message.bytes", "5000", DYNAMIC_TOPIC, INT),
    ] {
        let config = &plain[key];
        assert_eq!(
            (config.value.as_deref(), config.config_source),
            (Some(value), source)
        );
        assert_eq!(
            (config.read_only, config.is_sensitive, synonyms(config)),
            (false, false, vec![])
        );
        if version >= 3 {
            assert_eq!(
                (config.config_type, &config.documentation),
                (value_type, &None)
            );
        }
    }

    let request = request
        .with_include_synonyms(true)
        .with_include_documentation(version >= 3);
    let full = &configs(client.call_at(version, &request)).unwrap()["max.message.bytes"];
    let expected = [
        ("max.message.bytes", Some("5000"), DYNAMIC_TOPIC),
        ("message.max.bytes", Some("1048588"), DEFAULT),
    ];
    assert_eq!(synonyms(full), expected);
    assert_eq!(
        full.documentation
            .as_ref()
            .is_some_and(|text| !text.is_empty()),
        version >= 3
    );
});

#[test]
fn a_topic_has_kafkas_settings_and_defaults() {
    const NEVER: &str = "9223372036854775807";
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 1, &[]);
    let flush_messages = match client.kind {
        Kind::Klamm => "1",
        Kind::Kafka => NEVER,
    };
    let expected = [
        ("cleanup.policy", "delete", LIST),
        ("compression.gzip.level", "-1", INT),
        ("compression.lz4.level", "9", INT),
        ("compression.type", "producer", STRING),
        ("compression.zstd.level", "3", INT),
        ("delete.retention.ms", "86400000", LONG),
        ("errors.deadletterqueue.group.enable", "false", BOOLEAN),
        ("file.delete.delay.ms", "60000", LONG),
        ("flush.messages", flush_messages, LONG),
        ("flush.ms", NEVER, LONG),
        ("follower.replication.throttled.replicas", "", LIST),
        ("index.interval.bytes", "4096", INT),
        ("leader.replication.throttled.replicas", "", LIST),
        ("local.retention.bytes", "-2", LONG),
        ("local.retention.ms", "-2", LONG),
        ("max.compaction.lag.ms", NEVER, LONG),
        ("max.decompressed.message.bytes", "2147483639", INT),
        ("max.message.bytes", "1048588", INT),
        ("message.timestamp.after.max.ms", "3600000", LONG),
        ("message.timestamp.before.max.ms", NEVER, LONG),
        ("message.timestamp.type", "CreateTime", STRING),
        ("min.cleanable.dirty.ratio", "0.5", DOUBLE),
        ("min.compaction.lag.ms", "0", LONG),
        ("min.insync.replicas", "1", INT),
        ("preallocate", "false", BOOLEAN),
        ("remote.copy.lag.bytes", "-1", LONG),
        ("remote.copy.lag.ms", "0", LONG),
        ("remote.log.copy.disable", "false", BOOLEAN),
        ("remote.log.delete.on.disable", "false", BOOLEAN),
        ("remote.storage.enable", "false", BOOLEAN),
        ("retention.bytes", "-1", LONG),
        ("retention.ms", "604800000", LONG),
        ("segment.bytes", "1073741824", INT),
        ("segment.index.bytes", "10485760", INT),
        ("segment.jitter.ms", "0", LONG),
        ("segment.ms", "604800000", LONG),
        ("unclean.leader.election.enable", "false", BOOLEAN),
    ];
    for keys in [None, Some(&[][..])] {
        let configs = configs(client.call(&request(TOPIC, &topic.name, keys))).unwrap();
        let seen: Vec<_> = configs
            .iter()
            .map(|(key, c)| (key.as_str(), c.value.as_deref().unwrap(), c.config_type))
            .collect();
        assert_eq!(seen, expected);
    }
}

#[test]
fn a_broker_reports_the_settings_that_frameworks_read() {
    let (_broker, mut client) = start();
    let node = client.node_id().to_string();
    let configs = configs(client.call(&request(BROKER, &node, None))).unwrap();
    for (key, value) in [
        ("node.id", node.as_str()),
        ("num.partitions", "1"),
        ("default.replication.factor", "1"),
        ("min.insync.replicas", "1"),
        ("auto.create.topics.enable", "true"),
        ("delete.topic.enable", "true"),
        ("message.max.bytes", "1048588"),
        ("log.retention.hours", "168"),
        ("log.cleanup.policy", "delete"),
    ] {
        assert_eq!(configs[key].value.as_deref(), Some(value), "{key}");
    }
    assert_eq!(
        (
            configs["log.dirs"].config_source,
            configs["log.dirs"].read_only
        ),
        (STATIC_BROKER, true)
    );
    assert!(!configs["message.max.bytes"].read_only);
    assert_eq!(configs["log.retention.ms"].value, None);
    let password = &configs["ssl.keystore.password"];
    assert_eq!(
        (password.is_sensitive, password.config_type, &password.value),
        (true, PASSWORD, &None)
    );
}

#[test]
fn bad_resources_are_errors() {
    let (_broker, mut client) = start();
    let another_node = (client.node_id().0 + 1).to_string();
    for (resource_type, resource, expected) in [
        (
            TOPIC,
            client.own("absent").as_str(),
            UnknownTopicOrPartition,
        ),
        (TOPIC, "a b", InvalidTopicException),
        (BROKER, &another_node, InvalidRequest),
        (BROKER, "one", InvalidRequest),
        (0, "name", InvalidRequest),
        (99, "name", InvalidRequest),
    ] {
        let response = client.call(&request(resource_type, resource, None));
        assert_eq!(
            configs(response).err(),
            Some(expected),
            "{resource_type} {resource}"
        );
    }
}
