//! What is refused for its size, and that a refusal harms nobody else.

use klamm_protocol::ErrorCode::*;

use super::actors::*;
use super::host::Host;
use crate::groups::{Settings, text};

#[test]
fn a_bad_join_is_refused_and_creates_nothing() {
    let host = &mut host();
    let long = || text(&"x".repeat(32_768));
    type Change<'a> = &'a dyn Fn(&mut Member);
    let changes: [(Change, _); 8] = [
        (&|it| it.request.group_id = text("").into(), InvalidGroupId),
        (&|it| it.request.group_id = long().into(), InvalidGroupId),
        (
            &|it| it.request.session_timeout_ms = 5_999,
            InvalidSessionTimeout,
        ),
        (
            &|it| it.request.session_timeout_ms = 1_800_001,
            InvalidSessionTimeout,
        ),
        (
            &|it| it.request.member_id = text("made up"),
            UnknownMemberId,
        ),
        (
            &|it| it.request.protocol_type = text(""),
            InconsistentGroupProtocol,
        ),
        (&|it| it.request.protocols[0].name = long(), InvalidRequest),
        (
            &|it| it.request.group_instance_id = Some(long()),
            InvalidRequest,
        ),
    ];
    for (change, error) in changes {
        let mut member = Member::new("ann");
        change(&mut member);
        member.knock(host);
        assert_eq!(member.refusal(host), error);
    }
    assert!(host.log.is_empty() && host.timers.is_empty());
}

#[test]
fn the_longest_instance_id_makes_a_member_id_that_can_be_stored() {
    let host = &mut host();
    let mut ann = Member::new("ann");
    ann.request.group_instance_id = Some("é".repeat(32_767 / 2).into());
    settle(host, &mut [&mut ann]);
    host.reload();
    assert_eq!(ann.heartbeat(host), Ok(()));
}

#[test]
fn a_full_group_refuses_a_member_and_comes_down_to_a_lowered_limit() {
    let host = &mut Host::new(Settings {
        max_size: 2,
        ..Settings::default()
    });
    let (mut ann, mut bob) = pair(host, Member::new("ann"), Member::new("bob"));
    let mut cat = Member::new("cat");
    cat.knock(host);
    assert_eq!(cat.refusal(host), GroupMaxSizeReached);
    assert_eq!(summary(host), "Stable ann bob");

    host.settings.max_size = 1;
    host.reload();
    assert_eq!(bob.heartbeat(host), Err(RebalanceInProgress));
    bob.join(host);
    ann.join(host);
    assert_eq!(ann.refusal(host), GroupMaxSizeReached);
    assert_eq!(bob.admitted(host).members.len(), 1);
}

#[test]
fn what_is_too_large_for_a_batch_is_not_written() {
    let host = &mut with_topics(Host::new(Settings {
        max_write_bytes: 1_000,
        ..Settings::default()
    }));
    let outcomes = commit(host, 9, commit_request(GROUP, &[("a", 0, 1); 16]));
    assert_eq!(outcomes, [Err(InvalidCommitOffsetSize); 16]);
    assert!(host.log.is_empty());

    let (mut ann, mut bob) = pair(host, Member::new("ann"), Member::new("bob"));
    ann.join(host);
    bob.join(host);
    ann.admitted(host);
    bob.admitted(host);
    bob.sync(host, &[]);
    ann.sync(host, &[(bob.id(), &[0; 1_000])]);
    assert_eq!(ann.synced(host), Some(Err(UnknownServerError)));
    assert_eq!(bob.synced(host), Some(Err(UnknownServerError)));
    settle(host, &mut [&mut ann, &mut bob]);
}

#[test]
fn when_memory_is_spent_new_things_are_refused_and_existing_groups_go_on() {
    const LIMIT_BYTES: usize = 64 * 1024;
    let host = &mut with_topics(Host::with_allowance(Settings::default(), LIMIT_BYTES));
    let (mut ann, mut bob) = pair(host, Member::new("ann"), Member::new("bob"));
    store(host, "simple", &[("a", 0, 1)]);

    let refusal = (0..LIMIT_BYTES).find_map(|number| {
        commit(host, 9, commit_request(&number.to_string(), &[("a", 0, 1)]))[0].err()
    });
    assert_eq!(refusal, Some(InvalidCommitOffsetSize));
    let mut cat = Member::new("cat");
    cat.knock(host);
    assert_eq!(cat.refusal(host), GroupMaxSizeReached);

    store(host, "simple", &[("a", 0, 2)]);
    assert_eq!(ann.commit(host, "a", 0, 1), Ok(()));
    bob = bob.offering(&["range"], subscription(&["a", "b"]));
    settle(host, &mut [&mut ann, &mut bob]);
    let mut greedy = bob
        .clone()
        .offering(&["range"], vec![0; LIMIT_BYTES / 4].into());
    greedy.join(host);
    assert_eq!(greedy.refusal(host), GroupMaxSizeReached);
    assert!(host.allowance.held_bytes() <= LIMIT_BYTES);

    for number in 0..10 {
        delete(host, &number.to_string()).unwrap();
    }
    settle(host, &mut [&mut ann, &mut bob][..]);
    cat.join(host);
    assert_eq!(summary(host), "PreparingRebalance ann bob cat");
}
