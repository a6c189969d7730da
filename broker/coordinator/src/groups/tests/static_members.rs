//! Members with an instance id, which keep their place through a restart.

use klamm_protocol::ErrorCode::*;

use super::actors::*;
use super::host::Host;

fn ann_and_bob(host: &mut Host) -> (Member, Member) {
    pair(host, Member::fixed("ann"), Member::fixed("bob"))
}

#[test]
fn a_restart_keeps_the_assignment_disturbs_nobody_and_fences_the_earlier_id_for_good() {
    let host = &mut host();
    let (ann, earlier) = ann_and_bob(host);
    let mut bob = Member::fixed("bob");
    bob.name = "new-bob";
    bob.request.session_timeout_ms *= 2;
    bob.join(host);
    assert_eq!(bob.admitted(host).generation_id, 1);
    assert_ne!(bob.id(), earlier.id());

    for _ in 0..2 {
        bob.sync(host, &[]);
        assert_eq!(bob.synced(host), Some(Ok("bob".into())));
        assert_eq!(earlier.heartbeat(host), Err(FencedInstanceId));
        assert_eq!(earlier.commit(host, "a", 0, 1), Err(FencedInstanceId));
        assert_eq!(earlier.leave(host), Err(FencedInstanceId));
        ann.linger(host, 2 * SESSION_MS - 1);
        assert_eq!(summary(host), "Stable ann new-bob");
        host.reload();
    }
}

#[test]
fn a_restarted_leader_is_told_to_skip_the_assignment_or_not_told_that_it_leads() {
    let host = &mut host();
    ann_and_bob(host);
    let mut ann = Member::fixed("ann");
    ann.join(host);
    let reply = ann.admitted(host);
    assert!(reply.skip_assignment);
    assert_eq!((reply.leader, reply.members.len()), (ann.id(), 2));

    let mut old_client = Member::fixed("ann");
    old_client.version = 8;
    old_client.join(host);
    let reply = old_client.admitted(host);
    assert!(!reply.skip_assignment);
    assert_eq!((reply.leader, reply.members.len()), (ann.id(), 0));
    assert_eq!(summary(host), "Stable ann bob");
}

#[test]
fn a_restart_between_join_and_sync_starts_another_rebalance() {
    let host = &mut host();
    let (mut ann, mut earlier) = ann_and_bob(host);
    ann.join(host);
    earlier.join(host);
    ann.admitted(host);
    earlier.admitted(host);
    earlier.sync(host, &[]);

    let mut bob = Member::fixed("bob").offering(&["range"], subscription(&["b"]));
    bob.join(host);
    assert_eq!(earlier.synced(host), Some(Err(FencedInstanceId)));
    ann.sync(host, &[(earlier.id(), b"for the earlier id")]);
    assert_eq!(ann.synced(host), Some(Err(RebalanceInProgress)));
    ann.join(host);
    let members = ann.admitted(host).members;
    bob.admitted(host);
    let seen = members.iter().find(|it| it.member_id == bob.id()).unwrap();
    assert_eq!(seen.metadata, subscription(&["b"]));
    assert_eq!(seen.group_instance_id, Some("bob".into()));
}

#[test]
fn a_restart_that_changes_the_groups_protocol_starts_a_rebalance() {
    let host = &mut host();
    let offering = |name, protocols| Member::fixed(name).offering(protocols, subscription(&["a"]));
    let (ann, _) = pair(
        host,
        offering("ann", &["new", "old"]),
        offering("bob", &["old"]),
    );
    offering("bob", &["new", "old"]).join(host);
    assert_eq!(ann.heartbeat(host), Err(RebalanceInProgress));
}

#[test]
fn a_tied_vote_is_no_reason_to_rebalance() {
    for (first, second) in [("x", "y"), ("y", "x")] {
        let host = &mut host();
        let offering =
            |name, protocols: &[&str]| Member::fixed(name).offering(protocols, "".into());
        let (ann, _) = pair(
            host,
            offering("ann", &[first, second]),
            offering("bob", &[first]),
        );
        offering("bob", &[second, first]).join(host);
        assert_eq!(ann.heartbeat(host), Ok(()));
    }
}

#[test]
fn one_that_is_away_stays_in_the_next_generation_but_does_not_lead_it() {
    let host = &mut host();
    let mut away = Member::fixed("ann");
    away.request.session_timeout_ms = 10 * REBALANCE_MS as i32;
    settle(host, &mut [&mut away]);
    let mut bob = Member::new("bob");
    bob.join(host);
    host.pass(REBALANCE_MS);
    let reply = bob.admitted(host);
    assert_eq!((reply.leader, reply.members.len()), (bob.id(), 2));
}

#[test]
fn a_group_of_absent_members_waits_until_their_sessions_end() {
    let host = &mut host();
    let mut away = Member::fixed("ann");
    away.request.session_timeout_ms = 3 * REBALANCE_MS as i32;
    let (_, bob) = pair(host, away, Member::new("bob"));
    bob.leave(host).unwrap();
    host.pass(3 * REBALANCE_MS - 1);
    assert_eq!(summary(host), "PreparingRebalance ann");
    host.pass(1);
    assert_eq!(summary(host), "Empty");
}

#[test]
fn an_administrator_removes_one_by_its_instance_id() {
    let host = &mut host();
    let (_, bob) = ann_and_bob(host);
    assert_eq!(Member::fixed("cat").leave(host), Err(UnknownMemberId));
    assert_eq!(summary(host), "Stable ann bob");
    assert_eq!(Member::fixed("bob").leave(host), Ok(()));
    assert_eq!(summary(host), "PreparingRebalance ann");
    assert_eq!(bob.heartbeat(host), Err(UnknownMemberId));
}
