//! Listing, describing and deleting groups.

use kafka_protocol::messages::ListGroupsRequest;
use klamm_protocol::ErrorCode::*;

use super::actors::*;
use super::host::Host;
use crate::groups::{Request, text};
use crate::partition_for;

fn list(host: &mut Host, states: &[&str], types: &[&str]) -> Vec<String> {
    let request = ListGroupsRequest::default()
        .with_states_filter(states.iter().copied().map(text).collect())
        .with_types_filter(types.iter().copied().map(text).collect());
    let groups = unwrap_reply!(List, host.ask(5, Request::List(request))).groups;
    let line = |it: &kafka_protocol::messages::list_groups_response::ListedGroup| {
        [
            &it.group_id,
            &it.group_type,
            &it.protocol_type,
            &it.group_state,
        ]
        .map(|it| it.as_str())
        .join("/")
    };
    groups.iter().map(line).collect()
}

#[test]
fn a_listing_has_each_group_once_and_its_filters_ignore_case() {
    let host = &mut host();
    store(host, GROUP, &[("a", 0, 1)]);
    store(host, "simple", &[("a", 0, 1)]);
    settle(host, &mut [&mut Member::new("ann")]);
    let (stable, simple) = ("group/classic/consumer/Stable", "simple/classic//Empty");
    assert_eq!(list(host, &[], &[]), [stable, simple]);
    assert_eq!(list(host, &[" sTABLE", "Dead"], &["Classic"]), [stable]);
    assert_eq!(list(host, &["empty"], &[]), [simple]);
    assert_eq!(list(host, &[], &["share"]), [""; 0]);
}

#[test]
fn assignments_are_shown_only_while_the_group_is_stable() {
    let host = &mut host();
    settle(host, &mut [&mut Member::fixed("ann")]);
    let group = describe(host, GROUP);
    let member = &group.members[0];
    assert_eq!(
        (&*group.protocol_data, &*member.client_host),
        ("range", "/127.0.0.1")
    );
    assert_eq!(member.group_instance_id, Some("ann".into()));
    assert_eq!(member.member_metadata, subscription(&["a"]));
    assert_eq!(member.member_assignment, "ann");

    Member::new("bob").join(host);
    let group = describe(host, GROUP);
    let member = &group.members[0];
    assert_eq!(&*group.protocol_data, "");
    assert!(member.member_metadata.is_empty() && member.member_assignment.is_empty());
}

#[test]
fn a_missing_group_is_dead_and_from_version_6_an_error() {
    let host = &mut host();
    for (version, expected) in [(5, Ok(())), (6, Err(GroupIdNotFound))] {
        let group = unwrap_reply!(
            Describe,
            host.ask(version, Request::Describe(text("x").into()))
        );
        assert_eq!(
            (&*group.group_state, outcome(group.error_code)),
            ("Dead", expected)
        );
    }
}

#[test]
fn only_an_empty_group_is_deleted_and_nothing_of_it_stays() {
    let host = &mut host();
    assert_eq!(delete(host, GROUP), Err(GroupIdNotFound));
    store(host, "simple", &[("a", 0, 1)]);
    let mut ann = Member::new("ann");
    settle(host, &mut [&mut ann]);
    ann.commit(host, "a", 0, 1).unwrap();
    assert_eq!(delete(host, GROUP), Err(NonEmptyGroup));

    ann.leave(host).unwrap();
    Member::new("invited").knock(host);
    assert_eq!([delete(host, GROUP), delete(host, "simple")], [Ok(()); 2]);
    assert_eq!(host.allowance.held_bytes(), 0);
    assert_eq!(host.timers.len(), 1, "only the sweep");
    host.reload();
    assert_eq!(list(host, &[], &[]), [""; 0]);
    assert!(host.compacted_log().is_empty());
}

#[test]
fn a_group_is_in_the_partition_that_kafka_would_choose() {
    // The hashes are 98629247, 1772899 (of a surrogate pair), negative, and the least integer.
    for (group, partition) in [
        ("group", 47),
        ("😀", 49),
        ("my-group", 12),
        ("polygenelubricants", 0),
    ] {
        assert_eq!(partition_for(group, 50), partition, "{group}");
    }
}
