//! Incremental fetch sessions.

use kafka_protocol::messages::fetch_request::ForgottenTopic;

use crate::fetch::{partitions, request, served, watermarks};
use crate::fetch_waiting::waiting;
use crate::prelude::*;

struct Session {
    version: i16,
    id: i32,
    epoch: i32,
}

impl Session {
    /// Opens a session at the start of the first `count` partitions.
    fn open(client: &mut Client, version: i16, topic: &Topic, count: i32) -> Self {
        let positions: Vec<_> = (0..count).map(|partition| (partition, 0)).collect();
        let response = client.call_at(version, &request(topic, &positions).with_session_epoch(0));
        assert_eq!(served(&response).len(), positions.len());
        assert_ne!(response.session_id, 0);
        Self {
            version,
            id: response.session_id,
            epoch: 0,
        }
    }

    fn next(&mut self, request: FetchRequest) -> FetchRequest {
        self.epoch += 1;
        request
            .with_session_id(self.id)
            .with_session_epoch(self.epoch)
    }

    fn call(&mut self, client: &mut Client, request: FetchRequest) -> FetchResponse {
        let response = client.call_at(self.version, &self.next(request));
        assert_eq!(
            (outcome(response.error_code), response.session_id),
            (Ok(()), self.id)
        );
        response
    }
}

fn unchanged() -> FetchRequest {
    FetchRequest::default()
}

#[test]
fn a_session_reports_only_what_changed() {
    let (_broker, mut client) = start();
    for version in 7..=18 {
        let topic = client.create_topic(&format!("v{version}"), 4, &[]);
        let mut session = Session::open(&mut client, version, &topic, 3);
        assert_eq!(session.call(&mut client, unchanged()).responses, []);

        // Records are offered until the client moves on.
        client.produce(&topic, 1, batches::of(&["a"])).unwrap();
        for _ in 0..2 {
            assert_eq!(
                served(&session.call(&mut client, unchanged())),
                [(1, Ok(vec![0]))]
            );
        }
        assert_eq!(
            served(&session.call(&mut client, request(&topic, &[(1, 1)]))),
            []
        );

        // A new log start is news, and so is a partition that joins.
        client.delete_records(&topic, 1, 1).unwrap();
        let response = session.call(&mut client, request(&topic, &[(3, 0)]));
        assert_eq!(served(&response), [(1, Ok(vec![])), (3, Ok(vec![]))]);
        assert!(
            partitions(&response)
                .map(watermarks)
                .eq([[1, 1, 1], [0, 0, 0]])
        );

        for partition in [0, 3] {
            client
                .produce(&topic, partition, batches::of(&["b"]))
                .unwrap();
        }
        let forgotten = ForgottenTopic::default()
            .with_topic(name(&topic.name))
            .with_topic_id(topic.id)
            .with_partitions(vec![0, 9]);
        let response = session.call(
            &mut client,
            unchanged().with_forgotten_topics_data(vec![forgotten]),
        );
        assert_eq!(served(&response), [(3, Ok(vec![0]))]);
    }
}

#[test]
fn an_error_is_reported_every_time_and_so_is_the_recovery() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 2, &[]);
    let mut session = Session::open(&mut client, 18, &topic, 2);
    for request in [request(&topic, &[(1, 5)]), unchanged()] {
        assert_eq!(
            served(&session.call(&mut client, request)),
            [(1, Err(OffsetOutOfRange))]
        );
    }
    assert_eq!(
        served(&session.call(&mut client, request(&topic, &[(1, 0)]))),
        [(1, Ok(vec![]))]
    );
}

#[test]
fn a_wrong_id_epoch_or_kind_of_topic_reference_fails_the_request() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 1, &[]);
    let mut session = Session::open(&mut client, 13, &topic, 1);
    for (version, id, epoch, expected) in [
        (13, session.id ^ 0x4000, 1, FetchSessionIdNotFound),
        (13, 0, 1, FetchSessionIdNotFound),
        (13, session.id, 2, InvalidFetchSessionEpoch),
        (13, session.id, -2, InvalidFetchSessionEpoch),
        (12, session.id, 1, FetchSessionTopicIdError),
    ] {
        let response = client.call_at(
            version,
            &request(&topic, &[(0, 0)])
                .with_session_id(id)
                .with_session_epoch(epoch),
        );
        assert_eq!(
            (
                outcome(response.error_code),
                response.session_id,
                response.responses
            ),
            (Err(expected), 0, vec![])
        );
    }
    assert_eq!(served(&session.call(&mut client, unchanged())), []);
}

#[test]
fn a_full_request_ends_the_session_that_it_names() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 1, &[]);
    for epoch in [-1, 0] {
        let mut session = Session::open(&mut client, 18, &topic, 1);
        session.call(&mut client, unchanged());
        let response = client.call(
            &request(&topic, &[(0, 0)])
                .with_session_id(session.id)
                .with_session_epoch(epoch),
        );
        assert_eq!(served(&response), [(0, Ok(vec![]))]);
        assert_eq!(response.session_id != 0, epoch == 0);
        assert_eq!(
            outcome(client.call(&session.next(unchanged())).error_code),
            Err(FetchSessionIdNotFound)
        );
    }
}

#[test]
fn partitions_take_turns_when_the_limit_admits_only_one() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 4, &[]);
    let mut session = Session::open(&mut client, 18, &topic, 4);
    for partition in 0..4 {
        client
            .produce(&topic, partition, batches::of(&["a"]))
            .unwrap();
    }
    for turn in (0..4).cycle().take(8) {
        let mut served = served(&session.call(&mut client, unchanged().with_max_bytes(1)));
        served.retain(|(_, batches)| *batches != Ok(vec![]));
        assert_eq!(served, [(turn, Ok(vec![0]))]);
    }
}

#[test]
fn a_session_waits_on_all_of_its_partitions() {
    let (broker, mut producer) = start();
    let topic = producer.create_topic("topic", 4, &[]);
    let mut consumer = broker.connect();
    let mut session = Session::open(&mut consumer, 18, &topic, 4);
    let mut moved = vec![];
    for partition in 0..4 {
        let pending = consumer.send(&session.next(waiting(&topic, &moved, 1)));
        consumer.assert_silent();
        producer
            .produce(&topic, partition, batches::of(&["a"]))
            .unwrap();
        assert_eq!(
            served(&consumer.receive(pending)),
            [(partition, Ok(vec![0]))]
        );
        moved = vec![(partition, 1)];
    }
}

#[test]
fn a_session_never_reads_a_new_topic_under_the_old_id() {
    let (_broker, mut client) = start();
    let old = client.create_topic("topic", 1, &[]);
    let mut session = Session::open(&mut client, 18, &old, 1);
    client.delete_topic(&old);
    let new = client.create_topic("topic", 1, &[]);
    client.produce(&new, 0, batches::of(&["a"])).unwrap();
    let served = served(&session.call(&mut client, unchanged()));
    assert!(
        matches!(served[..], [(0, Err(InconsistentTopicId | UnknownTopicId))]),
        "{served:?}"
    );
}
