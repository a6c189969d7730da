//! Requests that are refused, and what a group may cost.

use kafka_protocol::messages::LeaveGroupRequest;
use kafka_protocol::messages::leave_group_request::MemberIdentity;

use super::actors::{Actor, Protocol, settle};
use super::*;
use crate::machine::BATCH_BYTES;

#[test]
fn a_faulty_heartbeat_is_refused_before_anything_is_written() {
    let host = &mut host();
    let long = "x".repeat(40_000);
    for request in [
        joining(""),
        joining(&long),
        joining("one").with_group_id(text(" ").into()),
        joining("one").with_group_id(text(&long).into()),
        of_instance(joining("one"), ""),
        of_instance(joining("one"), &long),
        joining("one").with_rack_id(Some(text(&long))),
        joining("one").with_subscribed_topic_regex(Some(text(&long))),
        subscribed(joining("one"), &[&long]),
        subscribed(joining("one"), &[&long[..30_000]; 40]),
        joining("one").with_subscribed_topic_names(None),
        joining("one").with_rebalance_timeout_ms(-1),
        joining("one").with_topic_partitions(None),
        beat("one", -2),
        beat("one", -3),
    ] {
        assert_eq!(told(host, request), Err(InvalidRequest));
    }
    assert_eq!(told(host, beat("one", 1)), Err(GroupIdNotFound));
    assert!(host.log.is_empty());
}

#[test]
fn a_full_group_lets_only_its_own_members_in() {
    let host = &mut host_with(Settings {
        consumer_max_size: 2,
        ..Settings::default()
    });
    share_between(host, of_instance(joining("one"), "first"), joining("two"));
    assert_eq!(told(host, joining("three")), Err(GroupMaxSizeReached));
    assert_eq!(told(host, joining("two")), given(3, &[2, 3]));
    told(host, of_instance(beat("one", -2), "first")).unwrap();
    assert_eq!(
        told(host, of_instance(joining("again"), "first")),
        given(3, &[0, 1])
    );
}

#[test]
fn members_and_targets_stay_within_the_allowance() {
    const LIMIT_BYTES: usize = 100_000;
    let host = &mut Host::with_allowance(Settings::default(), LIMIT_BYTES);
    host.set_topic("a", 4);
    host.set_topic("huge", 100_000);
    assert_eq!(told(host, joining("one")), given(2, &[0, 1, 2, 3]));
    assert_eq!(
        told(host, subscribed(joining("two"), &["huge"])),
        Err(GroupMaxSizeReached)
    );
    assert_eq!(told(host, owning("one", 2, &[0, 1, 2, 3])), Ok((2, None)));
    told(host, beat("two", -1)).unwrap();
    let refused = (0..200).find_map(|index| told(host, joining(&format!("member{index}"))).err());
    assert_eq!(refused, Some(GroupMaxSizeReached));
    assert!(told(host, beat("one", 2)).is_ok());
    assert!(host.allowance.held_bytes() <= LIMIT_BYTES);
}

/// How many members get in before the allowance is spent.
fn count_admitted(host: &mut Host, request: impl Fn(&str) -> Heartbeat) -> usize {
    let names = (0..1_000).map(|index| format!("member{index}"));
    names
        .take_while(|it| told(host, request(it)).is_ok())
        .count()
}

#[test]
fn what_members_share_counts_for_each_since_it_is_written_and_described_for_each() {
    let long = &"x".repeat(30_000);
    let host = || Host::with_allowance(Settings::default(), 1_000_000);
    let in_long_group = |name: &str| joining(name).with_group_id(text(long).into());
    assert_eq!(count_admitted(&mut host(), in_long_group), 9);
    let of_long_topic = |name: &str| subscribed(joining(name), &[long]);
    assert_eq!(count_admitted(&mut host(), of_long_topic), 27);
}

#[test]
fn many_members_leave_in_batches_that_each_raise_the_epoch() {
    let (host, group) = (&mut host(), text(&"x".repeat(30_000)));
    let names = Vec::from_iter((0..30).map(|index| text(&format!("member{index}"))));
    for name in &names {
        told(host, joining(name).with_group_id(group.clone().into())).unwrap();
    }
    let members = (names.into_iter()).map(|it| MemberIdentity::default().with_member_id(it));
    let request = LeaveGroupRequest::default().with_group_id(group.into());
    let batch_count = host.log.len();
    host.ask(5, Request::Leave(request.with_members(members.collect())));
    assert!(host.log.iter().all(|it| it.len() < 2 * BATCH_BYTES));
    host.log.truncate(batch_count + 1);
    host.reload();
    assert_eq!(listed(host), "consumer Assigning");
}

#[test]
fn an_upgrade_that_needs_too_much_is_refused_and_the_classic_group_goes_on() {
    for (max_write_bytes, limit_bytes, error) in [
        (6_000, usize::MAX, GroupIdNotFound),
        (usize::MAX, 100_000, GroupMaxSizeReached),
    ] {
        let settings = Settings {
            max_write_bytes,
            ..Settings::default()
        };
        let host = &mut Host::with_allowance(settings, limit_bytes);
        host.set_topic("a", 1_000);
        settle(host, &mut [Actor::new(Protocol::Eager, None)]);
        assert_eq!(told(host, joining("one")), Err(error));
        assert_eq!(listed(host), "classic Stable");
    }
}

#[test]
fn searches_under_way_stay_within_the_allowance() {
    const LIMIT_BYTES: usize = 200_000;
    let host = &mut Host::with_allowance(Settings::default(), LIMIT_BYTES);
    (0..1_000).for_each(|index| _ = host.topics.set(&format!("topic{index}"), 1));
    let searching =
        |name: &str| joining(name).with_subscribed_topic_regex(Some(text(&format!("{name}|.*"))));
    assert!(count_admitted(host, searching) < 50);
    assert!(host.allowance.held_bytes() <= LIMIT_BYTES);
}
