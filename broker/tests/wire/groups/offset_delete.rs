//! OffsetDelete.

use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};

use super::{Member, subscription};
use crate::prelude::*;

pub fn request(group: &GroupId, topic: &Topic, partition: i32) -> OffsetDeleteRequest {
    let partition = OffsetDeleteRequestPartition::default().with_partition_index(partition);
    let topic = OffsetDeleteRequestTopic::default()
        .with_name(name(&topic.name))
        .with_partitions(vec![partition]);
    OffsetDeleteRequest::default()
        .with_group_id(group.clone())
        .with_topics(vec![topic])
}

impl Client {
    pub fn delete_offset(&mut self, group: &GroupId, topic: &Topic, partition: i32) -> Outcome {
        let response = self.call(&request(group, topic, partition));
        outcome(response.error_code)?;
        outcome(response.topics[0].partitions[0].error_code)
    }
}

every_version!(OffsetDelete, 0..=0, |client, _| {
    let (group, absent) = (client.group("group"), client.group("absent"));
    let [read, other] = ["read", "other"].map(|label| client.create_topic(label, 1, &[]));
    let mut member = Member::new(client, &group);
    member.request.protocols[0].metadata = subscription(&[&read.name]);
    let mut member = member.settled();
    assert_eq!(
        [&read, &other].map(|topic| member.commit(topic, 3)),
        [Ok(()); 2]
    );

    assert_eq!(
        client.delete_offset(&absent, &read, 0),
        Err(GroupIdNotFound)
    );
    assert_eq!(
        client.delete_offset(&group, &other, 1),
        Err(UnknownTopicOrPartition)
    );
    assert_eq!(
        client.delete_offset(&group, &read, 0),
        Err(GroupSubscribedToTopic)
    );
    assert_eq!(client.delete_offset(&group, &other, 0), Ok(()));
    assert_eq!(
        [&read, &other].map(|it| client.offset(&group, it, 0)),
        [Ok(3), Ok(-1)]
    );

    assert_eq!(member.leave(), Ok(()));
    assert_eq!(client.delete_offset(&group, &read, 0), Ok(()));
    assert_eq!(client.all_offsets(&group), Ok(vec![]));
});

#[test]
fn a_group_of_another_protocol_keeps_its_offsets_while_it_has_members() {
    let (_broker, mut client) = start();
    let (group, topic) = (client.group("group"), client.create_topic("topic", 1, &[]));
    let mut member = Member::new(&client, &group);
    member.request.protocol_type = text("connect");
    assert_eq!(member.settled().commit(&topic, 3), Ok(()));
    assert_eq!(client.delete_offset(&group, &topic, 0), Err(NonEmptyGroup));
}
