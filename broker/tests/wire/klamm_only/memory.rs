//! Clients that would hold on to the broker's memory.

use std::io::Write;

use super::{MIB, Target};
use crate::prelude::*;
use crate::produce::{offsets, request};

const SMALL_BUDGET: [&str; 2] = ["memory.budget.bytes=33554432", "log.cache.bytes=4194304"];

#[test]
fn stalled_half_frames_hold_up_nobody_else() {
    let mut target = Target::start(&SMALL_BUDGET);
    let topic = target.client.create_topic("topic", 1, &[]);
    let large = request(&topic, [(0, batches::sized(1_000_000))]);
    // Together they announce several times the budget.
    let mut stalled: Vec<_> = [1, 4, 8, 100, 20_000]
        .into_iter()
        .cycle()
        .take(150)
        .map(|sent_bytes| {
            let mut client = target.broker.connect();
            let (mut frame, pending) = client.prepare(13, &large);
            let rest = frame.split_off(sent_bytes);
            client.write(&frame);
            (client, rest, pending)
        })
        .collect();
    stalled[149].0.assert_silent();
    target.assert_serving();
    assert_eq!(offsets(&target.client.call(&large)), [Ok(0)]);

    // One that was only slow is still served.
    let (mut client, rest, pending) = stalled.swap_remove(0);
    client.write(&rest);
    assert_eq!(offsets(&client.receive(pending)), [Ok(1)]);
    target.assert_unharmed(64 * MIB);
}

#[test]
fn abandoned_frames_give_their_memory_back() {
    let mut target = Target::start(&SMALL_BUDGET);
    let topic = target.client.create_topic("topic", 1, &[]);
    let large = request(&topic, [(0, batches::sized(1_000_000))]);
    for _ in 0..150 {
        let mut client = target.broker.connect();
        let (frame, _) = client.prepare(13, &large);
        client.write(&frame[..frame.len() - 1]);
    }
    assert_eq!(offsets(&target.client.call(&large)), [Ok(0)]);
    target.assert_unharmed(64 * MIB);
}

#[test]
fn many_big_producers_make_progress_on_a_small_budget() {
    const PRODUCERS: i32 = 24;
    const REQUESTS: i64 = 8;
    let mut target = Target::start(&SMALL_BUDGET);
    let topic = target.client.create_topic("topic", PRODUCERS, &[]);
    let batch = batches::sized(1_000_000);
    std::thread::scope(|scope| {
        for partition in 0..PRODUCERS {
            let mut client = target.broker.connect();
            let request = request(&topic, [(partition, batch.clone())]);
            scope.spawn(move || {
                let pending: Vec<_> = (0..REQUESTS).map(|_| client.send(&request)).collect();
                for (offset, pending) in (0..).zip(pending) {
                    assert_eq!(offsets(&client.receive(pending)), [Ok(offset)]);
                }
            });
        }
        target.assert_serving();
    });
    target.assert_unharmed(96 * MIB);
}

#[test]
fn a_request_larger_than_the_budget_is_served() {
    let mut target = Target::start(&SMALL_BUDGET);
    let topic = target.client.create_topic("topic", 40, &[]);
    let batch = batches::sized(1_000_000);
    let response = target.client.call(&request(
        &topic,
        (0..40).map(|partition| (partition, batch.clone())),
    ));
    assert_eq!(offsets(&response), [Ok(0); 40]);
    target.assert_unharmed(160 * MIB);
}

#[test]
fn consumers_that_never_read_hold_up_nobody_else() {
    let mut target = Target::start(&SMALL_BUDGET);
    let topic = target.client.create_topic("topic", 1, &[]);
    for _ in 0..4 {
        target
            .client
            .produce(&topic, 0, batches::sized(1_000_000))
            .unwrap();
    }
    let deaf: Vec<_> = (0..12)
        .map(|_| {
            let mut client = target.broker.connect();
            let (frame, _) = client.prepare(18, &crate::fetch::request(&topic, &[(0, 0)]));
            client.writer().write_all(&frame.repeat(100)).unwrap();
            // The broker has begun on them when the first answer is here.
            assert!(client.read_frame().is_some());
            client
        })
        .collect();
    assert_eq!(
        target.client.produce(&topic, 0, batches::sized(1_000_000)),
        Ok(4)
    );
    assert_eq!(target.client.batches(&topic, 0, 0).len(), 5);
    target.assert_unharmed(96 * MIB);
    drop(deaf);
}
