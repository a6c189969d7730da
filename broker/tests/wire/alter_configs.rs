//! AlterConfigs, which replaces all of a resource's overrides.

use kafka_protocol::messages::alter_configs_request::{AlterConfigsResource, AlterableConfig};

use crate::describe_configs::{BROKER, DEFAULT, DYNAMIC_TOPIC, TOPIC};
use crate::prelude::*;

pub fn request(
    resource_type: i8,
    resource: &str,
    configs: &[(&str, Option<&str>)],
) -> AlterConfigsRequest {
    let configs = configs.iter().map(|(key, value)| {
        AlterableConfig::default()
            .with_name(text(key))
            .with_value(value.map(text))
    });
    let resource = AlterConfigsResource::default()
        .with_resource_type(resource_type)
        .with_resource_name(text(resource))
        .with_configs(configs.collect());
    AlterConfigsRequest::default().with_resources(vec![resource])
}

every_version!(AlterConfigs, 0..=2, |client, version| {
    let topic = client
        .create_topic("topic", 1, &[("retention.ms", "3600000")])
        .name;
    let response = client.call_at(
        version,
        &request(TOPIC, &topic, &[("segment.ms", Some("7200000"))]),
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
        |client| client.topic_config(&topic, "segment.ms"),
        ("7200000".into(), DYNAMIC_TOPIC),
    );
    assert_eq!(
        client.topic_config(&topic, "retention.ms"),
        ("604800000".into(), DEFAULT)
    );

    let emptied = client.call_at(version, &request(TOPIC, &topic, &[]));
    assert_eq!(outcome(emptied.responses[0].error_code), Ok(()));
    client.assert_applied(
        |client| client.topic_config(&topic, "segment.ms").1,
        DEFAULT,
    );
});

#[test]
fn refused_and_validated_requests_change_nothing() {
    let (_broker, mut client) = start();
    let topic = client
        .create_topic("topic", 1, &[("retention.ms", "3600000")])
        .name;
    let good = ("segment.ms", Some("7200000"));

    for (request, expected) in [
        (
            request(TOPIC, &topic, &[good]).with_validate_only(true),
            Ok(()),
        ),
        (
            request(TOPIC, &topic, &[good, ("no.such.key", Some("1"))]),
            Err(InvalidConfig),
        ),
        (
            request(TOPIC, &topic, &[good, ("retention.ms", Some("soon"))]),
            Err(InvalidConfig),
        ),
        (
            request(TOPIC, &topic, &[good, ("retention.ms", None)]),
            Err(InvalidRequest),
        ),
        (request(TOPIC, &topic, &[good, good]), Err(InvalidRequest)),
        (
            request(TOPIC, &client.own("absent"), &[good]),
            Err(UnknownTopicOrPartition),
        ),
        (request(BROKER, "one", &[]), Err(InvalidRequest)),
        (request(99, "name", &[]), Err(InvalidRequest)),
    ] {
        assert_eq!(
            outcome(client.call(&request).responses[0].error_code),
            expected,
            "{request:?}"
        );
    }
    client.create_topic("later", 1, &[]);
    assert_eq!(client.topic_config(&topic, "retention.ms").1, DYNAMIC_TOPIC);
    assert_eq!(client.topic_config(&topic, "segment.ms").1, DEFAULT);
}

#[test]
fn a_resource_named_twice_is_not_changed() {
    let (broker, mut client) = start();
    let topic = client.create_topic("topic", 1, &[]).name;
    let mut twice = request(TOPIC, &topic, &[("segment.ms", Some("7200000"))]);
    twice.resources.push(twice.resources[0].clone());
    let pending = client.send(&twice);
    match client.kind {
        Kind::Klamm => {
            let results = client.receive(pending).responses;
            assert_eq!(
                results
                    .iter()
                    .map(|r| outcome(r.error_code))
                    .collect::<Vec<_>>(),
                [Err(InvalidRequest); 2]
            );
        }
        // Kafka fails while it builds the response, and never answers.
        Kind::Kafka => client.assert_silent(),
    }
    assert_eq!(
        broker.connect().topic_config(&topic, "segment.ms").1,
        DEFAULT
    );
}
