//! OffsetCommit.

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};

use super::{Member, offset_fetch};
use crate::client::framed;
use crate::prelude::*;

/// From outside the group. Each offset has the leader epoch 7 and the metadata `note`.
pub fn request(group: &GroupId, topic: &Topic, offsets: &[(i32, i64)]) -> OffsetCommitRequest {
    let partitions = offsets.iter().map(|&(partition, offset)| {
        OffsetCommitRequestPartition::default()
            .with_partition_index(partition)
            .with_committed_offset(offset)
            .with_committed_leader_epoch(7)
            .with_committed_metadata(Some(text("note")))
    });
    let topic = OffsetCommitRequestTopic::default()
        .with_name(name(&topic.name))
        .with_topic_id(topic.id)
        .with_partitions(partitions.collect());
    OffsetCommitRequest::default()
        .with_group_id(group.clone())
        .with_topics(vec![topic])
}

/// In order of partition.
pub fn outcomes(response: &OffsetCommitResponse) -> Vec<Outcome> {
    let mut partitions = Vec::from_iter(response.topics.iter().flat_map(|it| &it.partitions));
    partitions.sort_by_key(|it| it.partition_index);
    partitions.iter().map(|it| outcome(it.error_code)).collect()
}

impl Client {
    /// Commits for partition 0, from outside the group.
    pub fn commit(&mut self, group: &GroupId, topic: &Topic, offset: i64) -> Outcome {
        outcomes(&self.call(&request(group, topic, &[(0, offset)])))[0]
    }
}

impl Member {
    pub fn commit_request(&self, topic: &Topic, offset: i64) -> OffsetCommitRequest {
        request(&self.request.group_id, topic, &[(0, offset)])
            .with_member_id(self.id())
            .with_group_instance_id(self.request.group_instance_id.clone())
            .with_generation_id_or_member_epoch(self.generation)
    }

    pub fn commit(&mut self, topic: &Topic, offset: i64) -> Outcome {
        outcomes(&self.client.call(&self.commit_request(topic, offset)))[0]
    }
}

every_version!(OffsetCommit, 2..=10, |client, version| {
    let (group, topic) = (client.group("group"), client.create_topic("topic", 2, &[]));
    let mut commit = request(&group, &topic, &[(0, 10), (1, 11), (2, 12)]);
    commit.topics[0].partitions[1].committed_metadata = Some(text(&"m".repeat(4097)));
    assert_eq!(
        outcomes(&client.call_at(version, &commit)),
        [
            Ok(()),
            Err(OffsetMetadataTooLarge),
            Err(UnknownTopicOrPartition)
        ]
    );
    let epoch = if version >= 6 { 7 } else { -1 };
    assert_eq!(
        client.all_offsets(&group),
        Ok(vec![(topic.name.clone(), 0, 10, epoch, "note".into())])
    );

    let absent = request(&group, &Topic::absent(client), &[(0, 1)]);
    let expected = if version >= 10 {
        UnknownTopicId
    } else {
        UnknownTopicOrPartition
    };
    assert_eq!(outcomes(&client.call_at(version, &absent)), [Err(expected)]);

    let of_member = request(&client.group("absent"), &topic, &[(0, 1)])
        .with_member_id(text("member"))
        .with_generation_id_or_member_epoch(1);
    let expected = if version >= 9 {
        GroupIdNotFound
    } else {
        IllegalGeneration
    };
    assert_eq!(
        outcomes(&client.call_at(version, &of_member)),
        [Err(expected)]
    );
});

#[test]
fn only_its_present_members_commit_for_a_group_that_has_any() {
    let (_broker, mut client) = start();
    let (group, topic) = (client.group("group"), client.create_topic("topic", 1, &[]));
    let mut member = Member::new(&client, &group).settled();
    assert_eq!(member.commit(&topic, 5), Ok(()));
    let plain = || member.commit_request(&topic, 6);
    for (request, expected) in [
        (
            plain().with_generation_id_or_member_epoch(0),
            IllegalGeneration,
        ),
        (plain().with_member_id(text("stranger")), UnknownMemberId),
        (request(&group, &topic, &[(0, 6)]), UnknownMemberId),
    ] {
        assert_eq!(outcomes(&client.call(&request)), [Err(expected)]);
    }
    assert_eq!(client.offset(&group, &topic, 0), Ok(5));

    assert_eq!(member.leave(), Ok(()));
    assert_eq!(client.commit(&group, &topic, 2), Ok(()));
    assert_eq!(client.offset(&group, &topic, 0), Ok(2));
}

#[test]
fn commits_on_one_connection_take_effect_in_order() {
    let (_broker, mut client) = start();
    let (group, topic) = (client.group("group"), client.create_topic("topic", 1, &[]));
    let sent = (0..50).map(|offset| client.send(&request(&group, &topic, &[(0, offset)])));
    for pending in Vec::from_iter(sent) {
        assert_eq!(outcomes(&client.receive(pending)), [Ok(())]);
    }
    assert_eq!(client.offset(&group, &topic, 0), Ok(49));
}

#[test]
fn a_commit_that_is_too_large_for_a_batch_changes_nothing() {
    let (_broker, mut client) = start();
    let (group, topic) = (client.group("group"), client.create_topic("topic", 1, &[]));
    assert_eq!(client.commit(&group, &topic, 1), Ok(()));
    let mut large = request(&group, &topic, &[(0, 2); 300]);
    for partition in &mut large.topics[0].partitions {
        partition.committed_metadata = Some(text(&"m".repeat(4096)));
    }
    let expected = match client.kind {
        Kind::Kafka => UnknownServerError,
        Kind::Klamm => InvalidCommitOffsetSize,
    };
    assert_eq!(outcomes(&client.call(&large))[0], Err(expected));
    assert_eq!(client.offset(&group, &topic, 0), Ok(1));
}

#[test]
fn a_deleted_topic_takes_its_offsets_with_it() {
    let (_broker, mut client) = start();
    let group = client.group("group");
    let [deleted, kept] = ["deleted", "kept"].map(|label| client.create_topic(label, 1, &[]));
    assert_eq!(client.commit(&group, &deleted, 1), Ok(()));
    assert_eq!(client.commit(&group, &kept, 2), Ok(()));
    client.delete_topic(&deleted);
    let again = client.create_topic("deleted", 1, &[]);
    client.assert_applied(|client| client.offset(&group, &again, 0), Ok(-1));
    assert_eq!(client.offset(&group, &kept, 0), Ok(2));
}

#[test]
fn commits_sent_together_take_effect_and_are_answered_in_order() {
    const COMMITS: i64 = 600;
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 1, &[]);
    let groups = ["a", "b", "c"].map(|label| client.group(label));
    let (mut frames, mut commits) = (Vec::new(), Vec::new());
    for offset in 0..COMMITS {
        // Some are refused at once, ahead of those that wait for the disk.
        let partition = i32::from(offset % 7 == 0);
        let commit = request(&groups[offset as usize % 3], &topic, &[(partition, offset)]);
        let (frame, pending) = client.prepare(8, &commit);
        frames.extend(frame);
        commits.push((pending, partition));
    }
    let (frame, fetch) = client.prepare(7, &offset_fetch::request(7, &groups[2], None));
    client.write(&[frames, frame].concat());
    for (pending, partition) in commits {
        let expected = [Ok(()), Err(UnknownTopicOrPartition)][partition as usize];
        assert_eq!(outcomes(&client.receive(pending)), [expected]);
    }
    let fetched = &client.receive(fetch).topics[0].partitions[0];
    assert_eq!(fetched.committed_offset, COMMITS - 1);
}

#[test]
fn nothing_behind_a_malformed_commit_takes_effect() {
    let (_broker, mut client) = start();
    let (group, topic) = (client.group("group"), client.create_topic("topic", 1, &[]));
    let mut other = client.connect_again();
    let [(first, pending), (second, _), (third, _)] =
        [1, 2, 3].map(|offset| client.prepare(8, &request(&group, &topic, &[(0, offset)])));
    let cut = framed(&second[4..second.len() - 10]);
    client.write(&[first, cut, third].concat());
    assert_eq!(outcomes(&client.receive(pending)), [Ok(())]);
    client.assert_closed();
    assert_eq!(other.all_offsets(&group).unwrap()[0].2, 1);
}
