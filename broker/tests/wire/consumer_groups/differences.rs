//! "Differences from Kafka" in docs/consumer-protocol.md: each test asserts what each broker does.

use super::Consumer;
use crate::prelude::*;

#[test]
fn when_a_lone_member_gets_the_partitions_of_a_new_subscription() {
    let (_broker, client) = &mut start();
    let [first, second] = ["first", "second"].map(|it| client.create_topic(it, 1, &[]));
    let group = client.group_that_assigns_every("15000");
    let mut member = Consumer::new(&group, "one", &first);
    member.await_count(client, 1);
    let both = Some(vec![name(&first.name), name(&second.name)]);
    let request = member.owning(member.epoch);
    (member.send(client, &request.with_subscribed_topic_names(both))).unwrap();
    member.beat(client).unwrap();
    assert_eq!(member.owned.len() == 2, client.kind == Kind::Klamm);
}

#[test]
fn when_a_regular_expression_finds_a_new_topic() {
    let (_broker, client) = &mut start();
    let (group, topic) = (client.prompt_group(), client.create_topic("1", 1, &[]));
    let mut member = Consumer::new(&group, "one", &topic);
    member.joining.subscribed_topic_names = None;
    member.joining.subscribed_topic_regex = Some(text(&client.own(r"\d")));
    member.await_count(client, 1);
    client.create_topic("2", 1, &[]);
    member.beat(client).unwrap();
    assert_eq!(member.owned.len() == 2, client.kind == Kind::Klamm);
    member.await_count(client, 2);
}

#[test]
fn a_static_member_repeats_its_join() {
    let (_broker, client) = &mut start();
    let (group, topic) = (client.prompt_group(), client.create_topic("topic", 1, &[]));
    let mut member = Consumer::new(&group, "one", &topic).of_instance("first");
    member.await_count(client, 1);
    let repeated = member.send(client, &member.joining.clone());
    let expected = (client.kind == Kind::Kafka).then_some(UnreleasedInstanceId);
    assert_eq!(repeated.err(), expected);
}

#[test]
fn the_interval_of_a_member_that_waits_for_partitions() {
    let (_broker, client) = &mut start();
    let (group, topic) = (client.prompt_group(), client.create_topic("topic", 2, &[]));
    let [mut one, mut two] = ["one", "two"].map(|id| Consumer::new(&group, id, &topic));
    one.await_count(client, 2);
    let expected_ms = if client.kind == Kind::Kafka {
        5_000
    } else {
        1_000
    };
    assert_eq!(two.beat(client).unwrap().heartbeat_interval_ms, expected_ms);
}

#[test]
fn a_member_goes_on_as_if_it_had_missed_a_reply() {
    let (_broker, client) = &mut start();
    let (group, topic) = (client.prompt_group(), client.create_topic("topic", 2, &[]));
    let [mut one, mut two] = ["one", "two"].map(|id| Consumer::new(&group, id, &topic));
    one.await_count(client, 2);
    let first = one.epoch;
    two.beat(client).unwrap();
    one.await_count(client, 1);
    let again = one.send(client, &one.bare(first)).unwrap();
    assert_eq!(again.assignment.is_some(), client.kind == Kind::Klamm);

    assert_eq!(one.beat(client).unwrap().member_epoch, first + 1);
    let expected = (client.kind == Kind::Kafka).then_some(FencedMemberEpoch);
    assert_eq!(one.send(client, &one.bare(first)).err(), expected);
}
