//! What a cluster says of its brokers and partitions, and the admin calls that change that.

use super::nodes::Cluster;
use crate::elect_leaders::{self, PREFERRED, UNCLEAN};
use crate::prelude::*;
use crate::support::wait_for;
use crate::{describe_quorum, describe_topic_partitions, metadata, unregister_broker};

/// The controller is node 1. Every question goes to broker 2, which stays up.
const ROLES: [&str; 4] = ["controller", "broker", "broker", "broker"];

fn ids(brokers: &[BrokerId]) -> Vec<i32> {
    brokers.iter().map(|id| id.0).collect()
}

/// Each broker, and whether it is fenced.
fn brokers(client: &mut Client, includes_fenced: bool) -> Vec<(i32, bool)> {
    let request = DescribeClusterRequest::default().with_include_fenced_brokers(includes_fenced);
    let brokers = client.call(&request).brokers.into_iter();
    (brokers.map(|each| (each.broker_id.0, each.is_fenced))).collect()
}

fn kill_and_wait(cluster: &mut Cluster, broker: i32) {
    cluster.kill(broker);
    let mut client = cluster.connect(2);
    wait_for("the broker's fencing", || {
        (brokers(&mut client, true).contains(&(broker, true))).then_some(())
    });
}

fn elect(client: &mut Client, topic: &Topic, election: i8) -> Outcome {
    let request = elect_leaders::request(&[(&topic.name, &[0])]).with_election_type(election);
    elect_leaders::outcomes(&client.call(&request), &topic.name)[0].1
}

#[test]
fn dead_brokers_and_leaderless_partitions_are_shown_as_they_are() {
    let mut cluster = Cluster::start(&ROLES);
    let topic = cluster.create_topic("t", &[3, 4, 2]);
    let pair = cluster.create_topic("pair", &[3, 4]);
    let mut client = cluster.connect(2);
    assert_eq!(client.topic_config("t", "min.insync.replicas").0, "2");
    assert_eq!(client.topic_config("pair", "min.insync.replicas").0, "1");
    let quorum = client.call(&describe_quorum::request());
    let log = &quorum.topics[0].partitions[0];
    assert_eq!((log.leader_id.0, log.observers.len()), (1, 3));
    assert_eq!(quorum.nodes[0].listeners[0].name.as_str(), "CONTROLLER");

    kill_and_wait(&mut cluster, 3);
    kill_and_wait(&mut cluster, 4);
    assert_eq!(brokers(&mut client, false), [(2, false)]);
    let response = client.call(&metadata::request(&[&pair.name]));
    assert_eq!(response.brokers.len(), 1);
    let partition = &response.topics[0].partitions[0];
    assert_eq!(outcome(partition.error_code), Err(LeaderNotAvailable));
    assert_eq!((partition.leader_id.0, partition.isr_nodes.len()), (-1, 0));
    assert_eq!(ids(&partition.offline_replicas), [3, 4]);

    let response = client.call_at(0, &metadata::request(&[&topic.name]));
    let partition = &response.topics[0].partitions[0];
    assert_eq!(outcome(partition.error_code), Err(ReplicaNotAvailable));
    assert_eq!(ids(&partition.replica_nodes), [2]);

    let response = client.call(&describe_topic_partitions::request(&["pair", "t"], None));
    let seen = response.topics.iter().map(|topic| {
        let partition = &topic.partitions[0];
        let eligible = partition.eligible_leader_replicas.as_ref().unwrap();
        let last_known = partition.last_known_elr.as_ref().unwrap();
        (partition.leader_id.0, ids(eligible), ids(last_known))
    });
    assert_eq!(
        Vec::from_iter(seen),
        [(-1, vec![4], vec![4]), (2, vec![4], vec![])]
    );

    let response = client.call(&unregister_broker::request(4));
    assert_eq!(outcome(response.error_code), Ok(()));
    assert_eq!(brokers(&mut client, true), [(2, false), (3, true)]);
}

#[test]
fn an_operator_can_force_a_leader_and_bring_back_the_preferred_one() {
    let mut cluster = Cluster::start(&ROLES);
    let topic = cluster.create_topic("t", &[3, 4]);
    let mut client = cluster.connect(2);
    kill_and_wait(&mut cluster, 4);
    kill_and_wait(&mut cluster, 3);
    assert_eq!(
        elect(&mut client, &topic, UNCLEAN),
        Err(EligibleLeadersNotAvailable)
    );

    cluster.start_nodes(&[4]);
    wait_for("the broker's return", || {
        (brokers(&mut client, false).len() == 2).then_some(())
    });
    assert_eq!(cluster.partition(&topic).unwrap().leader_id.0, -1);
    assert_eq!(elect(&mut client, &topic, UNCLEAN), Ok(()));
    assert_eq!(cluster.leader(&topic), 4);
    assert_eq!(
        elect(&mut client, &topic, PREFERRED),
        Err(PreferredLeaderNotAvailable)
    );

    cluster.start_nodes(&[3]);
    cluster.wait_until_in_sync(&topic, 2);
    assert_eq!(elect(&mut client, &topic, PREFERRED), Ok(()));
    assert_eq!(cluster.leader(&topic), 3);
}

#[test]
fn a_broker_shapes_its_automatic_topics_and_reports_the_controllers_min_isr() {
    let mut cluster = Cluster::plan(&ROLES[..3]);
    cluster.settings = vec!["num.partitions=4", "min.insync.replicas=2"];
    cluster.start_nodes(&[1]);
    cluster.settings = vec!["default.replication.factor=2"];
    cluster.start_nodes(&[2, 3]);
    let mut client = cluster.connect(2);
    let request = metadata::request(&["t"]).with_allow_auto_topic_creation(true);
    let partitions = wait_for("the topic", || {
        let topic = client.call(&request).topics.remove(0);
        (topic.error_code == 0).then_some(topic.partitions)
    });
    assert_eq!(
        (partitions.len(), partitions[0].replica_nodes.len()),
        (4, 2)
    );
    assert_eq!(client.topic_config("t", "min.insync.replicas").0, "2");
}
