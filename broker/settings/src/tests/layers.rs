//! Which layer a value comes from, and how that is described.

use super::*;
use crate::{Described, Source};

fn named(described: Vec<Described>, name: &str) -> Described {
    described
        .into_iter()
        .find(|each| each.name == name)
        .unwrap()
}

#[test]
fn times_are_converted_from_minutes_and_hours() {
    let table: [(Pairs, _); 5] = [
        (&[("log.retention.hours", "2")], Some(7_200_000)),
        (
            &[("log.retention.hours", "2147483647")],
            Some(2_147_483_647 * 3_600_000),
        ),
        (&[("log.retention.hours", "-1")], None),
        (
            &[("log.retention.hours", "2"), ("log.retention.minutes", "3")],
            Some(180_000),
        ),
        (
            &[("log.retention.ms", "4"), ("log.retention.minutes", "3")],
            Some(4),
        ),
    ];
    for (pairs, expected) in table {
        assert_eq!(
            bare(&settings(pairs)).topic(NONE).retention_ms,
            expected,
            "{pairs:?}"
        );
    }
}

#[test]
fn synonyms_list_every_layer_strongest_first() {
    let layers = Layers {
        file: &settings(&[("log.retention.hours", "4")]),
        cluster: &overrides(&[("log.retention.ms", "3")]),
        node: &overrides(&[("log.retention.ms", "2")]),
        replicas: 1,
    };
    let topic = overrides(&[("retention.ms", "1")]);
    let described = named(layers.describe_topic(&topic), "retention.ms");
    assert_eq!(
        (described.value.as_deref(), described.source),
        (Some("1"), Source::Topic)
    );
    let synonyms = described.synonyms.iter();
    let synonyms = synonyms.map(|each| (each.name, each.value.as_deref().unwrap(), each.source));
    let expected = [
        ("retention.ms", "1", Source::Topic),
        ("log.retention.ms", "2", Source::Node),
        ("log.retention.ms", "3", Source::Cluster),
        ("log.retention.hours", "4", Source::File),
        ("log.retention.hours", "168", Source::Default),
    ];
    assert_eq!(synonyms.collect::<Vec<_>>(), expected);

    let [cluster] = &layers.describe_cluster()[..] else {
        panic!("one setting is overridden for the cluster")
    };
    assert_eq!(
        (cluster.value.as_deref(), cluster.source),
        (Some("3"), Source::Cluster)
    );
}

#[test]
fn a_time_in_hours_is_described_as_kafka_describes_it() {
    let file = settings(&[("log.retention.hours", "1")]);
    let described = named(bare(&file).describe_topic(NONE), "retention.ms");
    assert_eq!(described.value.unwrap(), "3600000");
    assert_eq!(
        (described.source, described.synonyms),
        (Source::Default, vec![])
    );

    let file = settings(&[("log.retention.ms", "1")]);
    let described = named(bare(&file).describe_node(), "log.retention.hours");
    assert_eq!(
        (described.value.as_deref(), described.source),
        (Some("168"), Source::Default)
    );
}

#[test]
fn the_nodes_id_is_reported_under_both_names() {
    for given in ["node.id", "broker.id"] {
        let file = settings(&[(given, "7")]);
        for name in ["node.id", "broker.id"] {
            assert_eq!(named(bare(&file).describe_node(), name).value.unwrap(), "7");
        }
    }
}

#[test]
fn a_hidden_setting_shows_and_works_once_it_is_set() {
    const NAME: &str = "internal.segment.bytes";
    let file = settings(&[]);
    let layers = bare(&file);
    assert!(
        layers
            .describe_topic(NONE)
            .iter()
            .all(|each| each.name != NAME)
    );
    let topic = overrides(&[(NAME, "100")]);
    assert_eq!(
        named(layers.describe_topic(&topic), NAME).source,
        Source::Topic
    );
    assert_eq!(layers.topic(&topic).segment_bytes, 100);
}

#[test]
fn a_stored_override_that_is_no_longer_valid_is_passed_over() {
    let file = settings(&[]);
    let stored = overrides(&[("segment.bytes", "1"), ("gone", "1")]);
    assert_eq!(bare(&file).topic(&stored), bare(&file).topic(NONE));
}
