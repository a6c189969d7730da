//! InitProducerId, without a transactional id.

use std::collections::BTreeSet;

use crate::prelude::*;
use crate::support::wait_for;

pub fn request() -> InitProducerIdRequest {
    InitProducerIdRequest::default()
        .with_transactional_id(None)
        .with_transaction_timeout_ms(i32::MAX)
}

impl Client {
    pub fn new_producer(&mut self) -> i64 {
        let response = wait_for("a producer id", || {
            let response = self.call(&request());
            // Kafka answers so while it gets its first block of ids.
            let loading = self.kind == Kind::Kafka
                && outcome(response.error_code) == Err(CoordinatorLoadInProgress);
            (!loading).then_some(response)
        });
        assert_eq!(
            (outcome(response.error_code), response.producer_epoch),
            (Ok(()), 0)
        );
        response.producer_id.0
    }
}

every_version!(InitProducerId, 0..=5, |client, version| {
    let earlier = client.new_producer();
    // A producer that names its old id gets a new one all the same.
    let request = match version {
        ..3 => request(),
        _ => request()
            .with_producer_id(ProducerId(earlier))
            .with_producer_epoch(7),
    };
    let response = client.call_at(version, &request);
    assert_eq!(
        (outcome(response.error_code), response.producer_epoch),
        (Ok(()), 0)
    );
    assert!(response.producer_id.0 >= 0 && response.producer_id.0 != earlier);
});

#[test]
fn no_id_is_given_twice() {
    let (broker, _) = start();
    let mut clients: Vec<_> = (0..6).map(|_| broker.connect()).collect();
    // More than one block of a thousand ids, over connections on every shard.
    let ids: BTreeSet<i64> = (0..1200)
        .map(|turn| clients[turn % 6].new_producer())
        .collect();
    assert_eq!(ids.len(), 1200);
}

#[test]
fn half_an_identity_or_an_empty_transactional_id_is_invalid() {
    let (_broker, mut client) = start();
    for request in [
        request().with_producer_id(ProducerId(5)),
        request().with_producer_epoch(0),
        request().with_transactional_id(Some(TransactionalId(text("")))),
    ] {
        let response = client.call(&request);
        assert_eq!(
            outcome(response.error_code),
            Err(InvalidRequest),
            "{request:?}"
        );
        assert_eq!((response.producer_id.0, response.producer_epoch), (-1, -1));
    }
}

#[test]
fn a_transactional_id_gets_no_producer_id_without_a_coordinator() {
    let (_broker, mut client) = start();
    let request = request()
        .with_transactional_id(Some(TransactionalId(text(&client.own("id")))))
        .with_transaction_timeout_ms(1000);
    let response = client.call(&request);
    // Klamm has no transactions, and says so with a code that clients do not retry.
    let expected = match client.kind {
        Kind::Klamm => UnsupportedVersion,
        Kind::Kafka => NotCoordinator,
    };
    assert_eq!(
        (outcome(response.error_code), response.producer_id.0),
        (Err(expected), -1)
    );
}
