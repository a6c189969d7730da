//! A group whose coordinator dies, loses its followers, or is replaced while it stands still.

use super::nodes::{COMBINED, Cluster};
use crate::groups::offset_commit::outcomes;
use crate::groups::{Member, OFFSETS_TOPIC};
use crate::prelude::*;
use crate::support::wait_for;

const SEPARATE: [&str; 4] = ["controller", "broker", "broker", "broker"];

struct Rig {
    cluster: Cluster,
    group: GroupId,
    topic: Topic,
    offsets_topic: Topic,
}

impl Rig {
    fn start(roles: &[&'static str], settings: &[&'static str]) -> Self {
        let mut cluster = Cluster::plan(roles);
        cluster.settings = vec![
            "offsets.topic.num.partitions=1",
            "group.initial.rebalance.delay.ms=0",
        ];
        cluster.settings.extend(settings);
        cluster.start_nodes(&Vec::from_iter(1..=roles.len() as i32));
        let group = GroupId(text("group"));
        wait_for("a coordinator", || {
            cluster.any_broker().coordinator(&group).ok()
        });
        let offsets_topic = Topic {
            name: OFFSETS_TOPIC.into(),
            id: Uuid::nil(),
        };
        cluster.wait_until_in_sync(&offsets_topic, 3);
        let topic = cluster.create_topic("topic", &[2, 3]);
        cluster.wait_until_in_sync(&topic, 2);
        Self {
            cluster,
            group,
            topic,
            offsets_topic,
        }
    }

    /// Waits until one of `among` serves the group.
    fn coordinator(&self, among: &[i32]) -> (i32, Client) {
        wait_for("a coordinator", || {
            let id = self.cluster.connect(among[0]).coordinator(&self.group).ok();
            let id = id.filter(|id| among.contains(id))?;
            let mut client = self.cluster.connect(id);
            client.coordinates(&self.group).then_some((id, client))
        })
    }
}

fn without(ids: [i32; 3], id: i32) -> Vec<i32> {
    ids.into_iter().filter(|&it| it != id).collect()
}

#[test]
fn a_group_goes_on_in_its_generation_as_each_coordinator_is_killed() {
    let mut rig = Rig::start(&COMBINED, &[]);
    let (mut id, client) = rig.coordinator(&[1, 2, 3]);
    let mut member = Member::new(&client, &rig.group).settled();
    for offset in 1..=3 {
        let others = without([1, 2, 3], id);
        let mut elsewhere = rig.cluster.connect(others[0]);
        assert_eq!(
            elsewhere.offset(&rig.group, &rig.topic, 0),
            Err(NotCoordinator)
        );
        assert_eq!(elsewhere.call(&ListGroupsRequest::default()).groups, []);

        assert_eq!(member.commit(&rig.topic, offset), Ok(()));
        rig.cluster.kill(id);
        let killed = id;
        (id, member.client) = rig.coordinator(&others);
        assert_eq!(member.client.offset(&rig.group, &rig.topic, 0), Ok(offset));
        assert_eq!(member.heartbeat(), Ok(()));
        rig.cluster.start_nodes(&[killed]);
        rig.cluster.wait_until_in_sync(&rig.offsets_topic, 3);
    }
    assert_eq!(member.sync(&[]), Ok("alone".into()));
}

#[test]
fn without_enough_replicas_commits_are_refused_and_members_stay() {
    let mut rig = Rig::start(&SEPARATE, &[]);
    let (id, client) = rig.coordinator(&[2, 3, 4]);
    let mut member = Member::new(&client, &rig.group).settled();
    assert_eq!(member.commit(&rig.topic, 1), Ok(()));
    let followers = without([2, 3, 4], id);
    followers.iter().for_each(|&it| rig.cluster.kill(it));
    rig.cluster.wait_until_in_sync(&rig.offsets_topic, 1);
    assert_eq!(member.commit(&rig.topic, 2), Err(CoordinatorNotAvailable));
    assert_eq!(member.heartbeat(), Ok(()));
    assert_eq!(member.client.offset(&rig.group, &rig.topic, 0), Ok(1));

    rig.cluster.start_nodes(&followers);
    rig.cluster.wait_until_in_sync(&rig.offsets_topic, 3);
    assert_eq!(member.commit(&rig.topic, 3), Ok(()));
}

#[test]
fn a_commit_that_followers_do_not_take_is_neither_confirmed_nor_shown() {
    let settings = [
        "offsets.commit.timeout.ms=1000",
        "broker.session.timeout.ms=60000",
    ];
    let rig = Rig::start(&SEPARATE, &settings);
    let (id, mut client) = rig.coordinator(&[2, 3, 4]);
    let followers = without([2, 3, 4], id);
    followers.iter().for_each(|&it| rig.cluster.pause(it));
    assert_eq!(
        client.commit(&rig.group, &rig.topic, 1),
        Err(CoordinatorNotAvailable)
    );
    assert_eq!(
        client.offset(&rig.group, &rig.topic, 0),
        Err(NotCoordinator)
    );

    followers
        .iter()
        .for_each(|it| rig.cluster.running[it].signal("CONT"));
    let offset = wait_for("the commit", || {
        client.offset(&rig.group, &rig.topic, 0).ok()
    });
    assert_eq!(offset, 1);
}

#[test]
fn a_coordinator_without_controller_and_followers_sends_its_members_elsewhere() {
    let mut rig = Rig::start(&SEPARATE, &[]);
    let (id, mut client) = rig.coordinator(&[2, 3, 4]);
    let mut member = Member::new(&client, &rig.group).settled();
    rig.cluster.running.retain(|&other, _| other == id);
    assert_eq!(
        wait_for("it to give up", || member.heartbeat().err()),
        NotCoordinator
    );
    assert_eq!(client.coordinator(&rig.group), Err(CoordinatorNotAvailable));
    client.assert_closed();
}

#[test]
fn a_coordinator_that_was_replaced_confirms_nothing_and_lets_its_joins_go() {
    let rig = Rig::start(&SEPARATE, &[]);
    let (id, mut old) = rig.coordinator(&[2, 3, 4]);
    let mut member = Member::new(&old, &rig.group).settled();
    let mut joining = Member::new(&old, &rig.group);
    let join = joining.begin_join();
    member.await_rebalance();
    rig.cluster.pause(id);
    let lost = old.send(&member.commit_request(&rig.topic, 100));

    (_, member.client) = rig.coordinator(&without([2, 3, 4], id));
    for offset in 1..=5 {
        assert_eq!(member.commit(&rig.topic, offset), Ok(()));
    }
    rig.cluster.running[&id].signal("CONT");
    let refusal = outcomes(&old.receive(lost))[0];
    assert!(
        matches!(refusal, Err(NotCoordinator | CoordinatorNotAvailable)),
        "{refusal:?}"
    );
    assert_eq!(
        outcome(joining.client.receive(join).error_code),
        Err(NotCoordinator)
    );

    rig.cluster.wait_until_in_sync(&rig.offsets_topic, 3);
    let elect = crate::elect_leaders::request(&[(OFFSETS_TOPIC, &[0])]);
    old.call(&elect);
    let (_, mut client) = rig.coordinator(&[id]);
    assert_eq!(client.offset(&rig.group, &rig.topic, 0), Ok(5));
}
