//! Dynamic members joining, syncing, leaving and going silent.

use bytes::Bytes;
use kafka_protocol::messages::LeaveGroupRequest;
use klamm_protocol::ErrorCode::*;

use super::actors::*;
use super::host::Host;
use crate::groups::{Command, GroupCoordinator, Request};
use crate::machine::Machine;

fn ann_and_bob(host: &mut Host) -> (Member, Member) {
    pair(host, Member::new("ann"), Member::new("bob"))
}

#[test]
fn the_leader_sees_every_subscription_and_each_member_gets_its_own_assignment() {
    let host = &mut host();
    let mut ann = Member::new("ann");
    let mut bob = Member::new("bob").offering(&["range"], subscription(&["b"]));
    let mut cat = Member::new("cat");
    for member in [&mut ann, &mut bob, &mut cat] {
        member.join(host);
    }
    assert!(ann.id().starts_with("ann-"));
    assert_eq!(summary(host), "PreparingRebalance ann bob cat");
    host.pass(2 * DELAY_MS);

    let (led, followed) = (ann.admitted(host), bob.admitted(host));
    cat.admitted(host);
    assert_eq!((led.generation_id, &led.leader), (1, &ann.id()));
    assert_eq!(led.members[1].member_id, bob.id());
    assert_eq!(led.members[1].metadata, subscription(&["b"]));
    assert_eq!((followed.leader, followed.members.len()), (ann.id(), 0));
    assert_eq!(summary(host), "CompletingRebalance ann bob cat");

    bob.sync(host, &[]);
    assert_eq!(bob.synced(host), None);
    ann.sync(
        host,
        &[
            (ann.id(), b"1"),
            (bob.id(), b"2"),
            ("stranger".into(), b"3"),
        ],
    );
    cat.sync(host, &[]);
    assert_eq!(ann.synced(host), Some(Ok("1".into())));
    assert_eq!(bob.synced(host), Some(Ok("2".into())));
    assert_eq!(cat.synced(host), Some(Ok(Bytes::new())));
    assert_eq!(summary(host), "Stable ann bob cat");
}

#[test]
fn the_leader_sees_the_members_in_one_order_however_they_rejoin() {
    let host = &mut host();
    let (ann, bob) = ann_and_bob(host);
    let mut members = [bob, ann].map(|it| it.offering(&["range"], subscription(&["b"])));
    members.iter_mut().for_each(|member| member.join(host));
    let [bob, ann] = &mut members;
    let shown = ann.admitted(host).members.into_iter();
    let ids = Vec::from_iter(shown.map(|member| member.member_id));
    assert_eq!(ids, [ann.id(), bob.id()]);
}

#[test]
fn each_newcomer_extends_the_initial_delay_up_to_the_rebalance_timeout() {
    let host = &mut host();
    let mut first = Member::new("first");
    first.join(host);
    host.pass(DELAY_MS - 1);
    assert!(first.joined(host).is_none());
    while host.now_ms < REBALANCE_MS - 1 {
        Member::new("next").join(host);
        host.pass(DELAY_MS / 2);
    }
    assert!(first.joined(host).is_none());
    Member::new("last").join(host);
    host.pass(1);
    assert_eq!(first.admitted(host).members.len(), 40);
}

#[test]
fn the_initial_delay_counts_from_the_last_newcomer() {
    let host = &mut host();
    let mut first = Member::new("first");
    first.join(host);
    host.pass(100);
    Member::new("last").join(host);
    host.pass(DELAY_MS - 1);
    assert!(first.joined(host).is_none());
    host.pass(1);
    assert_eq!(first.admitted(host).members.len(), 2);
}

#[test]
fn a_newcomer_makes_all_join_again_and_they_may_commit_until_they_have() {
    let host = &mut host();
    let (mut ann, mut bob) = ann_and_bob(host);
    let mut cat = Member::new("cat");
    cat.join(host);
    assert_eq!(ann.heartbeat(host), Err(RebalanceInProgress));
    assert_eq!(ann.commit(host, "a", 0, 5), Ok(()));
    ann.sync(host, &[]);
    assert_eq!(ann.synced(host), Some(Err(RebalanceInProgress)));

    bob.join(host);
    assert!(bob.joined(host).is_none());
    ann.join(host);
    assert_eq!(bob.commit(host, "a", 1, 5), Err(IllegalGeneration));
    assert_eq!(bob.admitted(host).leader, ann.id());
    assert_eq!(bob.heartbeat(host), Ok(()));
    assert_eq!(bob.commit(host, "a", 1, 5), Err(RebalanceInProgress));
    assert_eq!(offsets(host, GROUP), "a-0=5");
}

#[test]
fn a_follower_rejoins_without_a_rebalance_unless_its_metadata_changed() {
    let host = &mut host();
    let (ann, mut bob) = ann_and_bob(host);
    bob.join(host);
    assert_eq!(bob.admitted(host).generation_id, 1);
    assert_eq!(ann.heartbeat(host), Ok(()));

    // This is how a cooperative member says that it has given up partitions.
    bob = bob.offering(&["range"], "fewer".into());
    bob.join(host);
    assert_eq!(ann.heartbeat(host), Err(RebalanceInProgress));
}

#[test]
fn a_leader_that_rejoins_starts_a_rebalance_unless_it_has_yet_to_sync() {
    let host = &mut host();
    let (mut ann, mut bob) = ann_and_bob(host);
    ann.join(host);
    assert_eq!(bob.heartbeat(host), Err(RebalanceInProgress));
    bob.join(host);
    ann.join(host);
    let again = ann.admitted(host);
    assert_eq!((again.generation_id, again.members.len()), (2, 2));
}

#[test]
fn the_protocol_is_the_one_most_prefer_among_those_that_all_have() {
    let host = &mut host();
    let offering = |name, protocols: &[&str]| {
        let mut member = Member::new(name).offering(protocols, "opaque".into());
        member.request.protocol_type = "connect".into();
        member
    };
    let mut ann = offering("ann", &["x", "y", "z"]);
    let mut bob = offering("bob", &["w", "z", "z", "y"]);
    let mut cat = offering("cat", &["x", "z", "y"]);
    settle(host, &mut [&mut ann, &mut bob, &mut cat]);
    let group = describe(host, GROUP);
    assert_eq!(
        (&*group.protocol_type, &*group.protocol_data),
        ("connect", "z")
    );

    for mut misfit in [
        offering("dan", &["x", "w"]),
        offering("dan", &[]),
        Member::new("dan").offering(&["z"], "opaque".into()),
    ] {
        misfit.knock(host);
        assert_eq!(misfit.refusal(host), InconsistentGroupProtocol);
    }
    let request = ann.sync_request(&[]).with_protocol_name(Some("y".into()));
    let reply = unwrap_reply!(Sync, host.ask(5, Request::Sync(request)));
    assert_eq!(outcome(reply.error_code), Err(InconsistentGroupProtocol));
    assert_eq!(summary(host), "Stable ann bob cat");
}

#[test]
fn when_the_leader_leaves_another_leads_and_the_last_to_leave_empties_the_group() {
    let host = &mut host();
    let (ann, mut bob) = ann_and_bob(host);
    assert_eq!(ann.leave(host), Ok(()));
    assert_eq!(ann.leave(host), Err(UnknownMemberId));
    settle(host, &mut [&mut bob]);

    let request = LeaveGroupRequest::default()
        .with_group_id(bob.request.group_id.clone())
        .with_member_id(bob.id());
    for expected in [Ok(()), Err(UnknownMemberId)] {
        let reply = unwrap_reply!(Leave, host.ask(2, Request::Leave(request.clone())));
        assert_eq!(
            (outcome(reply.error_code), reply.members.len()),
            (expected, 0)
        );
    }
    host.reload();
    assert_eq!(summary(host), "Empty");
    let mut cat = Member::new("cat");
    settle(host, &mut [&mut cat]);
    assert_eq!(cat.generation, 4);
}

/// KAFKA-9184.
#[test]
fn a_member_that_was_paused_past_its_session_is_fenced_and_causes_no_more_rebalances() {
    let host = &mut host();
    let (mut ann, mut zombie) = ann_and_bob(host);
    ann.linger(host, SESSION_MS - 1);
    assert_eq!(summary(host), "Stable ann bob");
    host.pass(1);
    settle(host, &mut [&mut ann]);

    assert_eq!(zombie.heartbeat(host), Err(UnknownMemberId));
    assert_eq!(zombie.commit(host, "a", 0, 1), Err(UnknownMemberId));
    zombie.sync(host, &[]);
    assert_eq!(zombie.synced(host), Some(Err(UnknownMemberId)));
    zombie.join(host);
    assert_eq!(zombie.refusal(host), UnknownMemberId);
    assert_eq!(summary(host), "Stable ann");
}

/// KAFKA-9232.
#[test]
fn a_new_member_outlasts_its_session_while_it_waits_in_a_join_and_no_longer() {
    for version in [3, 9] {
        let host = &mut host();
        let mut ann = Member::new("ann");
        settle(host, &mut [&mut ann]);
        let mut bob = Member::new("bob");
        bob.version = version;
        bob.join(host);
        ann.linger(host, 3 * SESSION_MS);
        ann.join(host);
        ann.admitted(host);
        bob.admitted(host);
        ann.sync(host, &[]);
        bob.sync(host, &[]);

        ann.linger(host, SESSION_MS - 1);
        assert_eq!(summary(host), "Stable ann bob");
        host.pass(1);
        assert_eq!(summary(host), "PreparingRebalance ann");
    }
}

#[test]
fn a_first_join_is_given_up_after_five_minutes() {
    let host = &mut host();
    let mut slow = Member::new("slow");
    slow.request.rebalance_timeout_ms = i32::MAX;
    settle(host, &mut [&mut slow]);
    let mut bob = Member::new("bob");
    bob.join(host);
    slow.linger(host, 5 * 60_000);
    assert_eq!(bob.refusal(host), UnknownMemberId);
}

#[test]
fn a_member_that_only_sends_heartbeats_is_left_behind_after_the_rebalance_timeout() {
    let host = &mut host();
    let (ann, mut bob) = ann_and_bob(host);
    bob = bob.offering(&["range"], subscription(&["b"]));
    bob.join(host);
    ann.linger(host, REBALANCE_MS - 1);
    assert!(bob.joined(host).is_none());
    host.pass(1);
    assert_eq!(bob.admitted(host).leader, bob.id());
    assert_eq!(ann.heartbeat(host), Err(UnknownMemberId));
}

#[test]
fn a_leader_that_never_syncs_is_removed_after_the_rebalance_timeout() {
    let host = &mut host();
    let (mut ann, mut bob) = ann_and_bob(host);
    ann.join(host);
    bob.join(host);
    ann.admitted(host);
    bob.admitted(host);
    bob.sync(host, &[]);
    ann.linger(host, REBALANCE_MS);
    assert_eq!(bob.synced(host), Some(Err(RebalanceInProgress)));
    assert_eq!(summary(host), "PreparingRebalance bob");
}

#[test]
fn version_0_has_its_session_timeout_to_rejoin() {
    let host = &mut host();
    let old = |name| {
        let mut member = Member::new(name);
        (member.version, member.request.rebalance_timeout_ms) = (0, -1);
        member
    };
    let (mut ann, bob) = pair(host, old("ann"), old("bob"));
    ann.join(host);
    bob.linger(host, SESSION_MS - 1);
    assert!(ann.joined(host).is_none());
    host.pass(1);
    assert_eq!(ann.admitted(host).members.len(), 1);
}

#[test]
fn an_id_that_is_never_used_holds_up_a_rebalance_for_one_session() {
    let host = &mut host();
    let mut ann = Member::new("ann");
    settle(host, &mut [&mut ann]);
    let mut ghost = Member::new("ghost");
    ghost.knock(host);
    assert_eq!(ann.heartbeat(host), Ok(()));
    ann.join(host);
    host.pass(SESSION_MS - 1);
    assert!(ann.joined(host).is_none());
    host.pass(1);
    ann.admitted(host);
    assert_eq!(ghost.refusal(host), MemberIdRequired);
    ghost.knock(host);
    assert_eq!(ghost.refusal(host), UnknownMemberId);
}

#[test]
fn a_repeated_join_takes_the_place_of_the_first() {
    let host = &mut host();
    let (mut ann, mut bob) = ann_and_bob(host);
    ann.join(host);
    let mut earlier = ann.clone();
    ann.join(host);
    assert_eq!(earlier.refusal(host), RebalanceInProgress);
    bob.join(host);
    assert_eq!(ann.admitted(host).generation_id, 2);
}

#[test]
fn a_new_coordinator_carries_on_with_the_generation_and_fresh_sessions() {
    let host = &mut host();
    let (ann, mut bob) = ann_and_bob(host);
    Member::new("cat").join(host);
    host.pass(SESSION_MS - 1);
    host.reload();
    assert_eq!(summary(host), "Stable ann bob");
    host.pass(SESSION_MS - 1);
    bob.sync(host, &[]);
    assert_eq!(bob.synced(host), Some(Ok("bob".into())));
    assert_eq!(bob.commit(host, "a", 0, 1), Ok(()));
    host.pass(1);
    assert_eq!(ann.heartbeat(host), Err(UnknownMemberId));
}

#[test]
fn a_loading_coordinator_tells_members_only_what_their_clients_expect() {
    let refuse = |request| {
        GroupCoordinator::refusal(
            &Command {
                version: 4,
                request,
            },
            CoordinatorLoadInProgress,
        )
    };
    let synced = unwrap_reply!(Sync, refuse(Request::Sync(Default::default())));
    assert_eq!(outcome(synced.error_code), Err(RebalanceInProgress));
    let heard = unwrap_reply!(Heartbeat, refuse(Request::Heartbeat(Default::default())));
    assert_eq!(outcome(heard.error_code), Ok(()));
}
