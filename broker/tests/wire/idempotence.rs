//! Produce from an idempotent producer. `restarts` has what must outlive the process.

use crate::batches::sequenced;
use crate::prelude::*;
use crate::produce::{offsets, request};

/// Epoch, first sequence and record count.
type Batch = (i16, i32, usize);

/// Sends each batch from one producer to a new topic, and gives the log's end.
#[track_caller]
fn check(steps: &[(Batch, Outcome<i64>)]) -> i64 {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 1, &[]);
    let producer = client.new_producer();
    for (step, &((epoch, sequence, count), expected)) in steps.iter().enumerate() {
        assert_eq!(
            client.produce(&topic, 0, sequenced(producer, epoch, sequence, count)),
            expected,
            "step {step}"
        );
    }
    client.end_offset(&topic, 0).unwrap()
}

#[test]
fn each_of_the_last_five_batches_may_be_sent_again() {
    let written = (0..6).map(|batch| ((0, batch * 2, 2), Ok(i64::from(batch) * 2)));
    let mut steps: Vec<_> = written.clone().chain(written.skip(1)).collect();
    steps.push(((0, 0, 2), Err(OutOfOrderSequenceNumber)));
    assert_eq!(check(&steps), 12);
}

#[test]
fn a_gap_or_an_overlap_is_out_of_order() {
    let end = check(&[
        ((0, 0, 3), Ok(0)),
        ((0, 4, 1), Err(OutOfOrderSequenceNumber)),
        ((0, 2, 2), Err(OutOfOrderSequenceNumber)),
        ((0, 0, 2), Err(OutOfOrderSequenceNumber)),
        ((0, 3, 1), Ok(3)),
    ]);
    assert_eq!(end, 4);
}

#[test]
fn a_new_epoch_starts_at_zero_and_fences_the_old() {
    let end = check(&[
        ((0, 0, 1), Ok(0)),
        ((1, 1, 1), Err(OutOfOrderSequenceNumber)),
        ((2, 0, 1), Ok(1)),
        ((0, 0, 1), Err(InvalidProducerEpoch)),
        ((1, 1, 1), Err(InvalidProducerEpoch)),
        ((2, 0, 1), Ok(1)),
    ]);
    assert_eq!(end, 2);
}

#[test]
fn an_unknown_producer_may_start_anywhere() {
    assert_eq!(check(&[((3, 17, 1), Ok(0)), ((3, 18, 1), Ok(1))]), 2);
}

#[test]
fn sequences_wrap_between_batches() {
    assert_eq!(
        check(&[((0, i32::MAX - 1, 2), Ok(0)), ((0, 0, 1), Ok(2))]),
        3
    );
}

#[test]
fn sequences_wrap_inside_a_batch() {
    assert_eq!(
        check(&[
            ((0, i32::MAX, 3), Ok(0)),
            ((0, i32::MAX, 3), Ok(0)),
            ((0, 2, 1), Ok(3))
        ]),
        4
    );
}

#[test]
fn sequences_are_per_producer_and_partition() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 2, &[]);
    for (offset, producer) in [(0, client.new_producer()), (1, client.new_producer())] {
        for partition in 0..2 {
            assert_eq!(
                client.produce(&topic, partition, sequenced(producer, 0, 0, 1)),
                Ok(offset)
            );
        }
    }
}

#[test]
fn a_refused_batch_does_not_use_up_its_sequence() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 1, &[]);
    let producer = client.new_producer();
    assert_eq!(
        client.produce(&topic, 0, sequenced(producer, 0, 0, 1)),
        Ok(0)
    );
    assert_eq!(
        client.produce(&topic, 0, batches::damaged(&sequenced(producer, 0, 1, 2))),
        Err(CorruptMessage)
    );
    assert_eq!(
        client.produce(&topic, 0, sequenced(producer, 0, 1, 1)),
        Ok(1)
    );
}

#[test]
fn a_retry_that_races_with_the_original_is_written_once() {
    let (broker, mut client) = start();
    let topic = client.create_topic("topic", 1, &[]);
    let producer = client.new_producer();
    let mut connections = [broker.connect(), broker.connect(), broker.connect()];
    for sequence in 0..30 {
        let request = request(&topic, [(0, sequenced(producer, 0, sequence, 1))]);
        let pending = connections
            .each_mut()
            .map(|connection| connection.send(&request));
        for (connection, pending) in connections.iter_mut().zip(pending) {
            assert_eq!(offsets(&connection.receive(pending)), [Ok(sequence.into())]);
            // Whichever copy is acknowledged first, the record is committed by then.
            assert_eq!(
                connection.end_offset(&topic, 0),
                Ok(i64::from(sequence) + 1)
            );
        }
    }
}

#[test]
fn a_producer_is_remembered_after_its_records_are_deleted() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 1, &[]);
    let producer = client.new_producer();
    client
        .produce(&topic, 0, sequenced(producer, 0, 0, 2))
        .unwrap();
    assert_eq!(client.delete_records(&topic, 0, 2), Ok(2));
    assert_eq!(
        client.produce(&topic, 0, sequenced(producer, 0, 5, 1)),
        Err(OutOfOrderSequenceNumber)
    );
    assert_eq!(
        client.produce(&topic, 0, sequenced(producer, 0, 2, 1)),
        Ok(2)
    );
}

#[test]
fn a_forgotten_producer_carries_on_from_any_sequence() {
    let broker = Broker::dedicated(&[
        "producer.id.expiration.ms=1",
        "producer.id.expiration.check.interval.ms=50",
        "log.retention.check.interval.ms=50",
    ]);
    let mut client = broker.connect();
    let topic = client.create_topic("topic", 1, &[]);
    let producer = client.new_producer();
    assert_eq!(
        client.produce(&topic, 0, sequenced(producer, 0, 0, 1)),
        Ok(0)
    );
    let result = crate::support::wait_for("the producer to be forgotten", || {
        Some(client.produce(&topic, 0, sequenced(producer, 0, 9, 1)))
            .filter(|&result| result != Err(OutOfOrderSequenceNumber))
    });
    assert_eq!(result, Ok(1));
}
