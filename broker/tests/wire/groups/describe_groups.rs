//! DescribeGroups.

use kafka_protocol::messages::describe_groups_response::DescribedGroup;

use super::{Member, subscription};
use crate::metadata::NOT_ASKED;
use crate::prelude::*;

/// Every operation on a group, as a set of bits.
pub const GROUP_OPERATIONS: i32 = 0b1101_0100_1000;

pub fn request(groups: &[&GroupId]) -> DescribeGroupsRequest {
    DescribeGroupsRequest::default().with_groups(groups.iter().copied().cloned().collect())
}

impl Client {
    pub fn describe_group(&mut self, group: &GroupId) -> Outcome<DescribedGroup> {
        let described = self.call(&request(&[group])).groups.remove(0);
        outcome(described.error_code).map(|()| described)
    }

    /// A classic group's state and how many members it has.
    pub fn group_state(&mut self, group: &GroupId) -> Outcome<(String, usize)> {
        let described = self.describe_group(group)?;
        Ok((described.group_state.to_string(), described.members.len()))
    }
}

every_version!(DescribeGroups, 0..=6, |client, version| {
    let (group, absent) = (client.group("group"), client.group("absent"));
    let member = Member::new_static(client, &group, "instance").settled();
    let request = request(&[&absent, &group]).with_include_authorized_operations(version >= 3);
    let mut groups = client.call_at(version, &request).groups;
    groups.sort_by(|one, other| one.group_id.cmp(&other.group_id));
    let [missing, stable] = &groups[..] else {
        panic!("{groups:?}")
    };
    let expected = if version >= 6 {
        Err(GroupIdNotFound)
    } else {
        Ok(())
    };
    assert_eq!(
        (outcome(missing.error_code), missing.group_state.as_str()),
        (expected, "Dead")
    );

    assert_eq!(
        (outcome(stable.error_code), &stable.group_id),
        (Ok(()), &group)
    );
    assert_eq!(
        [
            &stable.group_state,
            &stable.protocol_type,
            &stable.protocol_data
        ]
        .map(|it| it.as_str()),
        ["Stable", "consumer", "range"]
    );
    let operations = if version >= 3 {
        GROUP_OPERATIONS
    } else {
        NOT_ASKED
    };
    assert_eq!(stable.authorized_operations, operations);
    let [described] = &stable.members[..] else {
        panic!("{stable:?}")
    };
    assert_eq!(
        [
            &described.member_id,
            &described.client_id,
            &described.client_host
        ]
        .map(|it| it.as_str()),
        [member.id().as_str(), "wire", "/127.0.0.1"]
    );
    assert_eq!(
        described.group_instance_id,
        (version >= 4).then(|| text("instance"))
    );
    assert_eq!(described.member_metadata, subscription(&["subscribed"]));
    assert_eq!(described.member_assignment, "alone");
});

#[test]
fn a_group_is_described_in_each_of_its_states() {
    let (_broker, mut client) = start();
    let group = client.group("group");
    let mut leader = Member::new(&client, &group).settled();
    let mut other = Member::new(&client, &group);
    let pending = other.begin_join();
    leader.await_rebalance();
    assert_eq!(
        client.group_state(&group),
        Ok(("PreparingRebalance".into(), 2))
    );
    leader.join();
    other.end_join(pending);
    assert_eq!(
        client.group_state(&group),
        Ok(("CompletingRebalance".into(), 2))
    );
    assert_eq!([leader.leave(), other.leave()], [Ok(()); 2]);
    assert_eq!(client.group_state(&group), Ok(("Empty".into(), 0)));
}

#[test]
fn klamm_describes_a_group_once_however_often_it_is_named() {
    let (_broker, mut client) = start();
    let group = client.group("group");
    let count = client.call(&request(&[&group; 3])).groups.len();
    assert_eq!(count, if client.kind == Kind::Klamm { 1 } else { 3 });
}
