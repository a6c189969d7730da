//! Who leads a partition, and who may, after each kind of event.

use kafka_protocol::ResponseError::*;

use super::cluster::{Cluster, Logs, elect, set_on_topic};
use super::*;

#[test]
fn a_replica_stays_eligible_only_if_nothing_can_be_committed_without_it() {
    let mut cluster = Cluster::with_partition(&[1, 2, 3]);
    for (fenced, expected) in [
        (1, (2, vec![2, 3], vec![])),
        (3, (2, vec![2], vec![3])),
        (2, (NO_LEADER, vec![], vec![3, 2])),
    ] {
        cluster.fence(&[fenced]);
        assert_eq!(cluster.state(), expected);
    }
    let partition = cluster.partition();
    assert_eq!((partition.leader_epoch, partition.partition_epoch), (2, 3));
    assert_eq!(partition.last_known_leader, Some(2));

    cluster.restart(1, Logs::Intact);
    assert_eq!(cluster.state(), (NO_LEADER, vec![], vec![3, 2]));
    cluster.restart(3, Logs::Intact);
    assert_eq!(cluster.state(), (3, vec![3], vec![2]));
    cluster.set_isr(&[3, 1]);
    assert_eq!(cluster.state(), (3, vec![3, 1], vec![]));
}

#[test]
fn the_last_replica_standing_does_not_lead_after_losing_records() {
    for logs in [Logs::Lost, Logs::Damaged] {
        let mut cluster = Cluster::with_partition(&[1, 2, 3]);
        cluster.fence(&[3, 2]);
        cluster.restart(1, logs);
        assert_eq!(cluster.state(), (NO_LEADER, vec![], vec![2]));
        cluster.beat(2, Intent::Serve);
        assert_eq!(cluster.state(), (2, vec![2], vec![]));
    }
}

fn with_none_eligible() -> Cluster {
    let mut cluster = Cluster::with_partition(&[1, 2, 3]);
    (1..=3).for_each(|broker| cluster.restart(broker, Logs::Lost));
    assert_eq!(cluster.state(), (NO_LEADER, vec![], vec![]));
    cluster
}

#[test]
fn with_none_eligible_the_latest_and_longest_log_leads_once_all_have_told() {
    let mut cluster = with_none_eligible();
    assert_eq!(cluster.partition().last_known_leader, Some(3));
    assert!(!cluster.partition().awaits_log_end_of(1, false));
    cluster.must(cluster.log_end(3, 5, 10));
    cluster.must(cluster.log_end(2, 5, 20));
    cluster.fence(&[2]);
    cluster.must(cluster.log_end(1, 4, 900));
    assert_eq!(cluster.partition().leader, NO_LEADER);
    cluster.beat(2, Intent::Serve);
    assert_eq!(cluster.state(), (2, vec![2], vec![]));
    assert_eq!(cluster.partition().log_ends, []);
}

#[test]
fn a_log_end_does_not_outlive_a_restart_or_a_loss() {
    let mut cluster = with_none_eligible();
    cluster.must(cluster.log_end(3, 0, 9));
    cluster.must(cluster.log_end(1, 0, 9));
    cluster.restart(1, Logs::Intact);
    let late = cluster.log_end(2, 0, 9);
    cluster.must(cluster.report(2, Condition::Damaged));
    cluster.must(late);
    assert_eq!(cluster.partition().log_ends.len(), 1);
}

#[test]
fn a_damaged_log_holds_the_election_up_only_if_it_may_be_the_longest() {
    let ending_at = |offset| LogEnd {
        last_epoch: 5,
        offset,
    };
    for (end, leader) in [
        (ending_at(20), 2),
        (ending_at(21), NO_LEADER),
        (LogEnd::UNKNOWN, NO_LEADER),
    ] {
        let mut cluster = with_none_eligible();
        let damaged = Condition::EndsAt {
            leader_epoch: cluster.partition().leader_epoch,
            end,
            is_damaged: true,
        };
        cluster.must(cluster.report(3, damaged));
        cluster.must(cluster.log_end(1, 5, 10));
        cluster.must(cluster.log_end(2, 5, 20));
        assert_eq!(cluster.partition().leader, leader);
        cluster.run(elect(Election::Unclean)).unwrap();
        assert_eq!(cluster.partition().leader, 2);
    }
}

#[test]
fn a_replica_that_told_while_its_log_could_not_be_created_tells_again() {
    let mut cluster = Cluster::with_partition(&[1]);
    cluster.must(cluster.report(1, Condition::Damaged));
    let damaged = Condition::EndsAt {
        leader_epoch: cluster.partition().leader_epoch,
        end: LogEnd {
            last_epoch: -1,
            offset: 0,
        },
        is_damaged: true,
    };
    cluster.must(cluster.report(1, damaged));
    assert!(!cluster.partition().awaits_log_end_of(1, true));
    cluster.must(cluster.log_end(1, -1, 0));
    assert_eq!(cluster.partition().leader, 1);
}

/// A restart on the disk with this number, which has the partition's log or not.
fn restart_on(cluster: &mut Cluster, broker: i32, disk: u128, log: Option<LogHealth>) {
    cluster.restart_as(Registration {
        directories: vec![Uuid::from_u128(disk)],
        logs: Vec::from_iter(log.map(|health| (cluster.id(), health))),
        ..cluster.new_process(broker, Logs::Intact)
    });
}

#[test]
fn a_partition_whose_every_log_went_with_its_disk_waits_for_the_operator() {
    for replicas in [&[1][..], &[1, 2]] {
        let mut cluster = Cluster::with_partition(replicas);
        cluster.fence(replicas);
        for log in [None, Some(LogHealth::Intact)] {
            replicas
                .iter()
                .for_each(|id| restart_on(&mut cluster, *id, 7, log));
            assert_eq!(cluster.state(), (NO_LEADER, vec![], vec![]));
        }
        cluster.assert_snapshot_is_the_same();
        cluster.must(elect(Election::Unclean));
        assert!(replicas.contains(&cluster.partition().leader));
    }
}

#[test]
fn a_sole_replica_leads_again_when_its_disk_is_back_unless_it_has_led_from_another() {
    let own = IDENTITY.directory_id.as_u128();
    let mut cluster = Cluster::with_partition(&[1]);
    restart_on(&mut cluster, 1, own, None);
    assert_eq!(cluster.partition().leader, 1, "its log was never created");
    for (has_led, leader) in [(false, 1), (true, NO_LEADER)] {
        restart_on(&mut cluster, 1, 7, None);
        if has_led {
            cluster.must(elect(Election::Unclean));
        }
        restart_on(&mut cluster, 1, own, Some(LogHealth::Returned));
        assert_eq!(cluster.partition().leader, leader);
    }
}

#[test]
fn an_unclean_election_happens_only_where_it_is_asked_for() {
    const NAME: &str = "unclean.leader.election.enable";
    for asking in [
        elect(Election::Unclean),
        set_on_topic(NAME, "true"),
        set(ConfigResource::Cluster, NAME, "true"),
    ] {
        let mut cluster = Cluster::with_partition(&[1, 2, 3]);
        cluster.refuses(elect(Election::Unclean), ElectionNotNeeded);
        cluster.fence(&[1, 2, 3]);
        cluster.restart(1, Logs::Damaged);
        cluster.refuses(elect(Election::Unclean), EligibleLeadersNotAvailable);
        cluster.restart(1, Logs::Intact);
        assert_eq!(cluster.partition().leader, NO_LEADER);
        cluster.must(asking);
        assert_eq!(cluster.state(), (1, vec![1], vec![]));
    }
}

#[test]
fn the_preferred_leader_returns_once_it_is_in_sync() {
    let mut cluster = Cluster::with_partition(&[1, 2, 3]);
    cluster.refuses(elect(Election::Preferred), ElectionNotNeeded);
    cluster.restart(1, Logs::Intact);
    cluster.refuses(elect(Election::Preferred), PreferredLeaderNotAvailable);
    cluster.set_isr(&[2, 3, 1]);
    cluster.must(Command::ElectLeaders {
        election: Election::Preferred,
        partitions: None,
    });
    assert_eq!(cluster.state(), (1, vec![2, 3, 1], vec![]));
    assert_eq!(cluster.partition().leader_epoch, 2);
}

#[test]
fn an_isr_change_must_come_from_the_leader_with_every_epoch_current() {
    let mut cluster = Cluster::with_partition(&[3, 1, 2]);
    let old_epoch = cluster.epoch(3);
    cluster.restart(3, Logs::Intact);
    cluster.join(4, None);
    let good = cluster.isr_change(&[1, 2, 3]);
    let edited = |edit: &dyn Fn(&mut IsrChange)| {
        let mut change = good.clone();
        edit(&mut change);
        change
    };
    for (change, expected) in [
        (
            edited(&|it| it.partition.topic = Uuid::max()),
            UnknownTopicId,
        ),
        (
            edited(&|it| it.partition.index = -1),
            UnknownTopicOrPartition,
        ),
        (edited(&|it| it.leader_epoch -= 1), FencedLeaderEpoch),
        (edited(&|it| it.leader_epoch += 1), NotController),
        (edited(&|it| it.partition_epoch -= 1), InvalidUpdateVersion),
        (edited(&|it| it.partition_epoch += 1), NotController),
        (edited(&|it| it.isr[2].1 = old_epoch), IneligibleReplica),
        (cluster.isr_change(&[]), InvalidRequest),
        (cluster.isr_change(&[2, 3]), InvalidRequest),
        (cluster.isr_change(&[1, 1]), InvalidRequest),
        (cluster.isr_change(&[1, 4]), InvalidRequest),
    ] {
        cluster.refuses(cluster.alter_isr(1, change), expected);
    }
    cluster.refuses(cluster.alter_isr(2, good.clone()), InvalidRequest);
    cluster.set_isr(&[1, 2]);
    cluster.refuses(cluster.alter_isr(1, good), InvalidUpdateVersion);
}

#[test]
fn a_replica_that_reports_damage_is_not_admitted_by_its_earlier_progress() {
    let mut cluster = Cluster::with_partition(&[1, 2, 3]);
    cluster.set_isr(&[1, 2]);
    let on_its_way = cluster.alter_isr(1, cluster.isr_change(&[1, 2, 3]));
    cluster.must(cluster.report(3, Condition::Damaged));
    cluster.refuses(on_its_way, FencedLeaderEpoch);
    assert_eq!(cluster.partition().damaged, [3]);
    cluster.set_isr(&[1, 2, 3]);
    assert!(cluster.partition().damaged.is_empty());
}

#[test]
fn lowering_min_isr_ends_the_eligibility_that_rested_on_it() {
    const NAME: &str = "min.insync.replicas";
    for lowering in [
        set_on_topic(NAME, "1"),
        set(ConfigResource::Cluster, NAME, "1"),
    ] {
        let mut cluster = Cluster::with_partition(&[1, 2, 3]);
        cluster.set_isr(&[1]);
        assert_eq!(cluster.state(), (1, vec![1], vec![2, 3]));
        cluster.must(lowering);
        assert_eq!(cluster.state(), (1, vec![1], vec![]));
        cluster.must(set_on_topic(NAME, "9"));
        assert_eq!(cluster.partition().min_isr, 3);
        cluster.refuses(set(ConfigResource::Broker(1), NAME, "1"), InvalidConfig);
    }
}
