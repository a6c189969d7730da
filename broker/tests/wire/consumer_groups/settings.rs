//! The settings of a group.

use super::{Consumer, GROUP};
use crate::describe_configs::{self, DEFAULT};
use crate::incremental_alter_configs::{DELETE, SET};
use crate::prelude::*;
use crate::support::wait_for;

const DYNAMIC_GROUP: i8 = 8;
const INTERVAL: &str = "consumer.heartbeat.interval.ms";

fn is_listed(client: &mut Client, group: &GroupId) -> bool {
    let request = ListConfigResourcesRequest::default().with_resource_types(vec![GROUP]);
    let resources = client.call(&request).config_resources;
    resources.iter().any(|it| it.resource_name == group.0)
}

#[test]
fn a_groups_own_setting_is_reported_and_obeyed_until_it_is_deleted() {
    let (_broker, client) = &mut start();
    let (group, topic) = (client.group("group"), client.create_topic("topic", 1, &[]));
    let mut member = Consumer::new(&group, "one", &topic);
    for (change, value_ms, source) in [
        ((SET, INTERVAL, Some("7000")), 7_000, DYNAMIC_GROUP),
        ((DELETE, INTERVAL, None), 5_000, DEFAULT),
    ] {
        assert_eq!(client.alter(GROUP, &group, change), Ok(()));
        let expected = Some((value_ms.to_string(), source));
        client.assert_applied(|it| it.config(GROUP, &group, INTERVAL), expected);
        assert_eq!(is_listed(client, &group), source == DYNAMIC_GROUP);
        wait_for("the interval", || {
            let joined = member.send(client, &member.joining.clone()).unwrap();
            (joined.heartbeat_interval_ms == value_ms).then_some(())
        });
    }
}

#[test]
fn settings_outside_the_brokers_bounds_are_refused() {
    let (_broker, client) = &mut start();
    let group = client.own("group");
    for (key, value) in [
        (INTERVAL, "4999"),
        (INTERVAL, "often"),
        ("consumer.session.timeout.ms", "60001"),
        ("consumer.assignment.interval.ms", "15001"),
        ("retention.ms", "1"),
    ] {
        assert_eq!(
            client.alter(GROUP, &group, (SET, key, Some(value))),
            Err(InvalidConfig)
        );
    }
    assert_eq!(
        client.alter(GROUP, "", (SET, INTERVAL, Some("6000"))),
        Err(InvalidRequest)
    );
    let nameless = client.call(&describe_configs::request(GROUP, "", None));
    assert_eq!(outcome(nameless.results[0].error_code), Err(InvalidRequest));
}

#[test]
fn every_setting_is_described_for_any_group() {
    let (_broker, client) = &mut start();
    let request = describe_configs::request(GROUP, &client.own("group"), None);
    let configs = client
        .call(&request.with_include_synonyms(true))
        .results
        .remove(0)
        .configs;
    let mut rows = Vec::from_iter(configs.iter().map(|config| {
        assert_eq!((config.config_source, config.read_only), (DEFAULT, false));
        let synonym = config.synonyms.first().map_or("", |it| it.name.as_str());
        let prefix = synonym
            .strip_suffix(config.name.as_str())
            .unwrap_or(synonym);
        format!(
            "{prefix}|{}={}",
            config.name,
            config.value.as_deref().unwrap_or("null")
        )
    }));
    rows.sort();
    let expected = "
        group.streams.assignors|streams.assignor.name=sticky
        group.|consumer.assignment.interval.ms=1000
        group.|consumer.heartbeat.interval.ms=5000
        group.|consumer.session.timeout.ms=45000
        group.|share.assignment.interval.ms=1000
        group.|share.delivery.count.limit=5
        group.|share.heartbeat.interval.ms=5000
        group.|share.partition.max.record.locks=2000
        group.|share.record.lock.duration.ms=30000
        group.|share.session.timeout.ms=45000
        group.|streams.assignment.interval.ms=1000
        group.|streams.heartbeat.interval.ms=5000
        group.|streams.initial.rebalance.delay.ms=3000
        group.|streams.num.standby.replicas=0
        group.|streams.rack.aware.assignment.tags=
        group.|streams.session.timeout.ms=45000
        |errors.deadletterqueue.copy.record.enable=false
        |errors.deadletterqueue.topic.name=
        |share.auto.offset.reset=latest
        |share.isolation.level=read_uncommitted
        |share.renew.acknowledge.enable=true";
    assert_eq!(rows, Vec::from_iter(expected.split_whitespace()));
}
