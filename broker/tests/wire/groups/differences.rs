//! "Differences from Kafka" in docs/groups.md: each test asserts what each broker does.

use kafka_protocol::protocol::Request;

use super::{Member, join_group};
use crate::client::Pending;
use crate::prelude::*;

/// The reply to a request that a later one has replaced, which only Klamm gives.
#[track_caller]
fn assert_superseded<R: Request>(
    client: &mut Client,
    pending: Pending<R>,
    error_code: impl Fn(R::Response) -> i16,
) {
    match client.kind {
        Kind::Kafka => client.assert_silent(),
        Kind::Klamm => assert_eq!(
            outcome(error_code(client.receive(pending))),
            Err(RebalanceInProgress)
        ),
    }
}

#[test]
fn a_second_join_or_sync_takes_the_place_of_one_that_waits() {
    let (_broker, mut client) = start();
    let group = client.group("group");
    let mut leader = Member::new(&client, &group).settled();
    let mut other = Member::new(&client, &group);
    let first = other.begin_join();
    leader.await_rebalance();
    let mut earlier = std::mem::replace(&mut other.client, client.connect_again());
    let second = other.begin_join();
    other.client.assert_silent();
    leader.join();
    other.end_join(second);
    assert_superseded(&mut earlier, first, |it| it.error_code);

    let first = client.send(&other.sync_request(&[]));
    client.assert_silent();
    let second = other.client.send(&other.sync_request(&[]));
    other.client.assert_silent();
    assert_eq!(leader.sync(&[(other.id(), "all")]), Ok(Bytes::new()));
    assert_eq!(other.client.receive(second).assignment, "all");
    assert_superseded(&mut client, first, |it| it.error_code);
}

#[test]
fn the_client_id_of_a_static_member_that_has_restarted() {
    let (_broker, mut client) = start();
    let group = client.group("group");
    Member::new_static(&client, &group, "instance").settled();
    let mut returned = Member::new_static(&client, &group, "instance");
    returned.client.id = "restarted";
    returned.join();
    let expected = match client.kind {
        Kind::Kafka => "wire",
        Kind::Klamm => "restarted",
    };
    let members = client.describe_group(&group).unwrap().members;
    assert_eq!(members[0].client_id.as_str(), expected);
}

#[test]
fn what_a_first_join_without_a_protocol_leaves() {
    let (_broker, mut client) = start();
    let group = client.group("group");
    let refused = client.call(&join_group::request(&group).with_protocols(vec![]));
    assert_eq!(outcome(refused.error_code), Err(InconsistentGroupProtocol));
    let expected = match client.kind {
        Kind::Kafka => Ok(("Empty".into(), 0)),
        Kind::Klamm => Err(GroupIdNotFound),
    };
    assert_eq!(client.group_state(&group), expected);
}
