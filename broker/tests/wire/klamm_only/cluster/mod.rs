//! Clusters of real processes, whose nodes are killed, stopped and wiped.

mod command;
mod compaction;
mod damage;
mod divergence;
mod groups;
mod listings;
mod mistakes;
mod nodes;
mod replicas;

use self::nodes::{COMBINED, Cluster, address, free_ports};
use crate::prelude::*;
use crate::support::wait_for;
use crate::{create_topics, init_producer_id, metadata};

const RECORDS_PER_BATCH: usize = 3;

/// An idempotent producer with acks=all, which knows what its partition must hold.
struct Writer {
    topic: Topic,
    producer_id: i64,
    acknowledged: usize,
}

impl Writer {
    fn new(cluster: &Cluster, replicas: &[i32]) -> Self {
        let topic = cluster.create_topic("orders", replicas);
        cluster.wait_until_in_sync(&topic, replicas.len());
        let producer_id = wait_for("a producer id", || {
            let response = cluster.any_broker().call(&init_producer_id::request());
            (response.error_code == 0).then_some(response.producer_id.0)
        });
        Self {
            topic,
            producer_id,
            acknowledged: 0,
        }
    }

    #[track_caller]
    fn write(&mut self, cluster: &Cluster) {
        for _ in 0..10 {
            let sequence = self.acknowledged as i32;
            let batch = batches::sequenced(self.producer_id, 0, sequence, RECORDS_PER_BATCH);
            let produce = |client: &mut Client| client.produce(&self.topic, 0, batch.clone());
            assert_eq!(cluster.at_leader(&self.topic, produce), i64::from(sequence));
            self.acknowledged += RECORDS_PER_BATCH;
        }
    }

    #[track_caller]
    fn assert_all_is_read_back(&self, cluster: &Cluster) {
        let expected: Vec<_> = (0..self.acknowledged).map(|it| it.to_string()).collect();
        let read = cluster.at_leader(&self.topic, |client| {
            assert_eq!(client.end_offset(&self.topic, 0)?, expected.len() as i64);
            let records = client.fetch(&self.topic, 0, 0)?.records.unwrap();
            let records = batches::split(records).into_iter();
            let values = records.flat_map(|batch| batches::records(&batch));
            Ok(Vec::from_iter(values.map(|record| {
                String::from_utf8(record.value.unwrap()).unwrap()
            })))
        });
        assert_eq!(read, expected);
    }
}

#[test]
fn killing_each_leader_in_turn_loses_no_acknowledged_record() {
    let mut cluster = Cluster::start(&COMBINED);
    let mut writer = Writer::new(&cluster, &[1, 2, 3]);
    for _ in 0..3 {
        writer.write(&cluster);
        let leader = cluster.leader(&writer.topic);
        cluster.kill(leader);
        writer.assert_all_is_read_back(&cluster);
        writer.write(&cluster);
        cluster.start_nodes(&[leader]);
        cluster.wait_until_in_sync(&writer.topic, 3);
    }
    writer.assert_all_is_read_back(&cluster);
}

#[test]
fn killing_every_node_at_once_loses_nothing() {
    let mut cluster = Cluster::start(&COMBINED);
    let mut writer = Writer::new(&cluster, &[1, 2, 3]);
    writer.write(&cluster);
    cluster.running.clear();
    cluster.start_nodes(&[1, 2, 3]);
    writer.assert_all_is_read_back(&cluster);
    writer.write(&cluster);
}

#[test]
fn every_disk_can_be_replaced_in_turn() {
    let mut cluster = Cluster::start(&COMBINED);
    let mut writer = Writer::new(&cluster, &[1, 2, 3]);
    for id in 1..=3 {
        writer.write(&cluster);
        cluster.kill(id);
        cluster.wipe(id);
        cluster.start_nodes(&[id]);
        cluster.wait_until_in_sync(&writer.topic, 3);
        cluster.wait_until_voting(id);
        writer.assert_all_is_read_back(&cluster);
    }
}

#[test]
fn a_leader_that_is_told_to_stop_hands_over_first() {
    let mut cluster = Cluster::start(&COMBINED);
    let mut writer = Writer::new(&cluster, &[1, 2, 3]);
    for id in 1..=3 {
        writer.write(&cluster);
        let log = cluster.stop(id);
        assert!(log.contains("has handed over its partitions"), "{log}");
        writer.write(&cluster);
        cluster.start_nodes(&[id]);
        cluster.wait_until_in_sync(&writer.topic, 3);
    }
    writer.assert_all_is_read_back(&cluster);
}

#[test]
fn a_running_broker_that_is_unregistered_registers_again() {
    let mut cluster = Cluster::start(&COMBINED);
    let mut writer = Writer::new(&cluster, &[1, 2, 3]);
    writer.write(&cluster);
    let request = UnregisterBrokerRequest::default().with_broker_id(BrokerId(1));
    assert_eq!(
        outcome(cluster.connect(2).call(&request).error_code),
        Ok(())
    );
    cluster.wait_for_words(1, "registers again");
    writer.write(&cluster);
    cluster.wait_until_in_sync(&writer.topic, 3);
    writer.assert_all_is_read_back(&cluster);
}

#[test]
fn of_two_processes_with_one_id_only_one_serves() {
    let mut cluster = Cluster::plan(&["controller", "broker", "broker"]);
    cluster.start_nodes(&[1, 2]);
    cluster.spawn_as(3, 2);
    cluster.wait_for_words(3, "Another process is running with node.id 2");
    cluster.running[&2].signal("STOP");
    cluster.wait_for_words(3, " ready ");
    let mut replaced = cluster.running.remove(&2).unwrap();
    replaced.signal("CONT");
    assert_eq!(replaced.wait().code(), Some(1));
    assert!(replaced.log().contains("needs a node.id of its own"));
}

#[test]
fn a_broker_that_lists_one_controller_goes_on_and_restarts_without_it() {
    let mut cluster = Cluster::plan(&["controller", "controller", "controller", "broker"]);
    cluster.lists_ids = false;
    cluster.start_nodes(&[1, 2, 3]);
    let first = cluster.controller(1);
    (cluster.settings).push(format!("controller.quorum.bootstrap.servers={first}").leak());
    cluster.start_nodes(&[4]);
    let mut writer = Writer::new(&cluster, &[4]);
    cluster.kill(1);
    writer.write(&cluster);
    let log = cluster.stop(4);
    assert!(log.contains("has handed over its partitions"), "{log}");
    cluster.start_nodes(&[4]);
    writer.assert_all_is_read_back(&cluster);
}

#[test]
fn a_node_says_that_it_waits_for_a_quorum_and_stops_when_told_to() {
    let mut cluster = Cluster::plan(&COMBINED);
    cluster.spawn(1);
    cluster.wait_for_words(1, "is waiting for a quorum");
    let log = cluster.stop(1);
    assert!(!log.contains(" ready "), "{log}");
    cluster.start_nodes(&[1, 2, 3]);
}

#[test]
fn without_a_controller_partitions_go_on_and_changes_time_out() {
    let mut cluster = Cluster::start(&["controller", "broker", "broker", "broker"]);
    let mut writer = Writer::new(&cluster, &[2, 3, 4]);
    writer.write(&cluster);
    cluster.stop(1);
    let leader = cluster.leader(&writer.topic);
    cluster.wait_for_words(leader, "hears from no controller");
    writer.write(&cluster);
    writer.assert_all_is_read_back(&cluster);

    let request = create_topics::request(vec![create_topics::topic("late", 1, &[])]);
    let response = cluster.connect(2).call(&request.with_timeout_ms(100));
    assert_eq!(outcome(response.topics[0].error_code), Err(RequestTimedOut));
    let log = cluster.stop(leader);
    assert!(log.contains("without having handed over"), "{log}");

    cluster.start_nodes(&[1]);
    writer.write(&cluster);
    writer.assert_all_is_read_back(&cluster);
}

#[test]
fn a_leader_without_controller_and_followers_sends_clients_elsewhere() {
    let mut cluster = Cluster::start(&["controller", "broker", "broker"]);
    let shared = cluster.create_topic("shared", &[2, 3]);
    cluster.create_topic("own", &[2]);
    cluster.wait_until_in_sync(&shared, 2);
    [1, 3].into_iter().for_each(|id| cluster.kill(id));
    let mut client = cluster.connect(2);
    wait_for("the leader to give up", || {
        assert_eq!(client.metadata("own").unwrap().partitions[0].leader_id, 2);
        let partition = client.metadata("shared").unwrap().partitions.remove(0);
        let answer = (partition.leader_id.0, outcome(partition.error_code));
        (answer == (-1, Err(LeaderNotAvailable))).then_some(())
    });
    client.assert_closed();
}

#[test]
fn clients_at_the_connection_limit_keep_no_broker_out() {
    let port = free_ports();
    let (for_brokers, controller) = (address(port), address(port + 1));
    let broker = Broker::klamm(&[
        &format!("listeners=OUT://127.0.0.1:0,IN://{for_brokers},CONTROLLER://{controller}"),
        "listener.security.protocol.map=OUT:PLAINTEXT,IN:PLAINTEXT",
        "inter.broker.listener.name=IN",
        &format!("controller.quorum.voters=1@{controller}"),
        "max.connections=1",
    ]);
    let mut admitted = broker.connect();
    admitted.node_id();
    let mut waiting = broker.connect();
    let pending = waiting.send(&metadata::request(&[]));
    assert_eq!(Client::connect(for_brokers, Kind::Klamm, "").node_id(), 1);
    waiting.assert_silent();
    drop(admitted);
    waiting.receive(pending);
}
