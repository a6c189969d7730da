//! Faults drawn from a seed, from the very first message on; then healing, with a deadline.

use super::*;

const SEEDS: u64 = 40;

impl World {
    /// Whether every set of voters that some controller may act on keeps a majority of its disks.
    fn can_lose(&self, lost: usize) -> bool {
        let controllers = self.nodes[..self.voters].iter().enumerate();
        let others = controllers.filter(|(id, _)| *id != lost).map(|(_, it)| it);
        let kept = Vec::from_iter(
            others
                .clone()
                .filter_map(|it| Some(it.disk.as_ref()?.identity())),
        );
        let has_majority = |voters: &[Identity]| {
            2 * voters.iter().filter(|voter| kept.contains(voter)).count() > voters.len()
        };
        let is_safe = |Stored(base): &Stored| {
            let changes =
                (base.entries.iter()).filter_map(|it| Some((it.index, it.voters.as_ref()?)));
            let all = Vec::from_iter([(0, &base.snapshot.voters)].into_iter().chain(changes));
            let current = all.partition_point(|(index, _)| *index <= base.hard_state.commit) - 1;
            base.snapshot.index == 0 || all[current..].iter().all(|(_, it)| has_majority(it))
        };
        let keeps_majority = |node: &world::Node| {
            let unwritten = match &node.process {
                Some(Process::Member(member, _)) => member.controller.quorum.entries_after(0),
                _ => &[],
            };
            let commit = node
                .disk
                .as_ref()
                .map_or(0, |disk| disk.0.hard_state.commit);
            let later = unwritten.iter().filter(|entry| entry.index > commit);
            node.disk.iter().all(is_safe)
                && later
                    .filter_map(|it| it.voters.as_deref())
                    .all(has_majority)
        };
        // Whatever the lost node has sent may still arrive, so its own voters count too.
        lost >= self.voters || self.nodes[..self.voters].iter().all(keeps_majority)
    }

    fn misbehave(&mut self, forgets_identity: bool) {
        let node = self.random.usize(..self.nodes.len());
        let node = self.leader().filter(|_| self.random.bool()).unwrap_or(node);
        match self.random.u8(..12) {
            0 => self.crash(node, false),
            1 => self.crash(node, true),
            2 if !forgets_identity => {
                self.crash(node, false);
                let disk = &mut self.nodes[node].disk;
                *disk = disk.as_ref().map(|it| Stored::empty(it.identity()));
            }
            2 if self.can_lose(node) => {
                // The remains of a founding that nobody else has would be waited on for ever.
                let is_established = !self.history.blocks.is_empty();
                let keeps_properties = is_established && self.random.bool();
                self.wipe(node, keeps_properties);
            }
            3 => self.disconnect(node),
            4 => (self.cuts).push((node, self.random.usize(..self.nodes.len()))),
            5 => self.cuts.clear(),
            6 => drop(self.member(node).map(Member::hand_over)),
            7 => (0..self.nodes.len()).for_each(|node| self.start(node)),
            _ => {
                let node = self.random.usize(..self.nodes.len());
                self.start(node);
            }
        }
    }
}

fn run(seed: u64, forgets_identity: bool) -> world::History {
    let mut world = World::new(seed, [3, 3, 5, 1][seed as usize % 4], 1);
    world.heal();
    let mut pick = |choices: [u64; 3]| world.random.choice(choices).unwrap();
    let (loss, delay_ms, write_ms) = (pick([0, 2, 15]), pick([1, 30, 300]), pick([1, 30, 300]));
    let (trimming, steps_per_fault) = (pick([0, 5, 50]), pick([5, 20, 60]));
    (world.delay_ms, world.write_ms) = (0..delay_ms, 0..write_ms);
    (world.loss, world.trimming) = (loss as f64 / 100.0, trimming as f64 / 100.0);
    for step in 0..2000 {
        if world
            .random
            .u64(..if step < 20 { 3 } else { steps_per_fault })
            == 0
        {
            world.misbehave(forgets_identity);
        }
        if world.random.u8(..10) == 0 {
            world.propose();
        }
        world.step();
    }
    world.heal();
    if world.run_until(15_000, World::is_whole).is_none() {
        world.history.faults.push("it did not heal".to_owned());
    }
    let confirmed = world
        .history
        .blocks
        .last_key_value()
        .map(|(start, _)| *start);
    world.propose();
    world.idle(500);
    if world
        .history
        .blocks
        .last_key_value()
        .map(|(start, _)| *start)
        <= confirmed
    {
        world.history.faults.push("no later block".to_owned());
    }
    world.history
}

#[test]
fn nothing_confirmed_is_lost_and_the_quorum_heals() {
    let (mut blocks, mut terms) = (0, 0);
    for seed in 0..SEEDS {
        let history = run(seed, true);
        assert_eq!(history.faults.first(), None, "seed {seed}");
        (blocks, terms) = (blocks + history.blocks.len(), terms + history.leaders.len());
    }
    assert!(blocks as u64 > 10 * SEEDS && terms as u64 > 2 * SEEDS);
}

#[test]
fn a_seed_repeats() {
    let [first, second] = [(); 2].map(|()| run(2, true));
    assert_eq!(
        (first.leaders, first.blocks),
        (second.leaders, second.blocks)
    );
}

#[test]
fn a_node_that_kept_its_id_without_its_log_would_do_harm() {
    let diverges = |fault: &String| fault.contains("two") || fault.contains("twice");
    let mut seeds = (0..SEEDS).filter(|seed| seed % 4 != 3);
    assert!(seeds.any(|seed| run(seed, false).faults.iter().any(diverges)));
}
