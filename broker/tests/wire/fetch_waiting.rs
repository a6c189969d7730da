//! Fetch as a long poll. A wait here outlasts the test's patience, so an answer shows that something ended it.

use std::time::{Duration, Instant};

use crate::fetch::{partitions, served, watermarks};
use crate::prelude::*;

const PARTITIONS: i32 = 6;

pub fn waiting(topic: &Topic, positions: &[(i32, i64)], min_bytes: i32) -> FetchRequest {
    crate::fetch::request(topic, positions)
        .with_max_wait_ms(600_000)
        .with_min_bytes(min_bytes)
}

#[test]
fn a_record_on_any_partition_ends_the_wait() {
    let (broker, mut producer) = start();
    let topic = producer.create_topic("topic", PARTITIONS, &[]);
    let mut positions: Vec<_> = (0..PARTITIONS).map(|partition| (partition, 0)).collect();
    for written in 0..PARTITIONS {
        let mut consumer = broker.connect();
        let pending = consumer.send(&waiting(&topic, &positions, 1));
        consumer.assert_silent();
        producer
            .produce(&topic, written, batches::of(&["a"]))
            .unwrap();
        positions[written as usize].1 = 1;

        let response = consumer.receive(pending);
        let expected = (0..PARTITIONS).map(|partition| {
            (
                partition,
                Ok(if partition == written {
                    vec![0]
                } else {
                    vec![]
                }),
            )
        });
        assert_eq!(served(&response), expected.collect::<Vec<_>>());
        assert!(
            partitions(&response)
                .map(watermarks)
                .eq(positions.iter().map(|&(_, end)| [end, end, 0]))
        );
    }
}

#[test]
fn the_minimum_counts_bytes_over_all_partitions() {
    let (broker, mut producer) = start();
    let topic = producer.create_topic("topic", PARTITIONS, &[]);
    let batch = batches::sized(1000);
    let positions: Vec<_> = (0..PARTITIONS).map(|partition| (partition, 0)).collect();
    producer.produce(&topic, 0, batch.clone()).unwrap();

    let mut consumer = broker.connect();
    let pending = consumer.send(&waiting(
        &topic,
        &positions,
        PARTITIONS * i32::try_from(batch.len()).unwrap(),
    ));
    for partition in 1..PARTITIONS {
        consumer.assert_silent();
        producer.produce(&topic, partition, batch.clone()).unwrap();
    }
    let expected: Vec<_> = (0..PARTITIONS)
        .map(|partition| (partition, Ok(vec![0])))
        .collect();
    assert_eq!(served(&consumer.receive(pending)), expected);
}

#[test]
fn when_the_time_is_up_the_answer_has_what_there_is() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 2, &[]);
    client.produce(&topic, 1, batches::of(&["a"])).unwrap();
    let began = Instant::now();
    let response = client.call(&waiting(&topic, &[(0, 0), (1, 0)], 1 << 20).with_max_wait_ms(200));
    // Timers count in whole milliseconds.
    assert!(began.elapsed() >= Duration::from_millis(198));
    assert_eq!(served(&response), [(0, Ok(vec![])), (1, Ok(vec![0]))]);
    assert!(
        partitions(&response)
            .map(watermarks)
            .eq([[0, 0, 0], [1, 1, 0]])
    );
}

#[test]
fn some_requests_do_not_wait() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 2, &[]);
    let idle = || (0, Ok(vec![]));
    for (request, expected) in [
        (waiting(&topic, &[(0, 0)], 0), vec![idle()]),
        (waiting(&topic, &[(0, 0)], -1), vec![idle()]),
        (
            waiting(&topic, &[(0, 0)], 1).with_max_wait_ms(-1),
            vec![idle()],
        ),
        (waiting(&topic, &[], 1), vec![]),
        (
            waiting(&topic, &[(0, 0), (1, 7)], 1),
            vec![idle(), (1, Err(OffsetOutOfRange))],
        ),
        (
            waiting(&topic, &[(2, 0)], 1),
            vec![(2, Err(UnknownTopicOrPartition))],
        ),
    ] {
        assert_eq!(served(&client.call(&request)), expected);
    }
}

#[test]
fn one_record_wakes_every_waiting_consumer() {
    let (broker, mut producer) = start();
    let topic = producer.create_topic("topic", 1, &[]);
    let mut consumers: Vec<_> = (0..12).map(|_| broker.connect()).collect();
    let pending: Vec<_> = consumers
        .iter_mut()
        .map(|consumer| consumer.send(&waiting(&topic, &[(0, 0)], 1)))
        .collect();
    consumers[11].assert_silent();
    // Some leave without their answer.
    consumers.truncate(8);
    producer.produce(&topic, 0, batches::of(&["a"])).unwrap();
    for (consumer, pending) in consumers.iter_mut().zip(pending) {
        assert_eq!(served(&consumer.receive(pending)), [(0, Ok(vec![0]))]);
    }
}

#[test]
fn a_record_that_races_with_the_request_is_not_missed() {
    let (broker, mut producer) = start();
    let topic = producer.create_topic("topic", PARTITIONS, &[]);
    let mut consumer = broker.connect();
    let mut positions: Vec<_> = (0..PARTITIONS).map(|partition| (partition, 0)).collect();
    for partition in (0..PARTITIONS).cycle().take(200) {
        let produced = producer.send(&crate::produce::request(
            &topic,
            [(partition, batches::of(&["a"]))],
        ));
        let response = consumer.call(&waiting(&topic, &positions, 1));
        let offset = &mut positions[partition as usize].1;
        assert_eq!(
            served(&response)[partition as usize],
            (partition, Ok(vec![*offset]))
        );
        assert_eq!(
            crate::produce::offsets(&producer.receive(produced)),
            [Ok(*offset)]
        );
        *offset += 1;
    }
}

#[test]
fn deleting_the_topic_ends_the_wait() {
    let (broker, mut admin) = start();
    let topic = admin.create_topic("topic", 1, &[]);
    let mut consumer = broker.connect();
    let pending = consumer.send_at(12, &waiting(&topic, &[(0, 0)], 1));
    consumer.assert_silent();
    admin.delete_topic(&topic);
    let served = served(&consumer.receive(pending));
    assert!(
        matches!(
            served[..],
            [(0, Err(UnknownTopicOrPartition | NotLeaderOrFollower))]
        ),
        "{served:?}"
    );
}
