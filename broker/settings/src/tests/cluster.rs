//! The settings of a node in a cluster, as KRaft's sample files have them.

use super::review::assert_refused;
use super::*;
use crate::{Entry, Finding, ReplicaSelector, Verdict, Voter, review};

const VOTERS: (&str, &str) = (
    "controller.quorum.voters",
    "1@a:9093, 2@b:9093, 3@[::1]:9094",
);
const BOTH: (&str, &str) = ("listeners", "PLAINTEXT://:9092,CONTROLLER://:9093");
const ONLY_CONTROLLER: (&str, &str) = ("listeners", "controller://:9093");
const BROKER: (&str, &str) = ("process.roles", "broker");
const CONTROLLER: (&str, &str) = ("process.roles", "controller");

#[test]
fn each_role_has_its_listeners() {
    let bootstrap = ("controller.quorum.bootstrap.servers", "a:9093");
    let table: [(Pairs, _); 5] = [
        (&[BOTH], (true, true, 1, None, 1)),
        (&[BOTH, bootstrap], (true, true, 1, Some(9093), 1)),
        (&[BOTH, VOTERS], (true, true, 1, Some(9093), 3)),
        (&[BROKER, bootstrap], (true, false, 1, None, 1)),
        (
            &[CONTROLLER, ONLY_CONTROLLER, bootstrap],
            (false, true, 0, Some(9093), 3),
        ),
    ];
    for (pairs, expected) in table {
        let file = settings(pairs);
        let port = file.controller_listener.as_ref().map(|it| it.port);
        let factor = bare(&file).default_replication_factor();
        let seen = (
            file.is_broker,
            file.is_controller,
            file.listeners.len(),
            port,
            factor,
        );
        assert_eq!(seen, expected, "{pairs:?}");
    }
    let last = Voter {
        id: Some(3),
        host: "::1".to_owned(),
        port: 9094,
    };
    assert_eq!(settings(&[BOTH, VOTERS, bootstrap]).voters[2], last);
}

#[test]
fn a_node_that_could_not_take_its_place_is_refused() {
    let voters = |value| (VOTERS.0, value);
    let inter_broker = ("inter.broker.listener.name", "CONTROLLER");
    let encrypted = (
        "listener.security.protocol.map",
        "PLAINTEXT:PLAINTEXT,CONTROLLER:SSL",
    );
    #[rustfmt::skip]
    let table: [(Pairs, _, _); 14] = [
        (&[BROKER], "process.roles", "must have controller.quorum.voters"),
        (&[("process.roles", "")], "process.roles", "broker, controller or both"),
        (&[("process.roles", "Broker")], "process.roles", "letter case"),
        (&[voters("a:9093")], VOTERS.0, "id@host:port"),
        (&[voters("1@a:1,1@b:1")], VOTERS.0, "of its own"),
        (&[voters("1@a:1,2@A:1")], VOTERS.0, "of its own"),
        (&[voters("2@b:1")], VOTERS.0, "must list this node"),
        (&[BROKER, VOTERS], VOTERS.0, "must not list this node"),
        (&[VOTERS], "listeners", "must have \"CONTROLLER\""),
        (&[("controller.quorum.bootstrap.servers", "b:1")], "listeners", "must have \"CONTROLLER\""),
        (&[BROKER, BOTH, voters("2@b:1")], "listeners", "no controller"),
        (&[CONTROLLER, BOTH, VOTERS], "listeners", "no broker"),
        (&[BOTH, VOTERS, inter_broker], inter_broker.0, "must be in listeners"),
        (&[BOTH, VOTERS, encrypted], "controller.listener.names", "must use PLAINTEXT"),
    ];
    for (pairs, blamed, reason) in table {
        assert_refused(pairs, blamed, reason);
    }
}

#[test]
fn brokers_copy_on_the_listener_named_or_on_plaintext_or_on_the_first() {
    for (listeners, named, expected) in [
        ("A://:1,PLAINTEXT://:2", "a", "A"),
        ("A://:1,PLAINTEXT://:2", "", "PLAINTEXT"),
        ("A://:1", "", "A"),
    ] {
        let file = settings(&[
            ("listeners", listeners),
            ("inter.broker.listener.name", named),
            (
                "listener.security.protocol.map",
                "A:PLAINTEXT,PLAINTEXT:PLAINTEXT",
            ),
        ]);
        assert_eq!(file.inter_broker_listener, expected);
    }
}

#[test]
fn defaults_follow_the_replicas_and_are_described_as_they_apply() {
    let unset = settings(&[]);
    let set = settings(&[
        ("min.insync.replicas", "1"),
        ("default.replication.factor", "1"),
    ]);
    for (file, replicas, factor, min) in [(&unset, 2, 2, 1), (&unset, 5, 3, 2), (&set, 5, 1, 1)] {
        let layers = bare(file).with_replicas(replicas);
        assert_eq!(layers.default_replication_factor(), factor);
        assert_eq!(layers.election_rules(NONE).min_insync_replicas, min);
        let mut described = layers.describe_topic(NONE).into_iter();
        let described = described.find(|each| each.name == "min.insync.replicas");
        assert_eq!(described.unwrap().value, Some(min.to_string()));
    }
}

#[test]
fn what_only_a_controller_decides_is_ignored_on_a_broker() {
    let set = [
        ("min.insync.replicas", "3"),
        ("unclean.leader.election.enable", "true"),
        ("auto.leader.rebalance.enable", "false"),
        ("leader.imbalance.check.interval.seconds", "1"),
    ];
    let roles: [Pairs; 2] = [&[BOTH], &[BROKER, (VOTERS.0, "2@b:1")]];
    for (role, is_used) in roles.into_iter().zip([true, false]) {
        let entries = (role.iter().chain(&set)).map(|(name, value)| Entry::new(*name, *value, ""));
        let (findings, file) = review(entries, "host");
        let is_ignored = |it: &&Finding| matches!(it.verdict, Verdict::Ignored(_));
        let ignored = findings.iter().filter(is_ignored).count();
        assert_eq!(ignored, if is_used { 0 } else { set.len() });
        let rules = bare(&file.unwrap()).election_rules(NONE);
        assert_eq!(rules.allows_unclean, is_used);
    }
}

#[test]
fn kafkas_rack_aware_selector_is_known_by_name() {
    let class = "org.apache.kafka.common.replica.RackAwareReplicaSelector";
    let file = settings(&[("replica.selector.class", class)]);
    assert_eq!(file.replica_selector, ReplicaSelector::RackAware);
    assert_eq!(settings(&[]).replica_selector, ReplicaSelector::Leader);
}
