//! What holds whatever members and administrators do, in whatever order.

use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::protocol::StrBytes;
use klamm_protocol::ErrorCode;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::actors::*;
use super::host::Host;
use crate::groups::Settings;

const NAMES: [&str; 4] = ["ann", "bob", "cat", "dan"];
const PARTITIONS: i32 = 600;

pub fn seeded() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

#[derive(Clone, Debug)]
enum Step {
    /// The member does what a real client would do next.
    Poll(usize),
    Restart {
        member: usize,
        version: i16,
    },
    Join {
        member: usize,
        protocols: Vec<&'static str>,
    },
    Sync(usize),
    Leave(usize),
    Commit {
        member: usize,
        topic: &'static str,
        partition: i32,
    },
    DeleteOffset {
        topic: &'static str,
        partition: i32,
    },
    DeleteGroup,
    CreateAgain(&'static str),
    Pass(u64),
    Reload {
        is_compacted: bool,
    },
}

fn step() -> impl Strategy<Value = Step> {
    let member = || 0..NAMES.len();
    let topic = || prop::sample::select(&["a", "b"][..]);
    let partition = || prop_oneof![0..4, 254..258, 0..PARTITIONS];
    let protocols = prop::collection::vec(prop::sample::select(&["range", "sticky"][..]), 0..3);
    prop_oneof![
        40 => member().prop_map(Step::Poll),
        2 => (member(), 3..10i16).prop_map(|(member, version)| Step::Restart { member, version }),
        2 => (member(), protocols).prop_map(|(member, protocols)| Step::Join { member, protocols }),
        1 => member().prop_map(Step::Sync),
        2 => member().prop_map(Step::Leave),
        12 => (member(), topic(), partition())
            .prop_map(|(member, topic, partition)| Step::Commit { member, topic, partition }),
        3 => (topic(), partition()).prop_map(|(topic, partition)| Step::DeleteOffset { topic, partition }),
        1 => Just(Step::DeleteGroup),
        1 => topic().prop_map(Step::CreateAgain),
        6 => prop_oneof![4 => 0..DELAY_MS, 1 => 0..2 * REBALANCE_MS].prop_map(Step::Pass),
        1 => any::<bool>().prop_map(|is_compacted| Step::Reload { is_compacted }),
    ]
}

#[derive(Clone, Debug, PartialEq)]
enum Phase {
    Out,
    Joining,
    Syncing,
    Working(Bytes),
}

struct Run {
    host: Host,
    members: Vec<(Member, Phase)>,
    /// The acknowledged offsets.
    offsets: BTreeMap<(&'static str, i32), i64>,
}

fn fresh(index: usize) -> (Member, Phase) {
    let new = [Member::new, Member::fixed][index % 2];
    (new(NAMES[index]), Phase::Out)
}

/// What a leader gives a member: something that names both the generation and the client.
fn share(generation: i32, id: &StrBytes) -> Vec<u8> {
    format!("{generation} {}", &id[..3]).into_bytes()
}

impl Run {
    fn new() -> Self {
        let mut host = Host::new(Settings {
            max_size: NAMES.len() * 8,
            ..Settings::default()
        });
        host.set_topic("a", PARTITIONS);
        host.set_topic("b", PARTITIONS);
        Self {
            host,
            members: (0..NAMES.len()).map(fresh).collect(),
            offsets: BTreeMap::new(),
        }
    }

    fn poll(&mut self, index: usize) {
        let host = &mut self.host;
        let (member, phase) = &mut self.members[index];
        let next = match phase {
            Phase::Out => {
                member.knock(host);
                Some(Ok(Phase::Joining))
            }
            Phase::Joining => member.joined(host).map(|reply| {
                let reply = reply?;
                let ids = reply.members.iter().map(|it| &it.member_id);
                let shares: Vec<_> = ids.map(|id| (id, share(reply.generation_id, id))).collect();
                let shares: Vec<_> = shares
                    .iter()
                    .map(|(id, it)| ((*id).clone(), &it[..]))
                    .collect();
                member.sync(host, &shares);
                Ok(Phase::Syncing)
            }),
            Phase::Syncing => member.synced(host).map(|reply| {
                let assignment = reply?;
                // A leader's stray SyncGroup has no assignments.
                assert!(
                    assignment.is_empty() || assignment == share(member.generation, &member.id())
                );
                Ok(Phase::Working(assignment))
            }),
            Phase::Working(_) => member.heartbeat(host).err().map(Err),
        };
        match next {
            None => {}
            Some(Ok(next)) => *phase = next,
            Some(Err(error)) => {
                if matches!(
                    error,
                    ErrorCode::UnknownMemberId | ErrorCode::FencedInstanceId
                ) {
                    member.request.member_id = StrBytes::default();
                }
                *phase = Phase::Out;
            }
        }
    }

    fn take(&mut self, number: i64, step: Step) {
        let host = &mut self.host;
        match step {
            Step::Poll(index) => self.poll(index),
            Step::Restart { member, version } => {
                self.members[member] = fresh(member);
                self.members[member].0.version = version;
            }
            Step::Join { member, protocols } => {
                let stray = self.members[member].0.clone();
                stray.offering(&protocols, subscription(&["b"])).knock(host);
            }
            Step::Sync(index) => self.members[index].0.clone().sync(host, &[]),
            Step::Leave(index) => drop(self.members[index].0.leave(host)),
            Step::Commit {
                member,
                topic,
                partition,
            } => {
                if self.members[member]
                    .0
                    .commit(host, topic, partition, number)
                    .is_ok()
                {
                    self.offsets.insert((topic, partition), number);
                }
            }
            Step::DeleteOffset { topic, partition } => {
                if delete_offset(host, GROUP, topic, partition) == Ok(Ok(())) {
                    self.offsets.remove(&(topic, partition));
                }
            }
            Step::DeleteGroup if delete(host, GROUP).is_ok() => self.offsets.clear(),
            Step::DeleteGroup => {}
            Step::CreateAgain(topic) => {
                host.topics.remove(topic);
                host.set_topic(topic, PARTITIONS);
                self.offsets.retain(|&(name, _), _| name != topic);
            }
            Step::Pass(ms) => host.pass(ms),
            Step::Reload { is_compacted } => self.reload(is_compacted),
        }
    }

    /// A settled group must come back from the log as it was.
    fn reload(&mut self, is_compacted: bool) {
        let host = &mut self.host;
        let before = describe(host, GROUP);
        if is_compacted {
            host.log = host.compacted_log();
        }
        host.reload();
        let is_settled = &*before.group_state == "Stable"
            || &*before.group_state == "Empty" && !before.protocol_type.is_empty();
        if is_settled {
            assert_eq!(describe(host, GROUP), before);
        }
        for (_, phase) in &mut self.members {
            if !matches!(phase, Phase::Working(_)) {
                *phase = Phase::Out;
            }
        }
    }

    fn check_offsets(&mut self) {
        let acknowledged = (self.offsets.iter())
            .map(|((topic, partition), offset)| format!("{topic}-{partition}={offset}"));
        assert_eq!(
            offsets(&mut self.host, GROUP),
            acknowledged.collect::<Vec<_>>().join(" ")
        );
    }
}

fn run(steps: Vec<Step>) -> Run {
    let mut run = Run::new();
    for (number, step) in (0..).zip(steps) {
        run.take(number, step);
        run.check_offsets();
    }
    run
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn members_that_behave_settle_and_the_log_gives_back_the_live_state(
        steps in prop::collection::vec(step(), 0..150),
        is_compacted: bool,
    ) {
        let mut run = run(steps);
        for _ in 0..3 * REBALANCE_MS / 2_000 {
            (0..NAMES.len()).for_each(|index| run.poll(index));
            run.host.pass(2_000);
        }
        prop_assert_eq!(summary(&mut run.host), "Stable ann bob cat dan");
        run.reload(is_compacted);
        run.check_offsets();
        for (member, phase) in &run.members {
            prop_assert!(matches!(phase, Phase::Working(_)));
            prop_assert_eq!(member.heartbeat(&mut run.host), Ok(()));
        }
    }

    #[test]
    fn after_silence_every_request_is_answered_and_nothing_is_left(
        steps in prop::collection::vec(step(), 0..150),
    ) {
        let mut host = run(steps).host;
        host.pass(3 * REBALANCE_MS);
        prop_assert_eq!(host.unanswered_count(), 0);
        prop_assert!(host.timers.len() <= 1, "only the sweep: {:?}", host.timers);

        host.settings.offsets_retention_ms = 0;
        host.reload();
        host.pass(host.settings.offsets_retention_check_interval_ms as u64);
        prop_assert!(host.timers.is_empty());
        prop_assert!(host.compacted_log().is_empty());
        prop_assert_eq!(host.allowance.held_bytes(), 0);
    }
}
