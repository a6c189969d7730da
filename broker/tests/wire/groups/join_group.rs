//! JoinGroup.

use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;

use super::{Member, subscription};
use crate::prelude::*;

pub fn protocol(name: &str, metadata: Bytes) -> JoinGroupRequestProtocol {
    JoinGroupRequestProtocol::default()
        .with_name(text(name))
        .with_metadata(metadata)
}

pub fn request(group: &GroupId) -> JoinGroupRequest {
    JoinGroupRequest::default()
        .with_group_id(group.clone())
        .with_session_timeout_ms(300_000)
        .with_rebalance_timeout_ms(300_000)
        .with_protocol_type(text("consumer"))
        .with_protocols(vec![protocol("range", subscription(&["subscribed"]))])
}

every_version!(JoinGroup, 0..=9, |client, version| {
    let group = client.group("group");
    let mut member = Member::new(client, &group);
    member.join_version = version;
    let joined = member.join();
    assert!(member.id().starts_with("wire-"), "{joined:?}");
    assert_eq!((joined.generation_id, &joined.leader), (1, &member.id()));
    assert_eq!(joined.protocol_name, Some(text("range")));
    assert_eq!(
        joined.protocol_type,
        (version >= 7).then(|| text("consumer"))
    );
    let members = joined
        .members
        .into_iter()
        .map(|it| (it.member_id, it.metadata));
    assert_eq!(
        Vec::from_iter(members),
        [(member.id(), subscription(&["subscribed"]))]
    );

    let stranger = request(&group).with_member_id(text("stranger"));
    let refused = client.call_at(version, &stranger);
    assert_eq!(outcome(refused.error_code), Err(UnknownMemberId));
    assert_eq!(refused.generation_id, -1);
});

#[test]
fn a_join_that_does_not_fit_is_refused_and_disturbs_nobody() {
    let (_broker, mut client) = start();
    let group = client.group("group");
    let mut member = Member::new(&client, &group).settled();
    let plain = || request(&group);
    for (request, expected) in [
        (request(&GroupId(text(""))), InvalidGroupId),
        (plain().with_session_timeout_ms(1), InvalidSessionTimeout),
        (
            plain().with_session_timeout_ms(1_800_001),
            InvalidSessionTimeout,
        ),
        (
            plain().with_protocol_type(text("connect")),
            InconsistentGroupProtocol,
        ),
        (plain().with_protocols(vec![]), InconsistentGroupProtocol),
        (
            plain().with_protocols(vec![protocol("other", Bytes::new())]),
            InconsistentGroupProtocol,
        ),
    ] {
        assert_eq!(
            outcome(client.call(&request).error_code),
            Err(expected),
            "{request:?}"
        );
    }
    assert_eq!(member.heartbeat(), Ok(()));
}

#[test]
fn the_leader_gets_every_members_bytes_for_the_protocol_that_all_know() {
    let (_broker, mut client) = start();
    let group = client.group("group");
    let offering = |protocols: &[(&str, &'static str)]| {
        let mut member = Member::new(&client, &group);
        let protocols = protocols
            .iter()
            .map(|&(name, bytes)| protocol(name, bytes.into()));
        member.request.protocol_type = text("connect");
        member.request.protocols = protocols.collect();
        member
    };
    let mut first = offering(&[("sessioned", "a"), ("compatible", "b")]).settled();
    let mut second = offering(&[("compatible", "c"), ("default", "d")]);
    let [leader, follower] = first.admit(&mut second);
    for joined in [&leader, &follower] {
        assert_eq!((joined.generation_id, &joined.leader), (2, &first.id()));
        assert_eq!(joined.protocol_name, Some(text("compatible")));
    }
    assert_eq!(follower.members, []);
    let mut members = Vec::from_iter(
        leader
            .members
            .into_iter()
            .map(|it| (it.metadata, it.member_id)),
    );
    members.sort();
    assert_eq!(
        members,
        [("b".into(), first.id()), ("c".into(), second.id())]
    );
}

#[test]
fn a_static_member_returns_to_a_stable_group_without_a_rebalance() {
    let (_broker, mut client) = start();
    let group = client.group("group");
    let mut leader = Member::new_static(&client, &group, "one").settled();
    let mut follower = Member::new_static(&client, &group, "two");
    leader.settle_with(&mut follower);

    for (instance, earlier, assignment) in [
        ("one", &mut leader, "first"),
        ("two", &mut follower, "second"),
    ] {
        let mut returned = Member::new_static(&client, &group, instance);
        let joined = returned.join();
        assert_eq!(
            (joined.generation_id, joined.skip_assignment),
            (2, instance == "one")
        );
        assert_eq!(returned.sync(&[]), Ok(assignment.into()));
        assert_eq!(earlier.heartbeat(), Err(FencedInstanceId));
        assert_eq!(returned.heartbeat(), Ok(()));
    }
}

/// The leader is about to assign partitions to the member's old id.
#[test]
fn a_static_member_that_returns_before_the_leaders_sync_starts_another_rebalance() {
    let (_broker, mut client) = start();
    let group = client.group("group");
    let mut leader = Member::new(&client, &group).settled();
    let mut earlier = Member::new_static(&client, &group, "instance");
    leader.admit(&mut earlier);

    let mut returned = Member::new_static(&client, &group, "instance");
    returned.request.protocols[0].metadata = subscription(&["another"]);
    let pending = returned.begin_join();
    leader.await_rebalance();
    assert_eq!(
        leader.sync(&[(earlier.id(), "lost")]),
        Err(RebalanceInProgress)
    );
    let members = leader.join().members;
    assert_eq!(returned.end_join(pending).generation_id, 3);
    let listed = members
        .into_iter()
        .find(|it| it.group_instance_id.is_some())
        .unwrap();
    assert_eq!(
        (listed.member_id, listed.metadata),
        (returned.id(), subscription(&["another"]))
    );
    assert_eq!(earlier.sync(&[]), Err(FencedInstanceId));
}

#[test]
fn a_member_stays_in_the_rebalance_when_its_connection_goes() {
    let (_broker, mut client) = start();
    let group = client.group("group");
    let mut leader = Member::new(&client, &group).settled();
    let mut other = Member::new(&client, &group);
    other.begin_join();
    leader.await_rebalance();
    other.client = client.connect_again();
    assert_eq!(leader.join().members.len(), 2);
    assert_eq!(other.join().generation_id, 2);
}
