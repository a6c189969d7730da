//! OffsetFetch.

use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};

use super::offset_commit;
use crate::prelude::*;

/// A topic, partition, offset, leader epoch and metadata.
pub type Fetched = (String, i32, i64, i32, String);

/// With nothing `asked`, for all of the group's offsets.
pub fn request(
    version: i16,
    group: &GroupId,
    asked: Option<(&Topic, &[i32])>,
) -> OffsetFetchRequest {
    let request = OffsetFetchRequest::default();
    if version < 8 {
        let topics = asked.map(|(topic, partitions)| {
            let topic = OffsetFetchRequestTopic::default().with_name(name(&topic.name));
            vec![topic.with_partition_indexes(partitions.to_vec())]
        });
        return request.with_group_id(group.clone()).with_topics(topics);
    }
    let topics = asked.map(|(topic, partitions)| {
        let topic = OffsetFetchRequestTopics::default()
            .with_name(name(&topic.name))
            .with_topic_id(topic.id);
        vec![topic.with_partition_indexes(partitions.to_vec())]
    });
    let group = OffsetFetchRequestGroup::default().with_group_id(group.clone());
    request.with_groups(vec![group.with_topics(topics)])
}

/// Sorted. From version 10 a topic's id stands for its name.
fn fetched(response: &OffsetFetchResponse) -> Outcome<Vec<Fetched>> {
    let mut all = Vec::new();
    macro_rules! take {
        ($name:expr, $partitions:expr) => {
            for it in &$partitions {
                outcome(it.error_code)?;
                let metadata = it.metadata.as_ref().unwrap().to_string();
                let (offset, epoch) = (it.committed_offset, it.committed_leader_epoch);
                all.push(($name, it.partition_index, offset, epoch, metadata));
            }
        };
    }
    outcome(response.error_code)?;
    for topic in &response.topics {
        take!(topic.name.to_string(), topic.partitions);
    }
    for group in &response.groups {
        outcome(group.error_code)?;
        for topic in &group.topics {
            let label = match topic.topic_id.is_nil() {
                true => topic.name.to_string(),
                false => topic.topic_id.to_string(),
            };
            take!(label.clone(), topic.partitions);
        }
    }
    all.sort();
    Ok(all)
}

impl Client {
    pub fn all_offsets(&mut self, group: &GroupId) -> Outcome<Vec<Fetched>> {
        fetched(&self.call_at(9, &request(9, group, None)))
    }

    pub fn offset(&mut self, group: &GroupId, topic: &Topic, partition: i32) -> Outcome<i64> {
        let response = self.call_at(9, &request(9, group, Some((topic, &[partition]))));
        fetched(&response).map(|all| all[0].2)
    }
}

every_version!(OffsetFetch, 1..=10, |client, version| {
    let (group, unused) = (client.group("group"), client.group("unused"));
    let (topic, absent) = (client.create_topic("topic", 3, &[]), Topic::absent(client));
    client.call(&offset_commit::request(&group, &topic, &[(1, 11)]));
    let mut fetch =
        |group, asked| fetched(&client.call_at(version, &request(version, group, asked)));
    let label = |topic: &Topic| match version {
        ..10 => topic.name.clone(),
        _ => topic.id.to_string(),
    };
    let none = |topic, partition| (label(topic), partition, -1, -1, String::new());
    let committed = (
        label(&topic),
        1,
        11,
        if version >= 5 { 7 } else { -1 },
        "note".to_owned(),
    );

    // A partition without a commit has its entry too, even one that does not exist.
    assert_eq!(
        fetch(&group, Some((&topic, &[0, 1, 9]))),
        Ok(vec![none(&topic, 0), committed.clone(), none(&topic, 9)])
    );
    assert_eq!(
        fetch(&unused, Some((&topic, &[1]))),
        Ok(vec![none(&topic, 1)])
    );
    let expected = match version {
        ..10 => Ok(vec![none(&absent, 0)]),
        _ => Err(UnknownTopicId),
    };
    assert_eq!(fetch(&group, Some((&absent, &[0]))), expected);
    if version >= 2 {
        assert_eq!(fetch(&group, None), Ok(vec![committed]));
        assert_eq!(fetch(&unused, None), Ok(vec![]));
    }
});

#[test]
fn one_request_fetches_for_groups_of_many_partitions() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 1, &[]);
    let mut all = OffsetFetchRequest::default().with_require_stable(true);
    let mut expected = Vec::new();
    for offset in 0..20 {
        let group = client.group(&format!("group-{offset}"));
        assert_eq!(client.commit(&group, &topic, offset), Ok(()));
        let asked = (offset % 2 == 0).then_some((&topic, &[0][..]));
        all.groups.extend(request(10, &group, asked).groups);
        expected.push((group, offset));
    }
    let groups = client.call(&all).groups.into_iter();
    let offsets = groups.map(|it| (it.group_id, it.topics[0].partitions[0].committed_offset));
    assert_eq!(Vec::from_iter(offsets), expected);
}

#[test]
fn klamm_gives_an_offset_once_however_often_it_is_asked_for() {
    let (_broker, mut client) = start();
    let (group, topic) = (client.group("group"), client.create_topic("topic", 1, &[]));
    assert_eq!(client.commit(&group, &topic, 1), Ok(()));
    let mut whole = request(9, &group, None);
    whole.groups = vec![whole.groups[0].clone(); 3];
    for request in [request(9, &group, Some((&topic, &[0; 3]))), whole] {
        let count = fetched(&client.call_at(9, &request)).map(|all| all.len());
        assert_eq!(count, Ok(if client.kind == Kind::Klamm { 1 } else { 3 }));
    }
}
