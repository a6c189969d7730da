//! `__consumer_offsets` as clients and tools see it.

use bytes::BufMut;

use super::OFFSETS_TOPIC;
use crate::describe_configs::DYNAMIC_TOPIC;
use crate::prelude::*;
use crate::support::wait_for;
use crate::{create_partitions, metadata};

pub fn offsets_topic(client: &mut Client) -> Topic {
    Topic {
        name: OFFSETS_TOPIC.into(),
        id: client.metadata(OFFSETS_TOPIC).unwrap().topic_id,
    }
}

/// Java's hash of the name, which is ASCII.
pub fn partition_of(group: &GroupId, count: i32) -> i32 {
    let hash = (group.bytes()).fold(0i32, |hash, it| {
        hash.wrapping_mul(31).wrapping_add(it.into())
    });
    hash.abs() % count
}

#[test]
fn it_is_compacted_and_internal_and_takes_no_writes() {
    let (_broker, mut client) = start();
    client.group("group");
    let described = client.metadata(OFFSETS_TOPIC).unwrap();
    assert_eq!(
        (described.is_internal, described.partitions.len()),
        (true, 50)
    );
    for (key, value) in [
        ("cleanup.policy", "compact"),
        ("compression.type", "producer"),
        ("segment.bytes", "104857600"),
    ] {
        assert_eq!(
            client.topic_config(OFFSETS_TOPIC, key),
            (value.into(), DYNAMIC_TOPIC)
        );
    }
    let topic = offsets_topic(&mut client);
    let batch = batches::keyed(batches::Codec::None, &[Some("key")]);
    assert_eq!(client.produce(&topic, 0, batch), Err(InvalidTopicException));
    assert_eq!(
        client.delete_records(&topic, 0, 0),
        Err(InvalidTopicException)
    );

    let grow = create_partitions::request(OFFSETS_TOPIC, 51, None).with_validate_only(true);
    let expected = (client.kind == Kind::Kafka)
        .then_some(())
        .ok_or(InvalidTopicException);
    assert_eq!(outcome(client.call(&grow).results[0].error_code), expected);
}

#[test]
fn a_consumer_reads_a_commit_and_its_tombstone_in_kafkas_layout() {
    let (_broker, mut client) = start();
    let (group, topic) = (client.group("group"), client.create_topic("topic", 1, &[]));
    let before_ms = batches::now_ms();
    assert_eq!(client.commit(&group, &topic, 42), Ok(()));
    assert_eq!(client.delete_offset(&group, &topic, 0), Ok(()));

    let mut key = vec![0, 1];
    for text in [group.as_str(), &topic.name] {
        key.put_i16(text.len() as i16);
        key.put_slice(text.as_bytes());
    }
    key.put_i32(0);
    let offsets_topic = offsets_topic(&mut client);
    let stored = client.batches(&offsets_topic, partition_of(&group, 50), 0);
    let records = stored.iter().flat_map(|batch| batches::records(batch));
    let values = Vec::from_iter(
        records
            .filter(|it| it.key.as_ref() == Some(&key))
            .map(|it| it.value),
    );
    let [Some(value), None] = &values[..] else {
        panic!("{values:?}")
    };
    // The version, offset, leader epoch and metadata; the time; and the topic's id as a tagged field.
    let head = [
        &[0, 4],
        &42i64.to_be_bytes()[..],
        &7i32.to_be_bytes(),
        b"\x05note",
    ]
    .concat();
    let (time, tail) = value
        .strip_prefix(&head[..])
        .unwrap()
        .split_first_chunk()
        .unwrap();
    assert!((before_ms..=batches::now_ms()).contains(&i64::from_be_bytes(*time)));
    assert_eq!(tail, [&[1, 0, 16], &topic.id.as_bytes()[..]].concat());
}

#[test]
fn asking_for_it_creates_it_and_deleting_it_ends_every_group() {
    let broker = Broker::dedicated(&["offsets.topic.num.partitions=3"]);
    let mut client = broker.connect();
    let topic = client.create_topic("topic", 1, &[]);
    let group = GroupId(text(&client.own("group")));
    assert_eq!(client.commit(&group, &topic, 1), Err(NotCoordinator));
    assert_eq!(
        client.call(&ListGroupsRequest::default()),
        ListGroupsResponse::default()
    );

    client.call(&metadata::request(&[OFFSETS_TOPIC]));
    client.assert_applied(|client| client.partition_count(OFFSETS_TOPIC), Ok(3));
    assert_eq!(
        client.topic_config(OFFSETS_TOPIC, "cleanup.policy").0,
        "compact"
    );
    client.group("group");
    assert_eq!(client.commit(&group, &topic, 1), Ok(()));

    assert_eq!(client.delete_topic_named(OFFSETS_TOPIC), Ok(()));
    wait_for("the group to go", || client.all_offsets(&group).err());
    client.group("group");
    assert_eq!(client.offset(&group, &topic, 0), Ok(-1));
    assert_eq!(client.commit(&group, &topic, 2), Ok(()));
}
