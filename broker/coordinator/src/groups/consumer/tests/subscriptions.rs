//! Changes to subscriptions, topics and assignors, and regular expressions.

use super::*;

fn by_regex(request: Heartbeat, regex: &str) -> Heartbeat {
    subscribed(request, &[]).with_subscribed_topic_regex(Some(text(regex)))
}

#[test]
fn a_topic_is_followed_as_it_comes_grows_and_goes() {
    for request in [
        subscribed(joining("one"), &["b"]),
        by_regex(joining("one"), "b.*"),
    ] {
        let host = &mut host();
        assert_eq!(told(host, request), given(2, &[]));
        host.set_topic("b", 1);
        assert_eq!(told(host, beat("one", 2)), given(3, &[0]));
        // A coordinator that takes over is not told what changed before.
        host.topics.set("b", 2);
        host.reload();
        assert_eq!(told(host, beat("one", 3)), given(4, &[0, 1]));
        host.delete_topic("b");
        let id = host.set_topic("b", 2);
        assert_eq!(told(host, beat("one", 4)), given(4, &[]));
        let reply = send(host, owning("one", 4, &[]));
        assert_eq!(reply.assignment.unwrap().topic_partitions[0].topic_id, id);
        host.delete_topic("b");
        assert_eq!(told(host, owning("one", 5, &[])), given(6, &[]));
    }
}

#[test]
fn a_dropped_topic_is_revoked_without_waiting_for_an_assignment() {
    let host = &mut pair();
    host.topics.group_settings.consumer_assignment_interval_ms = 1_000;
    assert_eq!(told(host, subscribed(beat("two", 3), &[])), given(3, &[]));
    assert_eq!(told(host, owning("two", 3, &[])), Ok((3, None)));
    host.pass(1_000);
    assert_eq!(told(host, beat("one", 3)), given(4, &[0, 1, 2, 3]));
}

#[test]
fn the_assignor_is_the_one_that_most_ask_for() {
    let host = &mut pair();
    let asking = |member, name| beat(member, 3).with_server_assignor(Some(text(name)));
    assert_eq!(told(host, asking("one", "uniform")), Ok((3, None)));
    assert_eq!(told(host, asking("two", "range")), Ok((3, None)));
    assert_eq!(
        told(host, asking("one", "sticky")),
        Err(UnsupportedAssignor)
    );
    assert_eq!(told(host, asking("one", "range")), Ok((4, None)));
    assert_eq!(describe(host).assignor_name.as_str(), "range");
}

#[test]
fn a_search_through_many_topics_takes_turns_and_misses_no_change() {
    let host = &mut host();
    for index in 0..2_000 {
        host.topics.set(&format!("topic{index}"), 1);
    }
    assert_eq!(
        told(host, by_regex(joining("one"), "topic1?999|new.*")),
        given(2, &[])
    );
    host.set_topic("new", 1);
    host.pass(100);
    assert_eq!(told(host, beat("one", 2)), given(4, &[0, 0, 0]));

    // More changes than are remembered.
    let names = Vec::from_iter((0..300).map(|index| format!("other{index}")));
    host.set_topic("newer", 1);
    names.iter().for_each(|name| _ = host.set_topic(name, 1));
    assert_eq!(told(host, beat("one", 4)), given(4, &[0, 0, 0]));
    host.pass(100);
    assert_eq!(told(host, beat("one", 4)), given(5, &[0, 0, 0, 0]));
}

#[test]
fn an_invalid_expression_changes_nothing() {
    let host = &mut host();
    assert_eq!(
        told(host, by_regex(joining("one"), "[")),
        Err(InvalidRegularExpression)
    );
    assert!(host.log.is_empty());
    assert_eq!(
        told(host, by_regex(joining("one"), "a")),
        given(2, &[0, 1, 2, 3])
    );
    assert_eq!(
        told(host, by_regex(beat("one", 2), "(")),
        Err(InvalidRegularExpression)
    );
    assert_eq!(told(host, beat("one", 2)), given(2, &[0, 1, 2, 3]));
    assert_eq!(told(host, by_regex(beat("one", 2), "")), given(2, &[]));
}

#[test]
fn topics_that_grow_together_are_noticed() {
    let host = &mut host();
    // With these ids, a sum of checksums of id and count is the same at 6 partitions and at 12.
    for (name, id) in [("b", 1_510), ("c", 2_048)] {
        host.topics.insert(name, Uuid::from_u128(id), 6);
    }
    told(host, subscribed(joining("one"), &["b", "c"])).unwrap();
    host.set_topic("b", 12);
    host.set_topic("c", 12);
    let (_, indexes) = told(host, beat("one", 2)).unwrap();
    assert_eq!(indexes.map(|it| it.len()), Some(24));
}
