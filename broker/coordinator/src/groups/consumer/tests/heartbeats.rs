//! Epochs, reconciliation, deadlines, static members and commits.

use super::*;

#[test]
fn a_partition_moves_only_once_its_owner_has_let_go() {
    let host = &mut host();
    assert_eq!(told(host, joining("one")), given(2, &[0, 1, 2, 3]));
    assert_eq!(told(host, joining("two")), given(3, &[]));
    assert_eq!(told(host, beat("one", 2)), given(2, &[0, 1]));
    for still_owning in [beat("one", 2), owning("one", 2, &[0, 1, 3])] {
        assert_eq!(told(host, still_owning), given(2, &[0, 1]));
        assert_eq!(told(host, beat("two", 3)), Ok((3, None)));
        host.reload();
    }
    assert_eq!(listed(host), "consumer Reconciling");
    assert_eq!(told(host, owning("one", 2, &[0, 1])), Ok((3, None)));
    assert_eq!(told(host, beat("two", 3)), given(3, &[2, 3]));
    assert_eq!(listed(host), "consumer Stable");

    assert_eq!(told(host, beat("one", -1)), Ok((-1, None)));
    assert_eq!(listed(host), "consumer Assigning");
    assert_eq!(told(host, beat("two", 3)), given(4, &[0, 1, 2, 3]));
    assert_eq!(told(host, beat("two", -1)), Ok((-1, None)));
    assert_eq!(listed(host), "consumer Empty");
}

#[test]
fn a_heartbeat_that_changes_nothing_writes_nothing() {
    let host = &mut pair();
    host.set_topic("unrelated", 1);
    let length = host.log.len();
    let full = subscribed(owning("one", 3, &[0, 1]), &["a", "a"]);
    let full = full.with_rebalance_timeout_ms(REBALANCE_TIMEOUT_MS);
    assert_eq!(told(host, full), given(3, &[0, 1]));
    host.reload();
    assert_eq!(told(host, beat("two", 3)), Ok((3, None)));
    assert_eq!(host.log.len(), length);
}

#[test]
fn only_the_epoch_before_a_lost_reply_is_forgiven() {
    let host = &mut pair();
    assert_eq!(told(host, beat("one", 3)), Ok((3, None)));
    for fenced in [
        owning("one", 2, &[0, 1, 2]),
        beat("one", 2),
        owning("one", 1, &[]),
        beat("one", 4),
    ] {
        assert_eq!(told(host, fenced), Err(FencedMemberEpoch));
    }
    assert_eq!(told(host, owning("one", 2, &[0, 1])), Ok((3, None)));
    assert_eq!(told(host, beat("three", 3)), Err(UnknownMemberId));
    assert_eq!(told(host, joining("one")), given(3, &[0, 1]));
}

#[test]
fn a_silent_member_is_removed_when_its_session_ends() {
    let host = &mut pair();
    host.pass(SESSION_MS - 1);
    assert_eq!(told(host, beat("two", 3)), Ok((3, None)));
    host.pass(1);
    assert_eq!(told(host, beat("one", 3)), Err(UnknownMemberId));
    assert_eq!(told(host, beat("two", 3)), given(4, &[0, 1, 2, 3]));
}

#[test]
fn a_member_that_never_lets_go_is_removed_after_its_rebalance_timeout() {
    for reloads in [false, true] {
        let host = &mut host();
        told(host, joining("one").with_rebalance_timeout_ms(1_000)).unwrap();
        told(host, joining("two")).unwrap();
        assert_eq!(told(host, beat("one", 2)), given(2, &[0, 1]));
        if reloads {
            host.reload();
        }
        host.pass(999);
        told(host, beat("one", 2)).unwrap();
        host.pass(1);
        assert_eq!(told(host, beat("two", 3)), given(4, &[0, 1, 2, 3]));
    }
}

#[test]
fn members_that_join_within_the_interval_share_one_assignment() {
    let host = &mut host();
    host.topics.group_settings.consumer_assignment_interval_ms = 1_000;
    assert_eq!(told(host, joining("one")), given(2, &[0, 1, 2, 3]));
    assert_eq!(told(host, joining("two")), given(2, &[]));
    assert_eq!(told(host, joining("three")), given(2, &[]));
    host.pass(999);
    host.reload();
    assert_eq!(told(host, beat("one", 2)), Ok((2, None)));
    host.pass(1);
    assert_eq!(told(host, beat("two", 2)), Ok((4, None)));
    assert_eq!(told(host, beat("one", 2)), given(2, &[0, 1]));
}

#[test]
fn heartbeats_are_hurried_only_around_a_change() {
    let host = &mut host();
    assert_eq!(send(host, joining("one")).heartbeat_interval_ms, 5_000);
    let intervals = [(); 7].map(|()| {
        let interval_ms = send(host, owning("one", 2, &[0, 1, 2, 3])).heartbeat_interval_ms;
        host.pass(interval_ms as u64);
        interval_ms
    });
    assert_eq!(intervals, [1_000, 1_000, 1_000, 1_000, 1_000, 5_000, 5_000]);
    assert_eq!(send(host, joining("two")).heartbeat_interval_ms, 1_000);
    host.pass(10_000);
    assert_eq!(send(host, beat("two", 3)).heartbeat_interval_ms, 1_000);
}

#[test]
fn a_large_group_is_hurried_less_and_none_beyond_its_own_interval() {
    for (setting_ms, expected_ms) in [(1, 20), (i32::MAX, 5_000)] {
        let host = &mut host_with(Settings {
            consumer_rebalance_heartbeat_interval_ms: setting_ms,
            ..Settings::default()
        });
        host.topics.group_settings.consumer_assignment_interval_ms = 1_000;
        let replies = Vec::from_iter((0..50).map(|it| send(host, joining(&it.to_string()))));
        assert_eq!(replies[49].heartbeat_interval_ms, expected_ms);
    }
}

#[test]
fn a_member_that_hears_nothing_keeps_its_place_and_is_told_again_until_it_answers() {
    let host = &mut host();
    told(host, joining("one")).unwrap();
    assert_eq!(told(host, owning("one", 2, &[0, 1, 2, 3])), Ok((2, None)));
    for (count, epoch) in [(5, 3), (6, 4)] {
        host.set_topic("a", count);
        for request in [beat("one", 2), owning("one", 2, &[0, 1, 2, 3])] {
            assert_eq!(told(host, request), given(epoch, &Vec::from_iter(0..count)));
        }
    }
    told(host, joining("two")).unwrap();
    for request in [
        beat("one", 2),
        owning("one", 2, &[0, 1, 2, 3]),
        beat("one", 4),
    ] {
        assert_eq!(told(host, request), given(4, &[0, 1, 2]));
    }
    assert_eq!(told(host, owning("one", 4, &[0, 1, 2])), Ok((5, None)));
    assert_eq!(told(host, beat("one", 5)), Ok((5, None)));
}

#[test]
fn a_static_member_restarts_without_disturbing_the_others() {
    let host = &mut host();
    let again = || of_instance(joining("again"), "first");
    share_between(host, of_instance(joining("one"), "first"), joining("two"));
    assert_eq!(told(host, again()), Err(UnreleasedInstanceId));
    assert_eq!(
        told(host, of_instance(beat("one", -2), "first")),
        Ok((-2, None))
    );
    assert_eq!(told(host, beat("two", 3)), Ok((3, None)));
    host.reload();
    assert_eq!(told(host, again()), given(3, &[0, 1]));
    // The reply may be lost.
    assert_eq!(told(host, again()), given(3, &[0, 1]));
    assert_eq!(listed(host), "consumer Stable");
    assert_eq!(
        told(host, of_instance(beat("one", 3), "first")),
        Err(FencedInstanceId)
    );
    assert_eq!(
        told(host, of_instance(beat("one", 3), "other")),
        Err(UnknownMemberId)
    );

    told(host, of_instance(beat("again", -2), "first")).unwrap();
    host.pass(SESSION_MS - 1);
    assert_eq!(told(host, beat("two", 3)), Ok((3, None)));
    host.pass(1);
    assert_eq!(told(host, beat("two", 3)), given(4, &[0, 1, 2, 3]));
}

#[test]
fn an_earlier_epoch_commits_only_partitions_held_since_then() {
    let host = &mut pair();
    host.reload();
    for (member, epoch, index, expected) in [
        ("one", 3, 2, Ok(())),
        ("one", 2, 0, Ok(())),
        ("one", 2, 2, Err(StaleMemberEpoch)),
        ("one", 1, 0, Err(StaleMemberEpoch)),
        ("one", 4, 0, Err(StaleMemberEpoch)),
        ("two", 2, 2, Err(StaleMemberEpoch)),
        ("", -1, 0, Err(UnknownMemberId)),
    ] {
        assert_eq!(
            commit(host, 9, member, epoch, index),
            expected,
            "{member} {epoch} {index}"
        );
    }
    assert_eq!(commit(host, 8, "one", 3, 0), Err(UnsupportedVersion));
}

#[test]
fn an_empty_groups_offsets_age_from_when_it_emptied() {
    let host = &mut host_with(Settings {
        offsets_retention_ms: 60_000,
        offsets_retention_check_interval_ms: 1_000,
        ..Settings::default()
    });
    told(host, joining("one")).unwrap();
    commit(host, 9, "one", 2, 0).unwrap();
    for _ in 0..3 {
        host.pass(30_000);
        told(host, beat("one", 2)).unwrap();
    }
    told(host, beat("one", -1)).unwrap();
    host.reload();
    host.pass(59_000);
    assert_eq!(listed(host), "consumer Empty");
    host.pass(2_000);
    assert_eq!(listed(host), "");
    assert_eq!(
        (host.compacted_log().len(), host.allowance.held_bytes()),
        (0, 0)
    );
}
