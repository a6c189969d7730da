//! IncrementalAlterConfigs.

use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};

use crate::describe_configs::{
    BROKER, DEFAULT, DYNAMIC_BROKER, DYNAMIC_CLUSTER, DYNAMIC_TOPIC, STATIC_BROKER, TOPIC,
};
use crate::prelude::*;

pub const SET: i8 = 0;
pub const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

type Change<'a> = (i8, &'a str, Option<&'a str>);

pub fn request(
    resource_type: i8,
    resource: &str,
    changes: &[Change],
) -> IncrementalAlterConfigsRequest {
    let configs = changes.iter().map(|&(operation, key, value)| {
        AlterableConfig::default()
            .with_config_operation(operation)
            .with_name(text(key))
            .with_value(value.map(text))
    });
    let resource = AlterConfigsResource::default()
        .with_resource_type(resource_type)
        .with_resource_name(text(resource))
        .with_configs(configs.collect());
    IncrementalAlterConfigsRequest::default().with_resources(vec![resource])
}

impl Client {
    pub fn alter(&mut self, resource_type: i8, resource: &str, change: Change) -> Outcome {
        outcome(
            self.call(&request(resource_type, resource, &[change]))
                .responses[0]
                .error_code,
        )
    }
}

every_version!(IncrementalAlterConfigs, 0..=1, |client, version| {
    let topic = client
        .create_topic("topic", 1, &[("retention.ms", "3600000")])
        .name;
    for (operation, operand, value, source) in [
        (APPEND, Some("compact"), "delete,compact", DYNAMIC_TOPIC),
        (APPEND, Some("delete"), "delete,compact", DYNAMIC_TOPIC),
        (SUBTRACT, Some("delete"), "compact", DYNAMIC_TOPIC),
        (SET, Some("delete"), "delete", DYNAMIC_TOPIC),
        (DELETE, None, "delete", DEFAULT),
        (DELETE, None, "delete", DEFAULT),
    ] {
        let response = client.call_at(
            version,
            &request(TOPIC, &topic, &[(operation, "cleanup.policy", operand)]),
        );
        let [result] = &response.responses[..] else {
            panic!("{response:?}")
        };
        assert_eq!(
            (outcome(result.error_code), result.resource_type),
            (Ok(()), TOPIC)
        );
        assert_eq!(result.resource_name.as_str(), topic);
        client.assert_applied(
            |client| client.topic_config(&topic, "cleanup.policy"),
            (value.into(), source),
        );
    }
    assert_eq!(
        client.topic_config(&topic, "retention.ms"),
        ("3600000".into(), DYNAMIC_TOPIC)
    );
});

#[test]
fn refused_and_validated_requests_change_nothing() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 1, &[]).name;
    let node = client.node_id().0;
    let good = (SET, "segment.ms", Some("7200000"));
    let beside_good = |change| request(TOPIC, &topic, &[good, change]);
    let broker = |node: i32, key, value| {
        request(BROKER, &node.to_string(), &[(SET, key, Some(value))]).with_validate_only(true)
    };
    for (request, expected) in [
        (
            request(TOPIC, &topic, &[good]).with_validate_only(true),
            Ok(()),
        ),
        (
            beside_good((SET, "no.such.key", Some("1"))),
            Err(InvalidConfig),
        ),
        (
            beside_good((SET, "retention.ms", Some("soon"))),
            Err(InvalidConfig),
        ),
        (
            beside_good((SET, "min.insync.replicas", Some("0"))),
            Err(InvalidConfig),
        ),
        (
            beside_good((SET, "retention.ms", None)),
            Err(InvalidRequest),
        ),
        (
            beside_good((APPEND, "retention.ms", Some("1"))),
            Err(InvalidConfig),
        ),
        (
            beside_good((APPEND, "cleanup.policy", Some("shred"))),
            Err(InvalidConfig),
        ),
        (beside_good(good), Err(InvalidRequest)),
        (
            request(TOPIC, &client.own("absent"), &[good]),
            Err(UnknownTopicOrPartition),
        ),
        (request(99, "name", &[good]), Err(InvalidRequest)),
        (broker(node, "message.max.bytes", "5000"), Ok(())),
        (
            broker(node, "message.max.bytes", "big"),
            Err(InvalidRequest),
        ),
        (broker(node, "log.dirs", "elsewhere"), Err(InvalidRequest)),
        (
            broker(node + 1, "message.max.bytes", "5000"),
            Err(InvalidRequest),
        ),
    ] {
        assert_eq!(
            outcome(client.call(&request).responses[0].error_code),
            expected,
            "{request:?}"
        );
    }
    client.create_topic("later", 1, &[]);
    assert_eq!(client.topic_config(&topic, "segment.ms").1, DEFAULT);
    assert_eq!(client.topic_config(&topic, "max.message.bytes").1, DEFAULT);
}

#[test]
fn the_nearest_override_governs_every_partition() {
    const KEY: &str = "message.max.bytes";
    let broker = Broker::dedicated(&["message.max.bytes=10000"]);
    let mut client = broker.connect();
    let topic = client.create_topic("topic", 4, &[]);
    let node = client.node_id().to_string();
    for (resource_type, resource, change, limit, source) in [
        (
            BROKER,
            "",
            (SET, KEY, Some("20000")),
            20_000,
            DYNAMIC_CLUSTER,
        ),
        (
            BROKER,
            &node,
            (SET, KEY, Some("30000")),
            30_000,
            DYNAMIC_BROKER,
        ),
        (
            TOPIC,
            &topic.name,
            (SET, "max.message.bytes", Some("5000")),
            5_000,
            DYNAMIC_TOPIC,
        ),
        (
            TOPIC,
            &topic.name,
            (DELETE, "max.message.bytes", None),
            30_000,
            DYNAMIC_BROKER,
        ),
        (BROKER, &node, (DELETE, KEY, None), 20_000, DYNAMIC_CLUSTER),
        (BROKER, "", (DELETE, KEY, None), 10_000, STATIC_BROKER),
    ] {
        assert_eq!(client.alter(resource_type, resource, change), Ok(()));
        client.assert_applied(
            |client| client.topic_config(&topic.name, "max.message.bytes"),
            (limit.to_string(), source),
        );
        for partition in 0..4 {
            let accepts = |client: &mut Client| {
                [limit - 100, limit].map(|bytes| {
                    client
                        .produce(&topic, partition, batches::sized(bytes))
                        .err()
                })
            };
            client.assert_applied(accepts, [None, Some(MessageTooLarge)]);
        }
        let cluster_wide = (source != STATIC_BROKER).then(|| ("20000".into(), DYNAMIC_CLUSTER));
        assert_eq!(client.config(BROKER, "", KEY), cluster_wide);
    }
}
