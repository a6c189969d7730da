//! One partition's replicas as lists of records, under any order of failures and late commands.
//! While one copy of what was committed exists, no leader lacks any of it.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::cluster::{Cluster, Logs, elect, set_on_topic};
use super::*;

const BROKERS: [i32; 3] = [1, 2, 3];

#[derive(Clone, Copy, Debug)]
enum Step {
    Append,
    Copy(i32),
    /// The leader asks to take a follower out of the ISR, or in if it has caught up.
    Toggle(i32),
    TellLogEnd(i32),
    /// One of the commands on their way arrives.
    Deliver(usize),
    Fence(i32),
    Unfence(i32),
    Restart(i32),
    /// A restart with only so many records left.
    Lose(i32, usize),
    /// A running broker finds damage, and empties its log once that is committed.
    Damage(i32),
    ElectPreferred,
    SetMinIsr(usize),
}

fn step() -> impl Strategy<Value = Step> {
    let broker = || 1..=3;
    prop_oneof![
        6 => Just(Step::Append),
        10 => broker().prop_map(Step::Copy),
        5 => broker().prop_map(Step::Toggle),
        4 => broker().prop_map(Step::TellLogEnd),
        8 => (0..4_usize).prop_map(Step::Deliver),
        2 => broker().prop_map(Step::Fence),
        4 => broker().prop_map(Step::Unfence),
        1 => broker().prop_map(Step::Restart),
        2 => (broker(), 0..6_usize).prop_map(|(id, kept)| Step::Lose(id, kept)),
        1 => broker().prop_map(Step::Damage),
        1 => Just(Step::ElectPreferred),
        1 => (1..=3_usize).prop_map(Step::SetMinIsr),
    ]
}

/// A record is its leader epoch, since no epoch has two records at one offset.
type Log = Vec<i32>;

struct Model {
    cluster: Cluster,
    logs: [Log; 3],
    committed: Log,
    on_their_way: Vec<Command>,
}

impl Model {
    fn log(&mut self, broker: i32) -> &mut Log {
        &mut self.logs[broker as usize - 1]
    }

    fn is_whole(&self, broker: i32) -> bool {
        self.logs[broker as usize - 1].starts_with(&self.committed)
    }

    fn is_last_copy(&self, broker: i32) -> bool {
        !(BROKERS.iter()).any(|other| *other != broker && self.is_whole(*other))
    }

    fn take(&mut self, step: Step) {
        let partition = self.cluster.partition().clone();
        let leader = partition.leader;
        match step {
            Step::Append | Step::Copy(_) | Step::Toggle(_) if leader == NO_LEADER => {}
            Step::Append => self.log(leader).push(partition.leader_epoch),
            Step::Copy(follower) => *self.log(follower) = self.log(leader).clone(),
            Step::Toggle(follower) => {
                let mut isr = partition.isr.clone();
                isr.retain(|id| *id != follower);
                if isr == partition.isr && self.log(follower).clone() == *self.log(leader) {
                    isr.push(follower);
                }
                let change = self.cluster.isr_change(&isr);
                (self.on_their_way).push(self.cluster.alter_isr(leader, change));
            }
            Step::TellLogEnd(broker) if partition.awaits_log_end_of(broker, false) => {
                let log = self.log(broker).clone();
                let last_epoch = log.last().map_or(-1, |epoch| *epoch);
                let report = self.cluster.log_end(broker, last_epoch, log.len() as i64);
                self.on_their_way.push(report);
            }
            Step::Deliver(which) if !self.on_their_way.is_empty() => {
                let count = self.on_their_way.len();
                let command = self.on_their_way.remove(count - 1 - which % count);
                drop(self.cluster.run(command));
            }
            Step::Fence(broker) => self.cluster.fence(&[broker]),
            Step::Unfence(broker) => self.cluster.beat(broker, Intent::Serve),
            Step::Restart(broker) => self.cluster.restart(broker, Logs::Intact),
            Step::Lose(broker, kept) => {
                let needed = usize::from(self.is_last_copy(broker)) * self.committed.len();
                self.log(broker).truncate(kept.max(needed));
                self.cluster.restart(broker, Logs::Lost);
            }
            Step::Damage(broker) if !self.is_last_copy(broker) => {
                (self.cluster).must(self.cluster.report(broker, Condition::Damaged));
                self.log(broker).clear();
            }
            Step::ElectPreferred => drop(self.cluster.run(elect(Election::Preferred))),
            Step::SetMinIsr(count) => {
                (self.cluster).must(set_on_topic("min.insync.replicas", &count.to_string()));
            }
            Step::TellLogEnd(_) | Step::Deliver(_) | Step::Damage(_) => {}
        }
        self.check(&partition);
        self.commit();
    }

    /// As a leader does: up to what the ISR has, and those that it has asked to add.
    fn commit(&mut self) {
        let partition = self.cluster.partition().clone();
        if partition.isr.len() < partition.min_isr {
            return;
        }
        let mut members = partition.isr;
        for command in &self.on_their_way {
            if let Command::AlterIsr { changes, .. } = command
                && changes[0].partition_epoch == partition.partition_epoch
            {
                members.extend(changes[0].isr.iter().map(|(id, _)| id));
            }
        }
        let mut shared = self.log(partition.leader).clone();
        for member in members {
            let same = (self.log(member).iter().zip(&shared)).take_while(|(a, b)| a == b);
            shared.truncate(same.count());
        }
        self.committed = shared;
    }

    fn check(&self, before: &Partition) {
        let (image, now) = (&self.cluster.image, self.cluster.partition());
        let mut trusted = now.isr.iter().chain(&now.elr);
        assert!(trusted.all(|id| self.is_whole(*id) && !now.damaged.contains(id)));
        assert!((now.isr.iter()).all(|id| image.is_active(*id) && !now.elr.contains(id)));
        assert!(now.isr.contains(&now.leader) || (now.leader == NO_LEADER && now.isr.is_empty()));
        assert!(now.leader_epoch >= before.leader_epoch + i32::from(now.leader != before.leader));
        assert!(now == before || now.partition_epoch > before.partition_epoch);
    }
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 400,
        ..Config::default()
    })]

    #[test]
    fn nothing_committed_is_lost_and_a_leader_returns_with_the_brokers(
        steps in prop::collection::vec(step(), 0..120),
    ) {
        let mut model = Model {
            cluster: Cluster::with_partition(&BROKERS),
            logs: Default::default(),
            committed: Log::new(),
            on_their_way: Vec::new(),
        };
        let healing = BROKERS.map(|id| [Step::Unfence(id), Step::TellLogEnd(id), Step::Deliver(0)]);
        // The last leader tells first.
        for step in steps.into_iter().chain(healing.as_flattened().repeat(2)) {
            model.take(step);
        }
        prop_assert_ne!(model.cluster.partition().leader, NO_LEADER);
        model.cluster.assert_snapshot_is_the_same();
    }
}
