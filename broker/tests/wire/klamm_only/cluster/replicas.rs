//! What replication does for clients when followers are slow, short, damaged or nearer.

use super::nodes::{COMBINED, Cluster};
use super::{RECORDS_PER_BATCH, Writer};
use crate::prelude::*;
use crate::support::{klamm, wait_for};
use crate::{create_topics, elect_leaders, fetch, produce};

/// The values that a broker gives from `offset` on, once it has `count` of them.
fn wait_for_records(
    cluster: &Cluster,
    id: i32,
    topic: &Topic,
    offset: i64,
    count: usize,
) -> Vec<String> {
    wait_for("a replica's records", || {
        let records = cluster.connect(id).fetch(topic, 0, offset).ok()?.records?;
        let batches = batches::split(records).into_iter();
        let records = batches.flat_map(|batch| batches::records(&batch));
        let values = records.map(|record| String::from_utf8(record.value.unwrap()).unwrap());
        Some(Vec::from_iter(values)).filter(|values| values.len() == count)
    })
}

fn numbers(range: std::ops::Range<usize>) -> Vec<String> {
    range.map(|it| it.to_string()).collect()
}

#[test]
fn records_that_no_follower_has_are_neither_acknowledged_nor_shown_nor_kept() {
    let mut cluster = Cluster::plan(&["controller", "broker", "broker", "broker"]);
    cluster.settings = vec!["broker.session.timeout.ms=600000"];
    cluster.start_nodes(&[1, 2, 3, 4]);
    let mut writer = Writer::new(&cluster, &[2, 3, 4]);
    writer.write(&cluster);
    let (topic, end) = (&writer.topic, writer.acknowledged as i64);
    let request = || produce::request(topic, [(0, batches::of(&["uncommitted"]))]);

    cluster.pause(3);
    cluster.pause(4);
    let mut client = cluster.connect(2);
    let hasty = client.call(&request().with_timeout_ms(1));
    assert_eq!(produce::offsets(&hasty), [Err(RequestTimedOut)]);
    let alone = client.call(&request().with_acks(1));
    assert_eq!(produce::offsets(&alone), [Ok(end + 1)]);
    let patient = client.send(&request());
    wait_for("the append", || {
        cluster.connect(2).fetch(topic, 0, end + 3).ok()
    });
    cluster.kill(3);
    cluster.kill(4);
    let patient = client.receive(patient);
    assert_eq!(
        produce::offsets(&patient),
        [Err(NotEnoughReplicasAfterAppend)]
    );
    assert_eq!(
        produce::offsets(&client.call(&request())),
        [Err(NotEnoughReplicas)]
    );
    writer.assert_all_is_read_back(&cluster);

    // Alone, it cannot tell how much of its log an earlier leader has shown.
    cluster.kill(2);
    cluster.start_nodes(&[2]);
    wait_for("the new leader's refusal", || {
        (cluster.connect(2).end_offset(topic, 0) == Err(OffsetNotAvailable)).then_some(())
    });

    cluster.kill(2);
    cluster.start_nodes(&[3, 4]);
    writer.write(&cluster);
    cluster.start_nodes(&[2]);
    cluster.wait_for_words(2, &format!("from offset {} to {end}", end + 3));
    let held = wait_for_records(&cluster, 2, &writer.topic, 0, writer.acknowledged);
    assert_eq!(held, numbers(0..writer.acknowledged));
}

#[test]
fn deleted_records_stay_deleted_on_every_replica_and_a_new_one_starts_inside_a_batch() {
    let mut cluster = Cluster::start(&COMBINED);
    let mut writer = Writer::new(&cluster, &[1, 2, 3]);
    writer.write(&cluster);
    let (topic, start) = (&writer.topic, RECORDS_PER_BATCH as i64 + 1);
    let deleted = cluster.at_leader(topic, |client| client.delete_records(topic, 0, start));
    assert_eq!(deleted, start);
    cluster.kill(1);
    let start_at = |client: &mut Client| Ok(client.fetch(topic, 0, start)?.log_start_offset);
    assert_eq!(cluster.at_leader(topic, start_at), start);

    cluster.wipe(1);
    cluster.start_nodes(&[1]);
    cluster.wait_until_in_sync(topic, 3);
    let kept = numbers(RECORDS_PER_BATCH..writer.acknowledged);
    assert_eq!(
        wait_for_records(&cluster, 1, topic, start, kept.len()),
        kept
    );
    assert_eq!(start_at(&mut cluster.connect(1)), Ok(start));
}

#[test]
fn a_damaged_replica_is_copied_again_and_serves_no_bad_byte() {
    check_copied_after_damage(|_| ());
}

#[test]
fn a_replica_does_not_keep_the_holes_that_a_repair_has_left() {
    check_copied_after_damage(|directory| {
        let setting = format!("--override=log.dirs={}", directory.display());
        let output = klamm().args(["repair", &setting]).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains("offsets 0 to 29 are lost"));
    });
}

fn check_copied_after_damage(before_start: impl Fn(&std::path::Path)) {
    let mut cluster = Cluster::start(&COMBINED);
    let mut writer = Writer::new(&cluster, &[1, 2, 3]);
    writer.write(&cluster);
    cluster.stop(3);
    let path = cluster
        .log_directory(3)
        .join("orders-0/00000000000000000000.log");
    let mut bytes = std::fs::read(&path).unwrap();
    bytes[65] ^= 1;
    std::fs::write(&path, bytes).unwrap();
    before_start(&cluster.log_directory(3));
    cluster.start_nodes(&[3]);
    let held = wait_for_records(&cluster, 3, &writer.topic, 0, writer.acknowledged);
    assert_eq!(held, numbers(0..writer.acknowledged));
    cluster.wait_for_words(3, "copying orders-0 afresh");
    cluster.wait_until_in_sync(&writer.topic, 3);
}

#[test]
fn a_consumer_is_sent_to_the_replica_in_its_rack() {
    let mut cluster = Cluster::plan(&COMBINED);
    for (id, rack) in (1..).zip(["broker.rack=a", "broker.rack=b", "broker.rack=c"]) {
        let selector =
            "replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector";
        cluster.settings = vec![rack, selector];
        cluster.spawn(id);
    }
    (1..=3).for_each(|id| cluster.wait_for_words(id, " ready "));
    let mut writer = Writer::new(&cluster, &[1, 2, 3]);
    writer.write(&cluster);
    let topic = &writer.topic;
    for (rack, preferred) in [("a", -1), ("c", 3), ("elsewhere", -1)] {
        let request = fetch::request(topic, &[(0, 0)]).with_rack_id(text(rack));
        let response = cluster.connect(1).call(&request);
        let partition = fetch::partitions(&response).next().unwrap();
        assert_eq!(partition.preferred_read_replica.0, preferred);
        assert_eq!(
            partition.records.as_ref().unwrap().is_empty(),
            preferred >= 0
        );
    }
    wait_for_records(&cluster, 3, topic, 0, writer.acknowledged);
    let beyond = cluster.connect(3).fetch(topic, 0, 1_000);
    assert_eq!(beyond.err(), Some(NotLeaderOrFollower));
}

#[test]
fn a_follower_names_the_leader_and_a_new_leader_lets_no_batch_overtake() {
    let cluster = Cluster::start(&COMBINED);
    let writer = Writer::new(&cluster, &[1, 2, 3]);
    let batch = |sequence| batches::sequenced(writer.producer_id, 0, sequence, 1);
    let response = (cluster.connect(2)).call(&produce::request(&writer.topic, [(0, batch(0))]));
    assert_eq!(produce::offsets(&response), [Err(NotLeaderOrFollower)]);
    let hint = &response.responses[0].partition_responses[0].current_leader;
    assert_eq!(
        (hint.leader_id.0, response.node_endpoints[0].node_id.0),
        (1, 1)
    );

    let mut leader = cluster.connect(1);
    let answers = [1, 0, 1, 0].map(|sequence| leader.produce(&writer.topic, 0, batch(sequence)));
    assert_eq!(answers, [Err(NotEnoughReplicas), Ok(0), Ok(1), Ok(0)]);

    let forgotten = batches::sequenced(leader.new_producer(), 0, 40, 1);
    let answers = [(); 2].map(|()| leader.produce(&writer.topic, 0, forgotten.clone()));
    assert_eq!(answers, [Err(NotEnoughReplicas), Ok(2)]);
}

#[test]
fn a_follower_of_another_cluster_is_turned_away() {
    let mut cluster = Cluster::start(&["broker,controller"]);
    // The key and version; follower 2 in broker epoch 0; leader 1; shard 0 of 2.
    let fields = b"KR\0\x02\0\0\0\x02\0\0\0\0\0\0\0\0\0\0\0\x01\0\x02\0\0";
    let mut client = cluster.connect(1);
    client.write(&crate::client::framed(&[&fields[..], b"another"].concat()));
    client.assert_closed();
    cluster.wait_for_words(1, "it belongs to another cluster");
}

#[test]
fn a_sole_replica_whose_disk_is_gone_is_offline_until_it_is_back_or_given_up() {
    let mut cluster = Cluster::start(&COMBINED);
    let writer = &mut Writer::new(&cluster, &[3]);
    writer.write(&cluster);
    let (disk, topic) = (cluster.log_directory(3), writer.topic.clone());
    let aside = disk.with_extension("aside");
    let start_offline = |cluster: &mut Cluster| {
        cluster.start_nodes(&[3]);
        cluster.wait_for_words(3, "orders-0 is offline");
        let end_offset = cluster.connect(3).end_offset(&topic, 0);
        assert_eq!(end_offset, Err(NotLeaderOrFollower));
    };
    cluster.kill(3);
    std::fs::rename(&disk, &aside).unwrap();
    for _ in 0..2 {
        start_offline(&mut cluster);
        cluster.kill(3);
    }
    cluster.wipe(3);
    std::fs::rename(&aside, &disk).unwrap();
    cluster.start_nodes(&[3]);
    writer.assert_all_is_read_back(&cluster);

    cluster.kill(3);
    cluster.wipe(3);
    start_offline(&mut cluster);
    let election = elect_leaders::request(&[(&topic.name, &[0])]);
    let response = (cluster.connect(3)).call(&election.with_election_type(elect_leaders::UNCLEAN));
    assert_eq!(
        elect_leaders::outcomes(&response, &topic.name),
        [(0, Ok(()))]
    );
    assert_eq!(cluster.connect(3).end_offset(&topic, 0), Ok(0));
}

#[test]
fn a_sole_replica_that_went_with_a_checkpoint_does_not_start_again_empty() {
    let mut cluster = Cluster::start(&COMBINED);
    Writer::new(&cluster, &[3]).write(&cluster);
    cluster.stop(3);
    let disk = cluster.log_directory(3);
    std::fs::write(disk.join("klamm-1-shard0.checkpoint"), "damage").unwrap();
    std::fs::remove_file(disk.join("orders-0/partition.metadata")).unwrap();
    cluster.start_nodes(&[3]);
    cluster.wait_for_words(3, "orders-0 is offline: every replica has lost its log");
}

#[test]
fn a_topic_with_more_logs_than_one_step_creates_is_served_to_its_last_partition() {
    let cluster = Cluster::start(&COMBINED);
    let on_third = [BrokerId(3)];
    let assignments = Vec::from_iter((0..600).map(|index| (index, &on_third[..])));
    let request = create_topics::request(vec![create_topics::assigned("wide", &assignments)]);
    let mut client = cluster.connect(3);
    let topic = Topic {
        name: "wide".to_owned(),
        id: client.call(&request).topics[0].topic_id,
    };
    let offset = wait_for("the last log", || {
        client.produce(&topic, 599, batches::of(&["record"])).ok()
    });
    assert_eq!(offset, 0);
}

#[test]
fn a_replica_that_was_copied_after_a_batch_was_deleted_knows_it_for_a_repeat() {
    let mut cluster = Cluster::start(&COMBINED);
    let mut writer = Writer::new(&cluster, &[1, 2, 3]);
    writer.write(&cluster);
    let (topic, end) = (&writer.topic, writer.acknowledged as i64);
    cluster.at_leader(topic, |client| client.delete_records(topic, 0, end));
    cluster.kill(2);
    cluster.wipe(2);
    cluster.start_nodes(&[2]);
    cluster.wait_for_words(2, "copying orders-0 afresh");
    cluster.wait_until_in_sync(topic, 3);
    cluster.stop(1);
    wait_for("the new leader", || {
        (cluster.leader(topic) == 2).then_some(())
    });
    let last = end - RECORDS_PER_BATCH as i64;
    let repeat = batches::sequenced(writer.producer_id, 0, last as i32, RECORDS_PER_BATCH);
    let offset = cluster.at_leader(topic, |client| client.produce(topic, 0, repeat.clone()));
    assert_eq!(offset, last);
}
