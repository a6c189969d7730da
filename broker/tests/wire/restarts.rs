//! What a client sees after the broker was killed or stopped.

use crate::batches::sequenced;
use crate::describe_configs::{BROKER, DYNAMIC_CLUSTER, DYNAMIC_TOPIC, TOPIC};
use crate::fetch;
use crate::incremental_alter_configs::SET;
use crate::list_offsets::EARLIEST;
use crate::offset_for_leader_epoch::{self, ends};
use crate::prelude::*;

const PARTITIONS: i32 = 4;

fn leader_epoch(client: &mut Client, topic: &Topic) -> i32 {
    client
        .metadata(&topic.name)
        .unwrap()
        .partitions
        .iter()
        .find(|p| p.partition_index == 0)
        .unwrap()
        .leader_epoch
}

/// From version 16 the error says who leads now.
fn assert_fetch_is_fenced(client: &mut Client, topic: &Topic, old_epoch: i32, epoch: i32) {
    let mut request = fetch::request(topic, &[(0, 0)]);
    request.topics[0].partitions[0].current_leader_epoch = old_epoch;
    let node = client.node_id();
    for version in 9..=18 {
        let response = client.call_at(version, &request);
        assert_eq!(fetch::served(&response), [(0, Err(FencedLeaderEpoch))]);
        if version >= 16 {
            let hint = &response.responses[0].partitions[0].current_leader;
            assert_eq!((hint.leader_id, hint.leader_epoch), (node, epoch));
            let endpoints = response
                .node_endpoints
                .iter()
                .map(|e| (e.node_id, format!("{}:{}", e.host, e.port)));
            assert_eq!(
                endpoints.collect::<Vec<_>>(),
                [(node, client.address.to_string())]
            );
        }
    }
}

#[test]
fn records_producers_and_epochs_outlive_the_process() {
    let mut broker = Broker::dedicated(&[]);
    let mut client = broker.connect();
    let topic = client.create_topic("topic", PARTITIONS, &[]);
    let mut producers = vec![client.new_producer()];
    let producer = producers[0];
    let mut epoch_ends = Vec::new();

    // Kafka ignores the number of shards.
    for (round, (clean, shards)) in (1..).zip([(false, "num.shards=2"), (true, "num.shards=3")]) {
        let end = 5 * round;
        for (partition, sequence) in
            (0..PARTITIONS).flat_map(|p| (end - 5..end).map(move |s| (p, s)))
        {
            assert_eq!(
                client.produce(&topic, partition, sequenced(producer, 0, sequence, 1)),
                Ok(sequence.into())
            );
        }
        let old_epoch = leader_epoch(&mut client, &topic);
        epoch_ends.push((old_epoch, i64::from(end)));
        if clean {
            let status = broker.process().terminate();
            assert_eq!(status.success(), client.kind == Kind::Klamm, "{status}");
        } else {
            broker.process().kill();
        }
        client = broker.start_again(&[shards]);

        for partition in 0..PARTITIONS {
            client.assert_applied(
                |client| client.end_offset(&topic, partition),
                Ok(end.into()),
            );
            // The acknowledgements may have been lost, so the producer sends its batches again. Kafka reloads
            // producers from a snapshot that has only the last.
            let remembered = match client.kind {
                Kind::Klamm => 5,
                Kind::Kafka => 1,
            };
            for sequence in end - remembered..end {
                assert_eq!(
                    client.produce(&topic, partition, sequenced(producer, 0, sequence, 1)),
                    Ok(sequence.into())
                );
            }
            assert_eq!(
                client.produce(&topic, partition, sequenced(producer, 0, end + 1, 1)),
                Err(OutOfOrderSequenceNumber)
            );
            assert_eq!(
                client.values(&topic, partition, 0),
                (0..end).map(|n| n.to_string()).collect::<Vec<_>>()
            );
        }

        assert_eq!(client.metadata(&topic.name).unwrap().topic_id, topic.id);
        let epoch = leader_epoch(&mut client, &topic);
        assert!(epoch > old_epoch);
        for &(asked, end) in &epoch_ends {
            assert_eq!(
                ends(client.call(&offset_for_leader_epoch::request(
                    &topic,
                    &[(0, epoch, asked)]
                ))),
                [Ok((asked, end))]
            );
        }
        let stale = offset_for_leader_epoch::request(&topic, &[(0, old_epoch, 0)]);
        assert_eq!(ends(client.call(&stale)), [Err(FencedLeaderEpoch)]);

        assert_fetch_is_fenced(&mut client, &topic, old_epoch, epoch);

        let fresh = client.new_producer();
        assert!(!producers.contains(&fresh));
        producers.push(fresh);
    }
    let stamped: Vec<_> = client
        .batches(&topic, 0, 0)
        .iter()
        .map(|batch| batches::header(batch).leader_epoch)
        .collect();
    assert_eq!(
        stamped,
        [[epoch_ends[0].0; 5], [epoch_ends[1].0; 5]].concat()
    );
}

#[test]
fn acknowledged_admin_changes_survive_a_kill() {
    let mut broker = Broker::dedicated(&[]);
    let mut client = broker.connect();
    let cluster_id = client.call(&DescribeClusterRequest::default()).cluster_id;
    let [trimmed, deleted, replaced] = ["trimmed", "deleted", "replaced"].map(|label| {
        let topic = client.create_topic(label, 1, &[]);
        client
            .produce(&topic, 0, batches::of(&["a", "b", "c"]))
            .unwrap();
        topic
    });
    client.delete_topic(&deleted);
    client.delete_topic(&replaced);
    let replacement = client.create_topic("replaced", 1, &[]);
    client
        .produce(&replacement, 0, batches::of(&["new"]))
        .unwrap();
    client
        .alter(TOPIC, &trimmed.name, (SET, "retention.ms", Some("3600000")))
        .unwrap();
    client
        .alter(BROKER, "", (SET, "message.max.bytes", Some("5000")))
        .unwrap();
    assert_eq!(client.delete_records(&trimmed, 0, 2), Ok(2));

    broker.process().kill();
    let mut client = broker.start_again(&[]);

    // Kafka saves a log's start once a minute, so its deleted records come back.
    let start = match client.kind {
        Kind::Klamm => 2,
        Kind::Kafka => 0,
    };
    client.assert_applied(
        |client| client.list_offset(&trimmed, 0, EARLIEST),
        Ok((start, -1)),
    );
    client.assert_applied(|client| client.end_offset(&replacement, 0), Ok(1));
    assert_eq!(client.values(&replacement, 0, 0), ["new"]);
    assert_eq!(
        client.own_topics(),
        [replacement.name.as_str(), &trimmed.name]
    );
    assert_eq!(
        client.topic_config(&trimmed.name, "retention.ms"),
        ("3600000".into(), DYNAMIC_TOPIC)
    );
    assert_eq!(
        client.topic_config(&trimmed.name, "max.message.bytes"),
        ("5000".into(), DYNAMIC_CLUSTER)
    );
    assert_eq!(
        client.call(&DescribeClusterRequest::default()).cluster_id,
        cluster_id
    );
}
