//! One leader, its followers and a controller, with every message late and some lost or repeated.

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;
use klamm_controller::Partition;
use klamm_runtime::Instant;

use crate::replication::isr::{Extent, Isr};

const LEADER: i32 = 0;
const MAX_LAG: Duration = Duration::from_secs(3);

/// The partition epoch that it was made in, and the followers that it names.
type Command = (i32, Vec<(i32, Option<u64>)>);

#[derive(Clone, Copy, Default)]
struct Replica {
    broker_epoch: u64,
    is_fenced: bool,
    has_stream: bool,
    fetched: i64,
    durable: i64,
}

/// What the controller has committed. Replicas are by broker id.
#[derive(Clone)]
struct Committed {
    partition: Partition,
    brokers: Vec<(u64, bool)>,
}

struct World {
    now: Instant,
    isr: Isr,
    extent: Extent,
    replicas: Vec<Replica>,
    partition: Partition,
    /// The leader's view first, then those on their way to it.
    views: VecDeque<Committed>,
    commands: Vec<Command>,
}

impl World {
    fn new(count: i32, min_isr: usize) -> Self {
        let partition = Partition {
            leader: LEADER,
            leader_epoch: 1,
            partition_epoch: 0,
            replicas: (0..count).collect(),
            isr: (0..count).collect(),
            min_isr,
            elr: Vec::new(),
            last_known_leader: None,
            damaged: Vec::new(),
            log_ends: Vec::new(),
        };
        let mut world = Self {
            now: Instant::default(),
            isr: Isr::new(&partition, 0, Instant::default()),
            extent: Extent {
                start_offset: 0,
                high_watermark: 0,
                end_offset: 0,
            },
            replicas: vec![Replica::default(); count as usize],
            partition,
            views: VecDeque::new(),
            commands: Vec::new(),
        };
        world.publish();
        world
    }

    fn publish(&mut self) {
        self.views.push_back(Committed {
            partition: self.partition.clone(),
            brokers: self
                .replicas
                .iter()
                .map(|it| (it.broker_epoch, it.is_fenced))
                .collect(),
        });
    }

    fn commit_isr(&mut self, isr: Vec<i32>) {
        let partition = &mut self.partition;
        partition.elr.extend(&partition.isr);
        (partition.elr).retain(|id| !isr.contains(id) && isr.len() < partition.min_isr);
        partition.isr = isr;
        partition.partition_epoch += 1;
    }

    fn expel(&mut self, id: usize) {
        let others = self
            .partition
            .isr
            .iter()
            .copied()
            .filter(|&it| it != id as i32);
        let others = Vec::from_iter(others);
        if others != self.partition.isr {
            self.commit_isr(others);
        }
    }

    fn decide(&mut self, (epoch, members): Command) {
        let is_allowed = |&(id, broker_epoch): &(i32, Option<u64>)| {
            let replica = self.replicas[id as usize];
            self.partition.isr.contains(&id)
                || (!replica.is_fenced && Some(replica.broker_epoch) == broker_epoch)
        };
        if epoch == self.partition.partition_epoch && members.iter().all(is_allowed) {
            self.commit_isr(members.iter().map(|it| it.0).chain([LEADER]).collect());
            self.publish();
        }
    }

    fn is_active(&self) -> impl Fn(i32, u64) -> bool + use<> {
        let brokers = self.views[0].brokers.clone();
        move |id, epoch| brokers[id as usize] == (epoch, false)
    }

    fn learn(&mut self) {
        if self.views.len() > 1 {
            self.views.pop_front();
            self.isr.update(&self.views[0].partition);
        }
    }

    fn review(&mut self) {
        self.isr
            .review(self.extent, self.now, MAX_LAG, self.is_active());
        self.advance();
    }

    fn petition(&mut self) {
        if self.isr.wants_change() {
            let members = self.isr.proposal(self.extent, self.is_active()).collect();
            self.commands.push((self.isr.partition_epoch(), members));
        }
    }

    fn advance(&mut self) {
        let limit = self.isr.commit_limit(self.replicas[0].durable);
        self.extent.high_watermark = self.extent.high_watermark.max(limit.unwrap_or(0));
    }

    fn fetch(&mut self, id: usize) {
        let replica = &mut self.replicas[id];
        if !std::mem::replace(&mut replica.has_stream, true) {
            replica.durable = replica.fetched;
            (self.isr).attach(
                id - 1,
                replica.broker_epoch,
                0..replica.durable,
                self.extent,
            );
        }
        replica.fetched = self.extent.end_offset;
        self.isr.note_fetched(id - 1, replica.fetched);
    }

    fn sync(&mut self, id: usize) {
        let replica = &mut self.replicas[id];
        replica.durable = replica.fetched;
        if replica.has_stream {
            self.isr.note_durable(id - 1, replica.durable);
            self.review();
        }
    }

    fn misbehave(&mut self, random: &mut Rng) {
        let id = random.usize(1..self.replicas.len());
        match random.u8(..40) {
            0..6 => self.extent.end_offset += 1,
            6..11 => self.replicas[0].durable = self.extent.end_offset,
            11..17 => self.fetch(id),
            17..22 => self.sync(id),
            22..26 => self.learn(),
            26..29 => self.petition(),
            29..32 if !self.commands.is_empty() => {
                self.decide(self.commands[random.usize(..self.commands.len())].clone());
                self.commands
                    .retain(|it| it.0 == self.partition.partition_epoch);
            }
            32 => {
                self.replicas[id].has_stream = false;
                self.isr.detach(id - 1);
            }
            33 | 34 => {
                self.replicas[id].is_fenced ^= true;
                self.expel(id);
                self.publish();
            }
            // It comes back with an empty disk, and the leader has yet to notice that it went.
            35 if random.bool() => {
                let broker_epoch = self.replicas[id].broker_epoch + 1;
                self.replicas[id] = Replica {
                    broker_epoch,
                    ..Replica::default()
                };
                self.expel(id);
                self.partition.elr.retain(|&it| it != id as i32);
                self.publish();
            }
            _ => {
                self.now = self.now + Duration::from_millis(random.u64(..1_500));
                self.review();
            }
        }
        self.advance();
    }

    /// A steady load, under which the leader always syncs before the `live` followers do.
    fn run_steadily(&mut self, live: std::ops::Range<usize>) {
        for _ in 0..100 {
            self.now = self.now + Duration::from_millis(100);
            self.extent.end_offset += 1;
            self.replicas[0].durable = self.extent.end_offset;
            self.review();
            for id in live.clone() {
                self.sync(id);
                self.fetch(id);
            }
            self.petition();
            std::mem::take(&mut self.commands)
                .into_iter()
                .for_each(|it| self.decide(it));
            (0..self.views.len()).for_each(|_| self.learn());
            self.check();
        }
    }

    fn check(&self) {
        for &id in self.partition.isr.iter().chain(&self.partition.elr) {
            let (held, committed) = (
                self.replicas[id as usize].durable,
                self.extent.high_watermark,
            );
            assert!(
                held >= committed,
                "{id} could be elected with {held} of {committed} records"
            );
        }
    }
}

#[test]
fn whoever_could_be_elected_has_every_committed_record_and_all_rejoin() {
    for seed in 0..1_000 {
        println!("seed {seed}");
        let mut random = Rng::with_seed(seed);
        let count = random.usize(2..=4);
        let mut world = World::new(count as i32, random.usize(1..=count));
        for _ in 0..400 {
            world.misbehave(&mut random);
            world.check();
        }
        world
            .replicas
            .iter_mut()
            .for_each(|it| it.is_fenced = false);
        world.publish();
        world.run_steadily(1..count);
        assert_eq!(world.partition.isr.len(), count);
        assert_eq!(world.extent.high_watermark, world.extent.end_offset - 1);
    }
}

#[test]
fn a_stuck_follower_leaves_and_the_watermark_goes_on_only_with_the_minimum() {
    for (min_isr, goes_on) in [(2, true), (3, false)] {
        let mut world = World::new(3, min_isr);
        world.run_steadily(1..3);
        let before = world.extent.high_watermark;
        world.run_steadily(1..2);
        assert_eq!(world.partition.isr, [1, LEADER]);
        assert_eq!(world.extent.high_watermark > before, goes_on);
    }
}

#[test]
fn an_idle_partition_settles_and_keeps_its_isr() {
    let mut world = World::new(3, 2);
    assert!(world.isr.is_deserted() && !world.isr.is_settled(0));
    (1..3).for_each(|id| world.fetch(id));
    assert!(!world.isr.is_deserted() && world.isr.is_settled(0));
    world.now = world.now + 100 * MAX_LAG;
    world.extent.end_offset += 1;
    world.review();
    assert!(!world.isr.wants_change() && !world.isr.is_settled(1));
}

#[test]
fn a_member_that_comes_back_short_is_put_out_at_once() {
    let mut world = World::new(3, 2);
    world.run_steadily(1..3);
    world.replicas[2] = Replica::default();
    world.fetch(2);
    world.review();
    world.petition();
    assert_eq!(world.commands, [(0, vec![(1, None)])]);
}
