//! The group coordinator under a small budget, at a stop, and over a compacted log.

use super::{MIB, Target};
use crate::describe_configs::TOPIC;
use crate::groups::offset_commit::{self, outcomes};
use crate::groups::offsets_topic::offsets_topic;
use crate::groups::{Member, OFFSETS_TOPIC};
use crate::incremental_alter_configs::SET;
use crate::prelude::*;
use crate::support::wait_for;

#[test]
fn parked_joins_leave_the_budget_to_others() {
    const MEMBERS: usize = 40;
    // Each join counts for more than a shard's share while it is decoded.
    let mut target = Target::start(&["memory.budget.bytes=3145728"]);
    let group = target.client.group("group");
    let mut leader = Member::new(&target.client, &group).settled();
    let parked = Vec::from_iter((0..MEMBERS).map(|_| {
        let mut member = Member::new(&target.client, &group);
        member.request.protocols[0].metadata = vec![0; 20_000].into();
        (member.begin_join(), member)
    }));
    let all_wait = Ok(("PreparingRebalance".into(), MEMBERS + 1));
    wait_for("every join", || {
        (target.client.group_state(&group) == all_wait).then_some(())
    });
    target.assert_serving();
    assert_eq!(leader.join().members.len(), MEMBERS + 1);
    for (pending, mut member) in parked {
        assert_eq!(member.end_join(pending).generation_id, 2);
    }
    target.assert_unharmed(64 * MIB);
}

#[test]
fn a_parked_join_ends_with_its_connection_and_with_the_node() {
    let mut broker = Broker::klamm(&[]);
    let mut client = broker.connect();
    let group = client.group("group");
    let _leader = Member::new(&client, &group).settled();
    let [mut leaving, mut staying] = [(); 2].map(|()| Member::new(&client, &group));
    let (left, stayed) = (leaving.begin_join(), staying.begin_join());
    leaving.client.finish_writing();
    assert_eq!(
        outcome(leaving.client.receive(left).error_code),
        Err(NotCoordinator)
    );
    leaving.client.assert_closed();

    wait_for("the join", || {
        (client.group_state(&group).ok()?.1 == 3).then_some(())
    });
    assert!(broker.process().terminate().success());
    assert_eq!(
        outcome(staying.client.receive(stayed).error_code),
        Err(NotCoordinator)
    );
    assert!(!broker.process().log().contains("replies unsent"));
}

/// Compaction empties whole segments and rolls the last. Kafka once looped for ever on such a log
/// (KAFKA-9065).
#[test]
fn a_log_with_gaps_and_an_empty_end_is_loaded_whole() {
    const GROUPS: i64 = 40;
    const DELETED: std::ops::Range<i64> = 8..32;
    let mut broker = Broker::klamm(&[
        "offsets.topic.num.partitions=1",
        "offsets.topic.segment.bytes=1048576",
        "log.cleaner.backoff.ms=50",
        "log.cleaner.delete.retention.ms=1",
    ]);
    let mut client = broker.connect();
    let topic = client.create_topic("topic", 25, &[]);
    for number in 0..GROUPS {
        let group = client.group(&number.to_string());
        let offsets = Vec::from_iter((0..25).map(|partition| (partition, number)));
        let mut commit = offset_commit::request(&group, &topic, &offsets);
        for partition in &mut commit.topics[0].partitions {
            partition.committed_metadata = Some(text(&"m".repeat(4096)));
        }
        assert_eq!(outcomes(&client.call(&commit)), [Ok(()); 25]);
    }
    for number in DELETED {
        let group = client.group(&number.to_string());
        assert_eq!(client.delete_group(&group), Ok(()));
    }
    let change = (SET, "max.compaction.lag.ms", Some("1"));
    assert_eq!(client.alter(TOPIC, OFFSETS_TOPIC, change), Ok(()));
    let log = offsets_topic(&mut client);
    wait_for("the deleted groups and their tombstones to go", || {
        let stored = client.batches(&log, 0, 0);
        let count: i32 = stored
            .iter()
            .map(|it| batches::header(it).record_count)
            .sum();
        (count as usize == 25 * (GROUPS as usize - DELETED.count())).then_some(())
    });

    broker.process().kill();
    let mut client = broker.start_again(&[]);
    for number in 0..GROUPS {
        let group = client.group(&number.to_string());
        let expected = if DELETED.contains(&number) {
            -1
        } else {
            number
        };
        assert_eq!(client.offset(&group, &topic, 24), Ok(expected));
    }
}
