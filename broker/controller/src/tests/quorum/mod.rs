//! The quorum as a whole: founding, elections, and nodes that come back empty.

mod features;
mod peers;
mod seeds;
mod world;

use self::world::{Process, World};
use crate::*;

impl World {
    fn settled(seed: u64, voters: usize, brokers: usize) -> Self {
        let mut world = Self::new(seed, voters, brokers);
        world.heal();
        world
            .run_until(3000, Self::is_whole)
            .expect("it is founded");
        world
    }

    fn heal(&mut self) {
        (self.loss, self.delay_ms, self.write_ms) = (0.0, 0..1, 0..1);
        self.cuts.clear();
        (0..self.nodes.len()).for_each(|node| self.start(node));
    }

    /// Every controller has its vote, and every node has all that the leader has.
    fn is_whole(&mut self) -> bool {
        let Some(leader) = self.leader() else {
            return false;
        };
        let identity = |node: &world::Node| node.disk.as_ref().map(Stored::identity);
        let voters = Vec::from_iter(self.nodes[..self.voters].iter().filter_map(identity));
        let quorum = &self.member(leader).unwrap().controller.quorum;
        let offset = quorum.commit();
        quorum.entries_after(offset).is_empty()
            && (0..self.nodes.len()).all(|node| {
                self.member(node).is_some_and(|member| {
                    member.voters() == voters
                        && member.controller.image().offset() == offset
                        && member.route().is_some()
                })
            })
    }

    fn wipe(&mut self, node: usize, keeps_properties: bool) {
        self.crash(node, false);
        self.nodes[node].disk = None;
        self.nodes[node].cluster_id.take_if(|_| !keeps_properties);
    }

    fn idle(&mut self, duration_ms: u64) {
        self.run_until(duration_ms, |_| false);
    }

    fn has_leader(&mut self) -> bool {
        self.leader().is_some()
    }
}

#[test]
fn nothing_is_founded_until_every_voter_is_there() {
    let mut world = World::new(1, 3, 1);
    [0, 1, 3].into_iter().for_each(|node| world.start(node));
    world.idle(20_000);
    assert!((0..4).all(|node| world.member(node).is_none()));
    world.start(2);
    assert!(world.run_until(1000, World::is_whole).is_some());
}

#[test]
fn a_voter_that_lost_its_metadata_keeps_the_others_from_founding() {
    let mut world = World::settled(1, 3, 0);
    (0..3).for_each(|node| world.wipe(node, node == 2));
    world.heal();
    world.idle(20_000);
    assert!((0..3).all(|node| world.member(node).is_none()));
}

#[test]
fn an_empty_node_does_not_make_a_majority_with_a_stale_one() {
    let mut world = World::settled(1, 3, 0);
    let leader = world.leader().unwrap();
    let (stale, wiped) = ((leader + 1) % 3, (leader + 2) % 3);
    world.crash(stale, false);
    world.propose();
    world.idle(200);
    assert_eq!(world.history.blocks.len(), 1);
    world.crash(leader, false);
    world.wipe(wiped, false);
    [stale, wiped]
        .into_iter()
        .for_each(|node| world.start(node));
    assert_eq!(world.run_until(20_000, World::has_leader), None);

    world.heal();
    assert!(world.run_until(3000, World::is_whole).is_some());
    world.propose();
    world.idle(200);
    assert_eq!(Vec::from_iter(world.history.blocks.into_keys()), [0, 1000]);
}

#[test]
fn an_empty_node_with_the_id_of_a_live_voter_does_not_unseat_it() {
    for voters in [3, 5] {
        let mut world = World::settled(1, voters, 0);
        let leader = world.leader().unwrap();
        let before = world.member(leader).unwrap().voters().to_vec();
        let (live, wiped) = ((leader + 1) % voters, (leader + 2) % voters);
        world.wipe(wiped, false);
        world.nodes[wiped].disk = Some(Stored::empty(Identity {
            node_id: live as i32,
            directory_id: uuid::Uuid::from_u128(7),
        }));
        world.start(wiped);
        world.idle(5000);
        assert!(world.member(wiped).is_some());
        assert_eq!(world.member(leader).unwrap().voters(), before);
        world.wipe(wiped, false);
        world.heal();
        assert!(world.run_until(3000, World::is_whole).is_some());
    }
}

#[test]
fn a_voter_that_is_away_for_a_moment_keeps_its_seat_if_the_quorum_needs_it() {
    let mut world = World::settled(1, 3, 0);
    let leader = world.leader().unwrap();
    let before = world.member(leader).unwrap().voters().to_vec();
    let (away, wiped) = ((leader + 1) % 3, (leader + 2) % 3);
    world.wipe(wiped, false);
    world.nodes[wiped].disk = Some(Stored::empty(Identity {
        node_id: away as i32,
        directory_id: uuid::Uuid::from_u128(7),
    }));
    world.crash(away, false);
    world.start(wiped);
    world.idle(500);
    world.start(away);
    world.idle(5000);
    assert_eq!(world.member(leader).unwrap().voters(), before);
}

#[test]
fn a_broker_of_an_earlier_cluster_stays_out() {
    let mut world = World::settled(1, 3, 1);
    let earlier = world.member(3).unwrap().hello();
    (0..3).for_each(|node| world.wipe(node, false));
    world.heal();
    world.idle(5000);
    assert!(world.has_leader());
    assert_eq!(world.member(3).unwrap().route(), None);

    let mut later = world.member(0).unwrap().hello();
    assert!(
        later
            .objection(&earlier)
            .unwrap()
            .contains("has cluster.id")
    );
    later.cluster_id.clone_from(&earlier.cluster_id);
    assert!(
        later
            .objection(&earlier)
            .unwrap()
            .contains("another cluster")
    );
}

#[test]
fn a_dead_leader_is_replaced_at_once_and_a_silent_one_in_an_election_timeout_and_a_half() {
    for seed in 0..100 {
        for (is_silent, limit_ms) in [(false, 100), (true, 1700)] {
            let mut world = World::settled(seed, [3, 5][seed as usize % 2], 0);
            let leader = world.leader().unwrap();
            world.propose();
            world.idle(seed % 7 * 10);
            world.crash(leader, is_silent);
            let took_ms = world.run_until(10_000, World::has_leader);
            assert!(took_ms.unwrap() <= limit_ms, "seed {seed}: {took_ms:?}");
        }
    }
}

#[test]
fn slow_disks_cause_no_election_and_prevent_none() {
    for seed in 0..5 {
        let mut world = World::settled(seed, 3, 1);
        (world.write_ms, world.delay_ms) = (1000..4000, 0..200);
        for _ in 0..30 {
            world.propose();
            world.idle(1000);
        }
        assert_eq!(world.history.leaders.len(), 1);
        assert!(world.history.blocks.len() > 15);
        let leader = world.leader().unwrap();
        world.crash(leader, false);
        assert!(world.run_until(120_000, World::has_leader).is_some());
    }
}

#[test]
fn a_voter_that_was_cut_off_does_not_unseat_the_leader() {
    let mut world = World::settled(1, 3, 0);
    let leader = world.leader().unwrap();
    let follower = (leader + 1) % 3;
    world.cuts = vec![(leader, follower)];
    world.idle(10_000);
    world.heal();
    assert!(world.run_until(1000, World::is_whole).is_some());
    assert_eq!(world.history.leaders.len(), 1);
}

#[test]
fn a_leader_that_hears_nobody_steps_down() {
    let mut world = World::settled(1, 3, 0);
    let old = world.leader().unwrap();
    world.cuts = (0..3).map(|other| (other, old)).collect();
    let has_successor = |world: &mut World| world.leader().is_some_and(|new| new != old);
    assert!(world.run_until(3000, has_successor).is_some());
}

#[test]
fn a_hand_over_is_quick_and_leaves_no_outcome_unknown() {
    let mut world = World::settled(1, 3, 0);
    let old = world.leader().unwrap();
    world.propose();
    world.member(old).unwrap().retire();
    assert!(world.member(old).unwrap().hand_over());
    assert!(world.run_until(150, World::has_leader).is_some());
    assert_ne!(world.leader(), Some(old));
    assert_eq!(world.history.blocks.len(), 1);
}

#[test]
fn laggards_get_snapshots_and_the_status_has_every_checksum() {
    let mut world = World::settled(1, 3, 1);
    let leader = world.leader().unwrap();
    for node in [(leader + 1) % 3, 3] {
        world.crash(node, false);
    }
    world.trimming = 1.0;
    for _ in 0..5 {
        world.propose();
        world.idle(100);
    }
    world.heal();
    assert!(world.run_until(1000, World::is_whole).is_some());
    world.idle(100);
    let now_ms = world.now_ms;
    let member = world.member(leader).unwrap();
    let (status, image) = (member.status(now_ms).unwrap(), member.controller.image());
    assert_eq!((status.voters.len(), status.observers.len()), (3, 1));
    for replica in status.voters.iter().chain(&status.observers) {
        assert_eq!(replica.checksum, Some((image.offset(), image.checksum())));
        assert_eq!(replica.leader_checksum, Some(image.checksum()));
        assert_eq!(replica.log_end_offset, status.high_watermark);
        assert_eq!(replica.address.is_some(), replica.node_id < 3);
    }
}
