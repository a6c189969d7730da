//! What time does to members and to offsets.

use super::offset_commit::{self, outcomes};
use super::{Member, subscription};
use crate::prelude::*;
use crate::support::wait_for;

/// Long enough for a member to get from its join to its sync on a busy machine.
const SHORT_MS: i32 = 2_000;

#[track_caller]
fn await_empty(client: &mut Client, group: &GroupId) {
    let empty = Ok(("Empty".into(), 0));
    wait_for("an empty group", || {
        (client.group_state(group) == empty).then_some(())
    });
}

/// Before version 4 a new member has no id when it joins, and five minutes to get one (KAFKA-9232).
#[test]
fn a_new_member_that_goes_silent_lasts_only_its_session() {
    let (_broker, mut client) = start();
    let group = client.group("group");
    let mut member = Member::new(&client, &group);
    (member.join_version, member.request.session_timeout_ms) = (3, SHORT_MS);
    let mut member = member.settled();
    await_empty(&mut client, &group);
    assert_eq!(member.heartbeat(), Err(UnknownMemberId));
}

#[test]
fn a_member_that_waits_in_a_join_outlasts_its_session() {
    let (_broker, mut client) = start();
    let (group, clock) = (client.group("group"), client.group("clock"));
    let mut leader = Member::new(&client, &group).settled();
    let mut waiting = Member::new(&client, &group);
    (waiting.join_version, waiting.request.session_timeout_ms) = (3, SHORT_MS);
    let pending = waiting.begin_join();
    leader.await_rebalance();

    // A session of the same length that began later runs out.
    let mut later = Member::new(&client, &clock);
    later.request.session_timeout_ms = SHORT_MS;
    later.join();
    await_empty(&mut client, &clock);
    assert_eq!(leader.join().members.len(), 2);
    assert_eq!(waiting.end_join(pending).generation_id, 2);
}

/// As a Connect worker that was paused (KAFKA-9184).
#[test]
fn a_member_that_comes_back_too_late_can_do_nothing_in_its_old_generation() {
    let (_broker, mut client) = start();
    let (group, topic) = (client.group("group"), client.create_topic("topic", 1, &[]));
    let mut leader = Member::new(&client, &group).settled();
    let mut paused = Member::new(&client, &group);
    paused.request.session_timeout_ms = SHORT_MS;
    leader.settle_with(&mut paused);
    leader.await_rebalance();
    let mut leader = leader.settled();

    assert_eq!(paused.heartbeat(), Err(UnknownMemberId));
    assert_eq!(paused.sync(&[]), Err(UnknownMemberId));
    assert_eq!(paused.commit(&topic, 1), Err(UnknownMemberId));
    assert_eq!((leader.generation, leader.heartbeat()), (3, Ok(())));
}

#[test]
fn a_rebalance_goes_on_without_a_member_that_does_not_join() {
    let (_broker, mut client) = start();
    let group = client.group("group");
    let [mut absent, mut eager] = [(); 2].map(|()| Member::new(&client, &group));
    absent.request.rebalance_timeout_ms = SHORT_MS;
    eager.request.rebalance_timeout_ms = SHORT_MS;
    let mut absent = absent.settled();
    let joined = eager.join();
    assert_eq!((joined.leader, joined.members.len()), (eager.id(), 1));
    assert_eq!(absent.heartbeat(), Err(UnknownMemberId));
}

/// Up to version 4 a commit says how long it is kept, which spares this test a minute's wait.
#[test]
fn offsets_expire_unless_their_group_reads_the_topic_or_is_rebalancing() {
    let broker = Broker::dedicated(&["offsets.retention.check.interval.ms=100"]);
    let mut client = broker.connect();
    let [read, left] = ["read", "left"].map(|label| client.create_topic(label, 1, &[]));
    // Both groups are in one partition, since the hashes of these labels are equal.
    let [group, clock] = ["Aa", "BB"].map(|it| client.group(it));
    let await_sweep = |client: &mut Client| {
        let commit = offset_commit::request(&clock, &read, &[(0, 1)]).with_retention_time_ms(1);
        assert_eq!(outcomes(&client.call_at(4, &commit)), [Ok(())]);
        wait_for("a sweep", || {
            (client.offset(&clock, &read, 0) == Ok(-1)).then_some(())
        });
    };
    // The sweep would remove an empty group between the two joins that a dynamic member needs.
    let [leader, mut other] = ["leader", "other"].map(|instance| {
        let mut member = Member::new_static(&client, &group, instance);
        member.request.protocols[0].metadata = subscription(&[&read.name]);
        member
    });
    let mut leader = leader.settled();
    let pending = other.begin_join();
    leader.await_rebalance();
    for topic in [&read, &left] {
        let commit = leader.commit_request(topic, 5).with_group_instance_id(None);
        let response = client.call_at(4, &commit.with_retention_time_ms(1));
        assert_eq!(outcomes(&response), [Ok(())]);
    }
    let offsets = |client: &mut Client| [&read, &left].map(|it| client.offset(&group, it, 0));
    await_sweep(&mut client);
    assert_eq!(offsets(&mut client), [Ok(5), Ok(5)]);

    leader.join();
    other.end_join(pending);
    assert_eq!(leader.sync(&[]), Ok(Bytes::new()));
    wait_for("expiry", || {
        (offsets(&mut client) == [Ok(5), Ok(-1)]).then_some(())
    });
}
