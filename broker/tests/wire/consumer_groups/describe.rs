//! ConsumerGroupDescribe, and consumer groups in the other APIs that administer groups.

use kafka_protocol::messages::consumer_group_describe_response::{Assignment, DescribedGroup};

use super::Consumer;
use crate::groups::Member;
use crate::prelude::*;

pub fn request(group: &GroupId) -> ConsumerGroupDescribeRequest {
    ConsumerGroupDescribeRequest::default().with_group_ids(vec![group.clone()])
}

impl Client {
    /// With its members in order of id.
    pub(super) fn describe_consumers(&mut self, group: &GroupId) -> Outcome<DescribedGroup> {
        let mut described = self.call(&request(group)).groups.remove(0);
        outcome(described.error_code)?;
        described.members.sort_by_key(|it| it.member_id.clone());
        Ok(described)
    }

    /// The group's type and state.
    pub(super) fn listed(&mut self, group: &GroupId) -> Option<String> {
        let groups = self.call(&ListGroupsRequest::default()).groups;
        let listed = groups.iter().find(|it| it.group_id == *group)?;
        Some(format!("{} {}", listed.group_type, listed.group_state))
    }
}

fn count(assignment: &Assignment) -> usize {
    (assignment
        .topic_partitions
        .iter()
        .map(|it| it.partitions.len()))
    .sum()
}

every_version!(ConsumerGroupDescribe, 0..=1, |client, version| {
    let (group, topic) = (client.prompt_group(), client.create_topic("topic", 2, &[]));
    let mut one = Consumer::new(&group, "one", &topic).of_instance("first");
    one.joining.rack_id = Some(text("north"));
    one.await_count(client, 2);
    Consumer::new(&group, "two", &topic).beat(client).unwrap();
    one.await_count(client, 1);

    let asked = request(&group).with_include_authorized_operations(true);
    let described = client.call_at(version, &asked).groups.remove(0);
    assert_eq!(outcome(described.error_code), Ok(()));
    let texts = [
        &described.group_id,
        &described.group_state,
        &described.assignor_name,
    ];
    assert_eq!(
        texts.map(|it| it.as_str()),
        [group.as_str(), "Reconciling", "uniform"]
    );
    assert_eq!(
        [described.group_epoch, described.assignment_epoch],
        [one.epoch + 1; 2]
    );
    assert_ne!(described.authorized_operations, i32::MIN);
    assert_eq!(described.members.len(), 2);

    let member = (described
        .members
        .iter()
        .find(|it| it.member_id == text("one")))
    .unwrap();
    let texts = [
        &member.instance_id,
        &member.rack_id,
        &member.subscribed_topic_regex,
    ];
    assert_eq!(
        texts.map(|it| it.as_deref()),
        ["first", "north", ""].map(Some)
    );
    assert_eq!(
        (member.member_epoch, member.client_host.as_str()),
        (one.epoch, "/127.0.0.1")
    );
    assert_eq!(member.subscribed_topic_names, [name(&topic.name)]);
    assert_eq!(member.member_type, if version >= 1 { 1 } else { -1 });
    // What it has yet to give up is still its own.
    assert_eq!(
        (count(&member.assignment), count(&member.target_assignment)),
        (2, 1)
    );
    let listed = &member.assignment.topic_partitions[0];
    assert_eq!(
        (listed.topic_id, &listed.topic_name),
        (topic.id, &name(&topic.name))
    );
});

#[test]
fn only_consumer_groups_are_described() {
    let (_broker, client) = &mut start();
    let [missing, classic] = ["missing", "classic"].map(|it| client.group(it));
    Member::new(client, &classic).settled();
    assert_eq!(client.describe_consumers(&missing), Err(GroupIdNotFound));
    assert_eq!(client.describe_consumers(&classic), Err(GroupIdNotFound));
    assert_eq!(
        client.describe_consumers(&GroupId::default()),
        Err(InvalidGroupId)
    );
}

#[test]
fn a_consumer_group_is_listed_and_can_be_deleted_once_empty() {
    let (_broker, client) = &mut start();
    let (group, topic) = (client.prompt_group(), client.create_topic("topic", 1, &[]));
    let mut member = Consumer::new(&group, "one", &topic);
    member.await_count(client, 1);
    member.commit(client, &topic, 0, member.epoch).unwrap();
    assert_eq!(client.listed(&group).unwrap(), "consumer Stable");
    let as_classic =
        client.call(&DescribeGroupsRequest::default().with_groups(vec![group.clone()]));
    assert_eq!(
        outcome(as_classic.groups[0].error_code),
        Err(GroupIdNotFound)
    );

    let deleting = DeleteGroupsRequest::default().with_groups_names(vec![group.clone()]);
    assert_eq!(
        outcome(client.call(&deleting).results[0].error_code),
        Err(NonEmptyGroup)
    );
    member.send(client, &member.bare(-1)).unwrap();
    assert_eq!(client.listed(&group).unwrap(), "consumer Empty");
    assert_eq!(client.commit(&group, &topic, 9), Ok(()));
    assert_eq!(
        outcome(client.call(&deleting).results[0].error_code),
        Ok(())
    );
    assert_eq!(
        (client.listed(&group), client.all_offsets(&group)),
        (None, Ok(Vec::new()))
    );
}
