//! Requests that are refused, and what a group may cost.

use super::*;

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
    assert_eq!(told(host, beat("one", 2)), Ok((2, None)));
    told(host, beat("two", -1)).unwrap();
    let refused = (0..200).find_map(|index| told(host, joining(&format!("member{index}"))).err());
    assert_eq!(refused, Some(GroupMaxSizeReached));
    assert!(told(host, beat("one", 2)).is_ok());
    assert!(host.allowance.held_bytes() <= LIMIT_BYTES);
}
