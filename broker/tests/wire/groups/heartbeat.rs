//! Heartbeat.

use super::Member;
use crate::prelude::*;

impl Member {
    fn heartbeat_request(&self) -> HeartbeatRequest {
        HeartbeatRequest::default()
            .with_group_id(self.request.group_id.clone())
            .with_member_id(self.id())
            .with_group_instance_id(self.request.group_instance_id.clone())
            .with_generation_id(self.generation)
    }

    pub fn heartbeat(&mut self) -> Outcome {
        outcome(self.client.call(&self.heartbeat_request()).error_code)
    }
}

every_version!(Heartbeat, 0..=4, |client, version| {
    let (group, absent) = (client.group("group"), client.group("absent"));
    let member = Member::new(client, &group).settled();
    let plain = || member.heartbeat_request();
    for (request, expected) in [
        (plain(), Ok(())),
        (plain().with_generation_id(0), Err(IllegalGeneration)),
        (
            plain().with_member_id(text("stranger")),
            Err(UnknownMemberId),
        ),
        (plain().with_group_id(absent), Err(UnknownMemberId)),
        (
            plain().with_group_id(GroupId(text(""))),
            Err(InvalidGroupId),
        ),
    ] {
        let response = client.call_at(version, &request);
        assert_eq!(outcome(response.error_code), expected, "{request:?}");
    }
});

#[test]
fn a_heartbeat_fails_while_members_join_and_a_commit_while_they_sync() {
    let (_broker, mut client) = start();
    let (group, topic) = (client.group("group"), client.create_topic("topic", 1, &[]));
    let mut leader = Member::new(&client, &group).settled();
    let mut other = Member::new(&client, &group);
    let pending = other.begin_join();
    leader.await_rebalance();
    assert_eq!(leader.commit(&topic, 1), Ok(()));

    leader.join();
    other.end_join(pending);
    assert_eq!(leader.heartbeat(), Ok(()));
    assert_eq!(leader.commit(&topic, 2), Err(RebalanceInProgress));
    assert_eq!(client.offset(&group, &topic, 0), Ok(1));
}
