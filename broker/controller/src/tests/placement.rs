//! Where new partitions go, and how many replicas they get.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError::*;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::cluster::Cluster;
use super::*;

fn replicas(cluster: &Cluster) -> Vec<Vec<i32>> {
    let partitions = cluster.image.topic("t").unwrap().partitions.iter();
    partitions.map(|each| each.replicas.clone()).collect()
}

#[test]
fn replicas_are_dealt_out_in_turn_or_as_assigned() {
    let mut cluster = Cluster::of(3);
    cluster.must(create([replicated(2)]));
    cluster.must(grow("t", 4, None));
    cluster.must(grow("t", 5, Some(vec![vec![3, 2]])));
    assert_eq!(replicas(&cluster), [[1, 2], [2, 3], [3, 1], [1, 3], [3, 2]]);

    cluster.must(delete("t"));
    let uneven = assigned(&[(0, &[1]), (1, &[1, 2])]);
    cluster.refuses(create([uneven]), InvalidReplicaAssignment);
    cluster.must(create([assigned(&[(1, &[3]), (0, &[2])])]));
    assert_eq!(replicas(&cluster), [[2], [3]]);
}

#[test]
fn the_defaults_do_not_shrink_because_a_broker_is_missing() {
    let mut cluster = Cluster::of(2);
    cluster.refuses(create([topic("t", 1)]), InvalidReplicationFactor);
    cluster.must(register(3));
    cluster.fence(&[1]);
    cluster.must(create([topic("t", 1)]));
    let partition = cluster.partition();
    assert_eq!((partition.replicas.len(), partition.min_isr), (3, 2));
    assert_eq!(cluster.state(), (2, vec![2], vec![]));

    cluster.refuses(
        grow("t", 2, Some(vec![vec![1, 3]])),
        InvalidReplicaAssignment,
    );
    cluster.fence(&[2]);
    cluster.refuses(grow("t", 2, None), InvalidReplicationFactor);
    let all_fenced = grow("t", 2, Some(vec![vec![1, 2, 3]]));
    cluster.refuses(all_fenced, InvalidReplicaAssignment);
    cluster.must(Command::UnregisterBroker(3));
    assert_eq!(cluster.image.cluster_size(), 3);
}

#[test]
fn the_defaults_grow_with_a_cluster_that_began_as_one_node() {
    let mut cluster = Cluster::of(0);
    cluster.settings = BrokerSettings::from_pairs([("node.id", "1")]).unwrap();
    for (broker, expected) in (1..).zip([(1, 1), (2, 1), (3, 2), (3, 2)]) {
        cluster.join(broker, None);
        assert_eq!(cluster.image.is_lone_node(), broker == 1);
        cluster.must(create([topic("t", 1)]));
        let partition = cluster.partition();
        assert_eq!((partition.replicas.len(), partition.min_isr), expected);
        cluster.must(delete("t"));
    }
}

fn with_racks(racks: &[usize]) -> Cluster {
    let mut cluster = Cluster::of(0);
    for (id, rack) in (0..).zip(racks) {
        cluster.join(id, Some(&rack.to_string()));
    }
    cluster
}

fn count<T: Ord>(items: impl Iterator<Item = T>) -> BTreeMap<T, usize> {
    let mut counts = BTreeMap::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    counts
}

#[test]
fn equal_racks_share_the_load_equally_and_so_a_failed_brokers() {
    let mut cluster = with_racks(&[0, 0, 1, 1, 2, 2]);
    cluster.must(create([topic("t", 30)]));
    let placed = replicas(&cluster);
    assert!(count(placed.iter().flatten()).values().eq(&[15; 6]));
    let successors = placed.iter().filter(|it| it[0] == 0).map(|it| it[1]);
    assert_eq!(count(successors).len(), 4);
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 64,
        ..Config::default()
    })]

    #[test]
    fn replicas_span_all_the_racks_they_can_and_active_brokers_lead_in_turn(
        racks in prop::collection::vec(0..4_usize, 2..9),
        factor in 1..6_usize,
        fenced in prop::option::of(0..2),
    ) {
        let factor = factor.min(racks.len());
        let mut cluster = with_racks(&racks);
        cluster.fence(fenced.as_slice());
        cluster.must(create([NewTopic { partitions: 20, ..replicated(factor as i16) }]));
        let placed = replicas(&cluster);
        for brokers in &placed {
            let spanned = BTreeSet::from_iter(brokers.iter().map(|id| racks[*id as usize]));
            prop_assert_eq!(spanned.len(), factor.min(count(racks.iter()).len()));
            prop_assert_eq!(count(brokers.iter()).len(), factor);
        }
        let led = count(placed.iter().map(|brokers| brokers[0]));
        prop_assert!(led.keys().all(|id| Some(*id) != fenced));
        let share = 20 / (racks.len() - fenced.iter().len());
        prop_assert!(led.values().all(|count| (share..=share + 1).contains(count)));
    }
}
