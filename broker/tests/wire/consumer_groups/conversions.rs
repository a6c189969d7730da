//! Groups that go from classic to consumer and back while they have members.

use bytes::{Buf, BufMut};
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::protocol::{Decodable, Encodable};

use super::Consumer;
use crate::groups::{Member, subscription};
use crate::prelude::*;

fn classic_consumer(client: &Client, group: &GroupId, topic: &Topic) -> Member {
    let mut member = Member::new(client, group);
    member.request.protocols[0].metadata = subscription(&[&topic.name]);
    member
}

fn assignment(topic: &Topic, indexes: &[i32], user_data: &'static [u8]) -> Bytes {
    let assigned = TopicPartition::default().with_topic(name(&topic.name));
    let mut bytes = Vec::new();
    bytes.put_i16(0);
    ConsumerProtocolAssignment::default()
        .with_assigned_partitions(vec![assigned.with_partitions(indexes.into())])
        .with_user_data(Some(user_data.into()))
        .encode(&mut bytes, 0)
        .unwrap();
    bytes.into()
}

/// Joins and syncs, giving itself `own` if that is set. Says how many partitions it gets.
fn rejoin(member: &mut Member, own: Option<Bytes>) -> usize {
    let joined = member.join();
    assert_eq!(joined.leader == member.id(), own.is_some());
    let own = own.map(|own| {
        (SyncGroupRequestAssignment::default().with_member_id(member.id())).with_assignment(own)
    });
    let request = (SyncGroupRequest::default().with_group_id(member.request.group_id.clone()))
        .with_member_id(member.id())
        .with_generation_id(member.generation)
        .with_assignments(own.into_iter().collect());
    let mut response = member.client.call_at(3, &request);
    assert_eq!(outcome(response.error_code), Ok(()));
    assert_eq!(response.assignment.get_i16(), 0);
    let assigned = ConsumerProtocolAssignment::decode(&mut response.assignment, 0).unwrap();
    (assigned
        .assigned_partitions
        .iter()
        .map(|it| it.partitions.len()))
    .sum()
}

#[test]
fn a_classic_member_stays_through_an_upgrade_and_a_downgrade() {
    let (_broker, client) = &mut start();
    let (group, topic) = (client.prompt_group(), client.create_topic("topic", 2, &[]));
    let mut classic = classic_consumer(client, &group, &topic);
    assert_eq!(
        rejoin(&mut classic, Some(assignment(&topic, &[0, 1], b""))),
        2
    );
    let id = classic.id();

    let mut consumer = Consumer::new(&group, "zz", &topic);
    consumer.beat(client).unwrap();
    assert_eq!(
        (consumer.epoch, consumer.owned.len()),
        (classic.generation + 1, 0)
    );
    classic.await_rebalance();
    assert_eq!(classic.commit(&topic, 3), Ok(()));
    assert_eq!(rejoin(&mut classic, None), 1);
    consumer.await_count(client, 1);
    assert_eq!(
        (classic.heartbeat(), classic.generation),
        (Ok(()), consumer.epoch)
    );
    let members = client.describe_consumers(&group).unwrap().members;
    assert!(members.iter().map(|it| it.member_type).eq([0, 1]));

    consumer.send(client, &consumer.bare(-1)).unwrap();
    assert_eq!(client.listed(&group).unwrap(), "classic PreparingRebalance");
    classic.await_rebalance();
    assert_eq!(
        rejoin(&mut classic, Some(assignment(&topic, &[0, 1], b""))),
        2
    );
    assert_eq!(
        (classic.id(), client.all_offsets(&group).unwrap()[0].2),
        (id, 3)
    );
}

#[test]
fn a_group_whose_assignments_cannot_be_taken_over_stays_classic() {
    let (_broker, client) = &mut start();
    let topic = client.create_topic("topic", 1, &[]);
    for (label, protocol_type, user_data) in [("a", "connect", &b""[..]), ("b", "consumer", b"own")]
    {
        let group = client.group(label);
        let mut classic = classic_consumer(client, &group, &topic);
        classic.request.protocol_type = text(protocol_type);
        rejoin(&mut classic, Some(assignment(&topic, &[0], user_data)));
        let refused = Consumer::new(&group, "one", &topic).beat(client);
        assert_eq!(
            (refused.err(), classic.heartbeat()),
            (Some(GroupIdNotFound), Ok(()))
        );
    }
}

#[test]
fn only_classic_consumers_join_a_consumer_group_until_it_is_empty() {
    let (_broker, client) = &mut start();
    let (group, topic) = (client.prompt_group(), client.create_topic("topic", 2, &[]));
    let mut consumer = Consumer::new(&group, "one", &topic);
    consumer.await_count(client, 2);
    let mut worker = classic_consumer(client, &group, &topic);
    worker.request.protocol_type = text("connect");
    let refused = client.call(&worker.request);
    assert_eq!(outcome(refused.error_code), Err(InconsistentGroupProtocol));
    consumer.send(client, &consumer.bare(-1)).unwrap();
    worker.settled();
    assert_eq!(client.listed(&group).unwrap(), "classic Stable");
}
