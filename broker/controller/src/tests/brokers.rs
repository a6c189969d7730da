//! Registration, heartbeats, fencing and features.

use kafka_protocol::ResponseError::*;

use super::cluster::{Cluster, Logs};
use super::*;
use crate::format::v1::Record;

#[test]
fn a_broker_is_fenced_until_it_has_seen_its_own_registration() {
    let mut cluster = Cluster::of(0);
    cluster.must(register(1));
    let heartbeat = cluster.heartbeat(1, Intent::Serve);
    for (behind, is_fenced) in [(1, true), (0, false)] {
        let reply = cluster.run(Command::Heartbeat(Heartbeat {
            metadata_offset: heartbeat.broker_epoch - behind,
            ..heartbeat
        }));
        let expected = Reply::Heartbeat {
            is_fenced,
            session_timeout_ms: 2000,
        };
        assert_eq!(reply, Ok(expected));
        assert_eq!(cluster.image.is_active(1), !is_fenced);
    }
    let (records, _) = cluster.decide(Command::Heartbeat(heartbeat)).unwrap();
    assert_eq!(records, []);
}

#[test]
fn a_second_process_is_refused_until_the_first_is_fenced_and_then_replaces_it() {
    let mut cluster = Cluster::with_partition(&[1, 2, 3]);
    let (before, broker_epoch) = (cluster.image.clone(), cluster.epoch(1));
    let repeated = cluster.run(register(1));
    assert_eq!(repeated, Ok(Reply::Registered { broker_epoch }));
    assert_eq!(cluster.image, before);

    let second = Command::RegisterBroker(cluster.new_process(1, Logs::Intact));
    cluster.refuses(second.clone(), DuplicateBrokerRegistration);
    let of_the_first = [
        Command::Heartbeat(cluster.heartbeat(1, Intent::Serve)),
        cluster.fencing(1),
        cluster.report(1, Condition::Damaged),
        cluster.alter_isr(1, cluster.isr_change(&[1])),
    ];
    cluster.fence(&[1]);
    cluster.must(second);
    assert_eq!(cluster.epoch(1), cluster.image.offset());
    for command in of_the_first {
        cluster.refuses(command, StaleBrokerEpoch);
    }
}

#[test]
fn a_lone_node_leads_again_at_once_in_the_next_epoch_unless_its_log_is_damaged() {
    let mut cluster = Cluster::of(0);
    cluster.settings = BrokerSettings::from_pairs([("node.id", "1")]).unwrap();
    cluster.must(register(1));
    cluster.must(create([topic("t", 1)]));
    let runs = [Logs::Intact, Logs::Lost, Logs::Damaged, Logs::Lost];
    for ((logs, leader), epoch) in runs.into_iter().zip([1, 1, NO_LEADER, 1]).zip(1..) {
        cluster.must(Command::RegisterBroker(cluster.new_process(1, logs)));
        let partition = cluster.partition();
        assert_eq!((partition.leader, partition.leader_epoch), (leader, epoch));
        assert_eq!(partition.damaged.is_empty(), logs != Logs::Damaged);
    }
    let stranger = Registration {
        metadata_directory: Uuid::max(),
        ..cluster.new_process(1, Logs::Intact)
    };
    cluster.refuses(
        Command::RegisterBroker(stranger),
        DuplicateBrokerRegistration,
    );
    cluster.refuses(Command::UnregisterBroker(1), InvalidRequest);
}

#[test]
fn a_broker_that_stops_hands_over_while_it_is_still_listed() {
    let mut cluster = Cluster::with_partition(&[1, 2, 3]);
    cluster.beat(1, Intent::HandOver);
    assert_eq!(cluster.state(), (2, vec![2, 3], vec![]));
    assert!(cluster.image.live_broker(1).is_some());
    let readmitted = cluster.alter_isr(2, cluster.isr_change(&[1, 2, 3]));
    cluster.refuses(readmitted, IneligibleReplica);

    cluster.beat(1, Intent::Stop);
    cluster.beat(1, Intent::Serve);
    assert_eq!(cluster.image.live_broker(1), None);
    cluster.restart(1, Logs::Intact);
    cluster.set_isr(&[1, 2, 3]);
}

#[test]
fn an_unregistered_broker_keeps_its_replicas_but_no_claim_to_them() {
    let mut cluster = Cluster::with_partition(&[1, 2]);
    cluster.must(Command::UnregisterBroker(1));
    assert_eq!(cluster.state(), (2, vec![2], vec![]));
    let heartbeat = Command::Heartbeat(cluster.heartbeat(2, Intent::Serve));
    cluster.must(Command::UnregisterBroker(2));
    assert_eq!(cluster.state(), (NO_LEADER, vec![], vec![]));
    assert_eq!(cluster.partition().replicas, [1, 2]);
    cluster.refuses(heartbeat, BrokerIdNotRegistered);
    cluster.refuses(Command::UnregisterBroker(2), BrokerIdNotRegistered);
    cluster.assert_snapshot_is_the_same();
}

#[test]
fn fencing_records_only_the_partitions_of_that_broker_and_once_each() {
    let mut cluster = Cluster::of(6);
    cluster.must(create([topic("t", 60), topic("u", 60)]));
    assert_eq!(cluster.image.replicas_on(4).count(), 60);
    let (records, _) = cluster.decide(cluster.fencing(4)).unwrap();
    let sizes = records.iter().map(|record| match record {
        Record::Partitions { partitions, .. } => partitions.len(),
        _ => 1,
    });
    assert_eq!(sizes.collect::<Vec<_>>(), [1, 30, 30]);
}

#[test]
fn a_feature_moves_only_to_a_level_that_every_node_has() {
    const NAME: &str = "klamm.format.version";
    let update = |level, validate_only| Command::UpdateFeatures {
        updates: vec![FeatureUpdate {
            name: NAME.to_owned(),
            level,
            may_downgrade: true,
        }],
        validate_only,
    };
    let mut older = registration(2, 1);
    older.features.retain(|feature| feature.name != NAME);
    let older = Command::RegisterBroker(older);

    let mut cluster = Cluster::of(1);
    let name = NAME.to_owned();
    cluster.apply(vec![Record::Feature { name, level: 0 }]);
    cluster.must(older.clone());
    cluster.refuses(update(1, false), InvalidUpdateVersion);
    cluster.must(Command::UnregisterBroker(2));
    for validate_only in [true, false] {
        cluster.must(update(1, validate_only));
        let is_on = cluster.image.features().any(|each| each == (NAME, 1));
        assert_eq!(is_on, !validate_only);
    }
    cluster.refuses(older, UnsupportedVersion);
    for level in [-1, 0, 2] {
        cluster.refuses(update(level, false), InvalidUpdateVersion);
    }
    cluster.assert_snapshot_is_the_same();
}

#[test]
fn each_kind_of_change_shows_in_the_checksum() {
    let mut cluster = Cluster::with_partition(&[1, 2, 3]);
    let mut seen = std::collections::BTreeSet::from([cluster.image.checksum()]);
    for command in [
        cluster.alter_isr(1, cluster.isr_change(&[1, 2])),
        cluster.fencing(3),
        register(4),
        grow("t", 2, None),
        cluster::set_on_topic("retention.ms", "1"),
        set(ConfigResource::Broker(1), "log.retention.ms", "1"),
        set(ConfigResource::Cluster, "log.retention.ms", "1"),
        Command::AllocateProducerIds,
        Command::UnregisterBroker(4),
        delete("t"),
    ] {
        cluster.must(command.clone());
        assert!(seen.insert(cluster.image.checksum()), "{command:?}");
        cluster.assert_snapshot_is_the_same();
    }
}
