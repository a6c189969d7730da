//! LeaveGroup.

use kafka_protocol::messages::leave_group_request::MemberIdentity;

use super::Member;
use crate::prelude::*;

fn identity(member: &str, instance: Option<&str>) -> MemberIdentity {
    MemberIdentity::default()
        .with_member_id(text(member))
        .with_group_instance_id(instance.map(text))
}

pub fn request(version: i16, group: &GroupId, member: &str) -> LeaveGroupRequest {
    let request = LeaveGroupRequest::default().with_group_id(group.clone());
    match version {
        ..3 => request.with_member_id(text(member)),
        _ => request.with_members(vec![identity(member, None)]),
    }
}

fn leave(client: &mut Client, version: i16, group: &GroupId, member: &str) -> Outcome {
    let response = client.call_at(version, &request(version, group, member));
    outcome(response.error_code)?;
    assert_eq!(response.members.len(), usize::from(version >= 3));
    response
        .members
        .iter()
        .try_for_each(|it| outcome(it.error_code))
}

impl Member {
    pub fn leave(&mut self) -> Outcome {
        leave(
            &mut self.client,
            5,
            &self.request.group_id,
            &self.request.member_id,
        )
    }
}

every_version!(LeaveGroup, 0..=5, |client, version| {
    let (group, absent) = (client.group("group"), client.group("absent"));
    let mut leader = Member::new(client, &group).settled();
    let mut other = Member::new(client, &group);
    leader.settle_with(&mut other);
    assert_eq!(
        leave(client, version, &absent, &other.id()),
        Err(UnknownMemberId)
    );
    assert_eq!(leave(client, version, &group, &other.id()), Ok(()));
    assert_eq!(
        leave(client, version, &group, &other.id()),
        Err(UnknownMemberId)
    );
    assert_eq!(leader.heartbeat(), Err(RebalanceInProgress));
    assert_eq!(leader.join().members.len(), 1);
});

#[test]
fn an_operator_removes_static_members_by_their_instance_ids() {
    let (_broker, mut client) = start();
    let group = client.group("group");
    let mut kept = Member::new_static(&client, &group, "kept").settled();
    let mut removed = Member::new_static(&client, &group, "removed");
    kept.settle_with(&mut removed);
    let members = vec![
        identity("", Some("removed")),
        identity("", Some("absent")),
        identity("stranger", Some("kept")),
    ];
    let response = client.call(&request(5, &group, "").with_members(members));
    let outcomes = response.members.iter().map(|it| outcome(it.error_code));
    assert_eq!(
        Vec::from_iter(outcomes),
        [Ok(()), Err(UnknownMemberId), Err(FencedInstanceId)]
    );
    assert_eq!(removed.heartbeat(), Err(UnknownMemberId));
    assert_eq!(kept.heartbeat(), Err(RebalanceInProgress));
}
