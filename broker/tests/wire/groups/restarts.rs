//! What groups see after their coordinator was killed or stopped.

use super::Member;
use crate::prelude::*;

#[test]
fn members_assignments_offsets_and_deletions_outlive_the_process() {
    let mut broker = Broker::dedicated(&["offsets.topic.num.partitions=4"]);
    let mut client = broker.connect();
    let [kept, dropped] = ["kept", "dropped"].map(|label| client.create_topic(label, 1, &[]));
    let [group, plain, deleted] = ["group", "plain", "deleted"].map(|label| client.group(label));
    let mut leader = Member::new(&client, &group).settled();
    let mut other = Member::new_static(&client, &group, "instance");
    leader.settle_with(&mut other);
    for (group, topic) in [(&plain, &kept), (&plain, &dropped), (&deleted, &kept)] {
        assert_eq!(client.commit(group, topic, 9), Ok(()));
    }
    assert_eq!(client.delete_offset(&plain, &dropped, 0), Ok(()));
    assert_eq!(client.delete_group(&deleted), Ok(()));

    // Kafka ignores the number of shards.
    for (offset, (clean, shards)) in (1..).zip([(false, "num.shards=2"), (true, "num.shards=1")]) {
        assert_eq!(leader.commit(&kept, offset), Ok(()));
        match clean {
            true => _ = broker.process().terminate(),
            false => broker.process().kill(),
        }
        client = broker.start_again(&[shards]);
        for label in ["group", "plain", "deleted"] {
            client.group(label);
        }
        assert_eq!(client.offset(&group, &kept, 0), Ok(offset));
        assert_eq!(
            [&kept, &dropped].map(|it| client.offset(&plain, it, 0)),
            [Ok(9), Ok(-1)]
        );
        assert_eq!(client.group_state(&deleted), Err(GroupIdNotFound));
        for (member, assignment) in [(&mut leader, "first"), (&mut other, "second")] {
            member.client = broker.connect();
            assert_eq!(member.heartbeat(), Ok(()));
            assert_eq!(member.sync(&[]), Ok(assignment.into()));
        }
    }
}
