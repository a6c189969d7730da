//! The broker under test agrees with the tables of `klamm_settings`. On Kafka this checks the
//! tables, and on Klamm the way from them to the wire.

use std::collections::{BTreeMap, BTreeSet};

use klamm_settings::{BrokerSettings, Described, Layers, Overrides, Source};

use crate::describe_configs::{self, BROKER, DEFAULT, STATIC_BROKER, TOPIC};
use crate::incremental_alter_configs::{self, SET};
use crate::prelude::*;

const KLAMMS_OWN: [&str; 9] = [
    "cluster.id",
    "control.core.dedicated",
    "group.consumer.rebalance.heartbeat.interval.ms",
    "io.backend",
    "log.cache.bytes",
    "log.direct.io",
    "log.journal.checkpoint.bytes",
    "memory.budget.bytes",
    "num.shards",
];

const OTHER_DEFAULTS: [&str; 15] = [
    "broker.heartbeat.interval.ms",
    "broker.session.timeout.ms",
    "controller.listener.names",
    "flush.messages",
    "listeners",
    "log.dir",
    "log.flush.interval.messages",
    "metric.reporters",
    "node.id",
    "offsets.topic.replication.factor",
    "process.roles",
    "share.coordinator.state.topic.min.isr",
    "share.coordinator.state.topic.replication.factor",
    "transaction.state.log.min.isr",
    "transaction.state.log.replication.factor",
];

/// Besides those for TLS and SASL, what only Kafka can change while it runs.
const FIXED_IN_KLAMM: [&str; 9] = [
    "config.providers",
    "cordoned.log.dirs",
    "listener.security.protocol.map",
    "listeners",
    "max.connections",
    "max.connections.per.ip",
    "max.connections.per.ip.overrides",
    "principal.builder.class",
    "producer.id.expiration.ms",
];

#[derive(Debug, PartialEq)]
struct Facts {
    kind: i8,
    sensitive: bool,
    read_only: bool,
    /// Under each of its names.
    defaults: Vec<(String, Option<String>)>,
}

type Table = BTreeMap<String, Facts>;

fn with_defaults<T>(read: impl FnOnce(Layers) -> T) -> T {
    let file = BrokerSettings::from_pairs(Overrides::new()).unwrap();
    read(Layers::of_file(&file))
}

fn declared(described: Vec<Described>) -> Table {
    let facts = |each: Described| {
        let defaults = each
            .synonyms
            .into_iter()
            .filter(|it| it.source == Source::Default);
        let facts = Facts {
            kind: each.kind as i8,
            sensitive: each.sensitive,
            read_only: each.read_only,
            defaults: defaults.map(|it| (it.name.to_owned(), it.value)).collect(),
        };
        (each.name.to_owned(), facts)
    };
    described.into_iter().map(facts).collect()
}

fn reported(client: &mut Client, kind: i8, name: &str) -> Table {
    let request = describe_configs::request(kind, name, None).with_include_synonyms(true);
    let configs = client.call(&request).results.remove(0).configs;
    let facts = configs.into_iter().map(|each| {
        let defaults = each.synonyms.iter().filter(|it| it.source == DEFAULT);
        let defaults =
            defaults.map(|it| (it.name.to_string(), it.value.as_deref().map(Into::into)));
        let facts = Facts {
            kind: each.config_type,
            sensitive: each.is_sensitive,
            read_only: each.read_only,
            defaults: defaults.collect(),
        };
        (each.name.to_string(), facts)
    });
    facts.collect()
}

/// Makes Klamm's table into Kafka's, by the differences that are meant.
fn undo_differences(ours: &mut Table, kafkas: &Table) {
    ours.retain(|name, _| !KLAMMS_OWN.contains(&name.as_str()));
    for (name, facts) in ours {
        let Some(kafkas) = kafkas.get(name) else {
            continue;
        };
        if OTHER_DEFAULTS.contains(&name.as_str()) {
            assert_ne!(facts.defaults, kafkas.defaults, "{name}");
            facts.defaults.clone_from(&kafkas.defaults);
        }
        if FIXED_IN_KLAMM.contains(&name.as_str())
            || name.starts_with("ssl.")
            || name.starts_with("sasl.")
        {
            assert!(facts.read_only, "{name}");
            facts.read_only = kafkas.read_only;
        }
    }
}

#[test]
fn names_types_and_defaults_are_those_of_the_tables() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 1, &[]).name;
    let node = client.node_id().to_string();
    let of_topic = with_defaults(|layers| layers.describe_topic(&Overrides::new()));
    let of_node = with_defaults(|layers| layers.describe_node());
    let mut differences = Vec::new();
    for (kind, name, described) in [(TOPIC, &topic, of_topic), (BROKER, &node, of_node)] {
        let (mut ours, mut theirs) = (declared(described), reported(&mut client, kind, name));
        if client.kind == Kind::Kafka {
            undo_differences(&mut ours, &theirs);
        }
        let names: BTreeSet<String> = ours.keys().chain(theirs.keys()).cloned().collect();
        for name in names {
            let (ours, theirs) = (ours.remove(&name), theirs.remove(&name));
            if ours != theirs {
                differences.push(format!("{name}: declared {ours:?}, reported {theirs:?}"));
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn a_topic_takes_the_values_that_the_tables_allow() {
    #[rustfmt::skip]
    const VALUES: [&str; 31] = [
        "-131073", "-131072", "-3", "-2", "-1", "0", "1", " 3 ", "+4", "9", "10", "17", "18", "22", "23",
        "1048575", "1048576", "2147483639", "2147483640", "2147483648", "9223372036854775808",
        "0.5", "", "TRUE", "false", "*", "0:1,1:1", "compact, delete", "zstd", "Zstd", "LogAppendTime",
    ];
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 1, &[]).name;
    let mut differences = Vec::new();
    for setting in with_defaults(|layers| layers.describe_topic(&Overrides::new())) {
        for value in VALUES {
            let name = setting.name;
            let allowed = with_defaults(|layers| layers.check_topic([(name, Some(value))]));
            let request =
                incremental_alter_configs::request(TOPIC, &topic, &[(SET, name, Some(value))]);
            let result = client
                .call(&request.with_validate_only(true))
                .responses
                .remove(0);
            if result.error_code != allowed.map_or_else(|refusal| refusal.code, |_| 0) {
                differences.push(format!(
                    "{name}={value:?}: {} {:?}",
                    result.error_code, result.error_message
                ));
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn a_time_that_is_given_in_hours_counts_as_a_default() {
    let broker = Broker::dedicated(&["log.retention.hours=1", "log.roll.ms=5000"]);
    let mut client = broker.connect();
    let topic = client.create_topic("topic", 1, &[]).name;
    let node = client.node_id().to_string();
    assert_eq!(
        client.topic_config(&topic, "retention.ms"),
        ("3600000".into(), DEFAULT)
    );
    assert_eq!(
        client.topic_config(&topic, "segment.ms"),
        ("5000".into(), STATIC_BROKER)
    );
    assert_eq!(
        client.config(BROKER, &node, "log.roll.hours"),
        Some(("168".into(), DEFAULT))
    );
}

#[test]
fn klamm_limits_how_often_a_request_repeats_a_resource() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 1, &[]).name;
    let mut request = describe_configs::request(TOPIC, &topic, Some(&["segment.ms"]));
    request.resources = vec![request.resources[0].clone(); 18];
    let results = client.call(&request).results;
    let seen: Vec<_> = results
        .iter()
        .map(|it| outcome(it.error_code).map(|()| it.configs.len()))
        .collect();
    let mut expected = vec![Ok(1); 18];
    if client.kind == Kind::Klamm {
        expected[17] = Err(InvalidRequest);
    }
    assert_eq!(seen, expected);
}
