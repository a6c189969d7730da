//! SyncGroup.

use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::protocol::StrBytes;

use super::Member;
use crate::prelude::*;

pub fn request(group: &GroupId, assignments: &[(StrBytes, &str)]) -> SyncGroupRequest {
    let assignments = assignments.iter().map(|(member, bytes)| {
        SyncGroupRequestAssignment::default()
            .with_member_id(member.clone())
            .with_assignment(Bytes::copy_from_slice(bytes.as_bytes()))
    });
    SyncGroupRequest::default()
        .with_group_id(group.clone())
        .with_protocol_type(Some(text("consumer")))
        .with_protocol_name(Some(text("range")))
        .with_assignments(assignments.collect())
}

impl Member {
    pub fn sync_request(&self, assignments: &[(StrBytes, &str)]) -> SyncGroupRequest {
        request(&self.request.group_id, assignments)
            .with_member_id(self.id())
            .with_group_instance_id(self.request.group_instance_id.clone())
            .with_generation_id(self.generation)
    }

    /// At the last version that need not name the protocol.
    pub fn sync(&mut self, assignments: &[(StrBytes, &str)]) -> Outcome<Bytes> {
        let response = self.client.call_at(4, &self.sync_request(assignments));
        outcome(response.error_code).map(|()| response.assignment)
    }
}

every_version!(SyncGroup, 0..=5, |client, version| {
    let group = client.group("group");
    let mut leader = Member::new(client, &group).settled();
    let mut follower = Member::new(client, &group);
    leader.admit(&mut follower);

    let pending = follower
        .client
        .send_at(version, &follower.sync_request(&[]));
    follower.client.assert_silent();
    let assignments = [
        (follower.id(), "theirs"),
        (leader.id(), "mine"),
        (text("stranger"), "none"),
    ];
    let led = client.call_at(version, &leader.sync_request(&assignments));
    for (response, bytes) in [(led, "mine"), (follower.client.receive(pending), "theirs")] {
        assert_eq!(
            (outcome(response.error_code), response.assignment),
            (Ok(()), bytes.into())
        );
        assert_eq!(
            response.protocol_type,
            (version >= 5).then(|| text("consumer"))
        );
        assert_eq!(
            response.protocol_name,
            (version >= 5).then(|| text("range"))
        );
    }
});

#[test]
fn a_sync_that_does_not_fit_is_refused() {
    let (_broker, mut client) = start();
    let (group, absent) = (client.group("group"), client.group("absent"));
    let member = Member::new(&client, &group).settled();
    let plain = || member.sync_request(&[]);
    for (request, expected) in [
        (plain(), Ok(())),
        (
            plain().with_group_id(GroupId(text(""))),
            Err(InvalidGroupId),
        ),
        (plain().with_group_id(absent), Err(UnknownMemberId)),
        (
            plain().with_member_id(text("stranger")),
            Err(UnknownMemberId),
        ),
        (plain().with_generation_id(2), Err(IllegalGeneration)),
        (
            plain().with_protocol_name(Some(text("other"))),
            Err(InconsistentGroupProtocol),
        ),
        (
            plain().with_protocol_type(None),
            Err(InconsistentGroupProtocol),
        ),
    ] {
        assert_eq!(
            outcome(client.call(&request).error_code),
            expected,
            "{request:?}"
        );
    }
}

#[test]
fn a_member_that_the_leader_leaves_out_gets_no_bytes() {
    let (_broker, mut client) = start();
    let group = client.group("group");
    let mut leader = Member::new(&client, &group).settled();
    let mut follower = Member::new(&client, &group);
    leader.admit(&mut follower);
    assert_eq!(leader.sync(&[(leader.id(), "all")]), Ok("all".into()));
    assert_eq!(follower.sync(&[]), Ok(Bytes::new()));
}

#[test]
fn a_waiting_follower_hears_that_its_leader_has_left() {
    let (_broker, mut client) = start();
    let group = client.group("group");
    let mut leader = Member::new(&client, &group).settled();
    let mut follower = Member::new(&client, &group);
    leader.admit(&mut follower);
    let pending = follower.client.send(&follower.sync_request(&[]));
    follower.client.assert_silent();
    assert_eq!(leader.leave(), Ok(()));
    assert_eq!(
        outcome(follower.client.receive(pending).error_code),
        Err(RebalanceInProgress)
    );
    assert_eq!(follower.join().leader, follower.id());
}
