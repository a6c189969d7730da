//! ConsumerGroupHeartbeat.

use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;

use super::Consumer;
use crate::prelude::*;
use crate::support::wait_for;

every_version!(ConsumerGroupHeartbeat, 0..=1, |client, version| {
    let (group, topic) = (client.prompt_group(), client.create_topic("topic", 2, &[]));
    let mut member = Consumer::new(&group, "", &topic);
    member.version = version;
    if version >= 1 {
        assert_eq!(member.beat(client).err(), Some(InvalidRequest));
        member.joining.member_id = text("chosen");
    }
    let joined = member.beat(client).unwrap();
    assert!(!member.joining.member_id.is_empty() && joined.assignment.is_some());
    assert_eq!(
        (joined.member_epoch, joined.heartbeat_interval_ms),
        (2, 5_000)
    );
    member.await_count(client, 2);
    assert_eq!(member.owned, [(topic.id, 0), (topic.id, 1)]);

    member.beat(client).unwrap();
    let quiet = member.send(client, &member.bare(member.epoch)).unwrap();
    assert_eq!(quiet.assignment, None);
    let full = member.joining.clone().with_member_epoch(member.epoch);
    assert!(member.send(client, &full).unwrap().assignment.is_some());

    let epoch = member.epoch;
    assert_eq!(
        member.send(client, &member.bare(-1)).unwrap().member_epoch,
        -1
    );
    assert_eq!(
        member.send(client, &member.bare(epoch)).err(),
        Some(UnknownMemberId)
    );
});

#[test]
fn faulty_heartbeats_are_refused() {
    let (_broker, client) = &mut start();
    let (group, topic) = (client.group("group"), Topic::absent(client));
    let member = Consumer::new(&group, "one", &topic);
    let joining = || member.joining.clone();
    for (request, error) in [
        (joining().with_group_id(text("").into()), InvalidRequest),
        (joining().with_instance_id(Some(text(" "))), InvalidRequest),
        (joining().with_rack_id(Some(text(""))), InvalidRequest),
        (joining().with_rebalance_timeout_ms(-1), InvalidRequest),
        (joining().with_topic_partitions(None), InvalidRequest),
        (joining().with_subscribed_topic_names(None), InvalidRequest),
        (member.bare(-2), InvalidRequest),
        (member.bare(-3), InvalidRequest),
        (
            joining().with_server_assignor(Some(text("sticky"))),
            UnsupportedAssignor,
        ),
        (
            joining().with_subscribed_topic_regex(Some(text("a**"))),
            InvalidRegularExpression,
        ),
        (member.bare(1), GroupIdNotFound),
        (member.bare(-1), GroupIdNotFound),
    ] {
        let response = client.call(&request);
        assert_eq!(outcome(response.error_code), Err(error), "{request:?}");
        assert!(response.error_message.is_some());
    }
}

#[test]
fn a_partition_moves_after_its_owner_lets_go_and_epochs_fence_the_rest() {
    let (_broker, client) = &mut start();
    let (group, topic) = (client.prompt_group(), client.create_topic("topic", 2, &[]));
    let [mut one, mut two] = ["one", "two"].map(|id| Consumer::new(&group, id, &topic));
    one.await_count(client, 2);
    let first = one.epoch;
    two.beat(client).unwrap();
    one.await_count(client, 1);
    let (kept, moved) = (one.owned[0].1, 1 - one.owned[0].1);
    two.beat(client).unwrap();
    assert_eq!(
        (one.epoch, two.epoch, two.owned.len()),
        (first, first + 1, 0)
    );
    assert_eq!(one.commit(client, &topic, moved, first), Ok(()));

    one.beat(client).unwrap();
    two.beat(client).unwrap();
    assert_eq!(
        (one.epoch, &two.owned[..]),
        (first + 1, &[(topic.id, moved)][..])
    );
    assert_eq!(one.commit(client, &topic, kept, first), Ok(()));
    assert_eq!(
        one.commit(client, &topic, moved, first),
        Err(StaleMemberEpoch)
    );
    assert_eq!(
        two.commit(client, &topic, moved, first),
        Err(StaleMemberEpoch)
    );
    assert_eq!(
        one.commit(client, &topic, kept, first + 2),
        Err(StaleMemberEpoch)
    );
    assert_eq!(client.commit(&group, &topic, 1), Err(UnknownMemberId));
    for (id, epoch, expected) in [
        ("one", first + 1, Ok(())),
        ("one", first, Err(StaleMemberEpoch)),
        ("three", first, Err(UnknownMemberId)),
    ] {
        let asked = (OffsetFetchRequestGroup::default().with_group_id(group.clone()))
            .with_member_id(Some(text(id)))
            .with_member_epoch(epoch);
        let response = client.call(&OffsetFetchRequest::default().with_groups(vec![asked]));
        assert_eq!(outcome(response.groups[0].error_code), expected);
    }

    one.beat(client).unwrap();
    for fenced in [
        one.bare(first),
        one.owning(first - 1),
        one.owning(first + 2),
    ] {
        assert_eq!(one.send(client, &fenced).err(), Some(FencedMemberEpoch));
    }
    // As after a lost reply.
    assert_eq!(
        one.send(client, &one.owning(first)).unwrap().member_epoch,
        first + 1
    );
}

#[test]
fn a_member_that_does_not_let_go_in_time_is_removed() {
    let (_broker, client) = &mut start();
    let (group, topic) = (client.prompt_group(), client.create_topic("topic", 2, &[]));
    let [mut one, mut two] = ["one", "two"].map(|id| Consumer::new(&group, id, &topic));
    one.joining.rebalance_timeout_ms = 100;
    one.await_count(client, 2);
    two.beat(client).unwrap();
    one.await_count(client, 1);
    two.await_count(client, 2);
    assert_eq!(one.beat(client).err(), Some(UnknownMemberId));
}

#[test]
fn a_static_member_comes_back_to_its_partitions() {
    let (_broker, client) = &mut start();
    let (group, topic) = (client.prompt_group(), client.create_topic("topic", 4, &[]));
    let [mut one, mut again] =
        ["one", "again"].map(|id| Consumer::new(&group, id, &topic).of_instance("first"));
    let mut two = Consumer::new(&group, "two", &topic);
    one.await_count(client, 4);
    one.share_with(client, &mut two);
    let epoch = one.epoch;
    assert_eq!(again.beat(client).err(), Some(UnreleasedInstanceId));
    assert_eq!(one.send(client, &one.bare(-2)).unwrap().member_epoch, -2);
    assert_eq!(two.beat(client).unwrap().assignment, None);
    again.beat(client).unwrap();
    assert_eq!((again.epoch, &again.owned), (epoch, &one.owned));
    assert_eq!(
        one.send(client, &one.bare(epoch)).err(),
        Some(FencedInstanceId)
    );
}

#[test]
fn a_regular_expression_matches_whole_names_and_follows_deletions() {
    let (_broker, client) = &mut start();
    let group = client.prompt_group();
    let [first, second, _] = ["a.1", "A.2", "a.1x"].map(|it| client.create_topic(it, 1, &[]));
    let mut member = Consumer::new(&group, "one", &first);
    let regex = format!(r"\Q{}\E(?i)a\.[[:digit:]]", client.own(""));
    member.joining.subscribed_topic_names = None;
    member.joining.subscribed_topic_regex = Some(text(&regex));
    member.await_count(client, 2);
    client.delete_topic_named(&first.name).unwrap();
    member.await_count(client, 1);
    assert_eq!(member.owned, [(second.id, 0)]);
}

#[test]
fn the_range_assignor_pairs_the_partitions_of_topics() {
    let (_broker, client) = &mut start();
    let group = client.prompt_group();
    let topics = ["left", "right"].map(|it| client.create_topic(it, 4, &[]));
    let [mut one, mut two] = ["b", "a"].map(|id| {
        let mut member = Consumer::new(&group, id, &topics[0]);
        member.joining.server_assignor = Some(text("range"));
        member.joining.subscribed_topic_names =
            Some(topics.iter().map(|it| name(&it.name)).collect());
        member
    });
    one.await_count(client, 8);
    one.share_with(client, &mut two);
    assert_eq!(
        Vec::from_iter(one.owned.iter().map(|it| it.1)),
        [2, 3, 2, 3]
    );
}

#[test]
fn members_outlive_the_broker_and_a_silent_one_then_loses_its_place() {
    let mut broker = Broker::dedicated(&[]);
    let client = &mut broker.connect();
    let (group, topic) = (client.prompt_group(), client.create_topic("topic", 2, &[]));
    let [mut one, mut two] = ["one", "two"].map(|id| Consumer::new(&group, id, &topic));
    one.await_count(client, 2);
    one.share_with(client, &mut two);
    let before = client.describe_consumers(&group).unwrap();

    broker.process().kill();
    let client = &mut broker.start_again(&[]);
    assert_eq!(
        wait_for("the load", || client.describe_consumers(&group).ok()),
        before
    );
    assert_eq!(one.beat(client).unwrap().assignment, None);

    // After a kill Kafka takes longer to serve than these sessions last.
    broker.process().terminate();
    let client = &mut broker.start_again(&[
        "group.consumer.min.session.timeout.ms=3000",
        "group.consumer.session.timeout.ms=3000",
        "group.consumer.min.heartbeat.interval.ms=100",
        "group.consumer.heartbeat.interval.ms=100",
    ]);
    wait_for("the load", || one.beat(client).ok());
    one.await_count(client, 2);
    assert_eq!(two.beat(client).err(), Some(UnknownMemberId));
}
