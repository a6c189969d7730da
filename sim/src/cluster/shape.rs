//! Which nodes a seed's cluster has, and the settings that make them one.

use klamm_sim_machine::Random;

use crate::node::{BROKER_PORT, Node, Pairs, Roles, pick};
use crate::verdict::Judge;

pub const CONTROLLER_PORT: u16 = 9093;
const BOOTSTRAP_SERVERS: &str = "controller.quorum.bootstrap.servers";
const ELECTION_TIMEOUT: &str = "controller.quorum.election.timeout.ms";

pub struct Shape {
    /// In order of id. The voters come first.
    pub roles: Vec<Roles>,
    /// Whether each acknowledged record is on two disks or more.
    pub survives_a_lost_disk: bool,
    /// Whether each is on one disk only, so that nobody can be mistaken about its loss.
    pub has_sole_replicas: bool,
    racks: u64,
    shared: Pairs,
}

impl Shape {
    pub fn draw(random: &Random, judge: &Judge) -> Self {
        let voters = random.pick(&[3, 3, 3, 5]);
        let (combined, extra_brokers) = match random.one_in(4) {
            true => (false, random.pick(&[3, 3, 4])),
            false => (true, random.pick(&[0, 0, 0, 1, 2])),
        };
        let roles = (0..voters + extra_brokers).map(|index| Roles {
            broker: combined || index >= voters,
            controller: index < voters,
        });
        let racks = random.pick(&[0, 0, 2, 3]);
        judge.add("quorums of five", (voters == 5).into());
        judge.add("separate controllers", (!combined).into());
        judge.add("extra brokers", (combined && extra_brokers > 0).into());
        judge.add("clusters with racks", (racks > 0).into());

        let (name, with_ids) = match random.one_in(4) {
            true => (BOOTSTRAP_SERVERS, false),
            false => ("controller.quorum.voters", true),
        };
        let addresses = (1..=voters).map(|id| match with_ids {
            true => format!("{id}@node{id}:{CONTROLLER_PORT}"),
            false => format!("node{id}:{CONTROLLER_PORT}"),
        });
        let mut shared = Self::timing(random);
        shared.push((name, addresses.collect::<Vec<_>>().join(",")));
        shared.push(("controller.listener.names", "CONTROLLER".into()));
        let (mut survives_a_lost_disk, mut has_sole_replicas) = (true, false);
        if random.one_in(3) {
            let (replicas, least) = random.pick(&[(3, 3), (3, 1), (2, 2), (2, 1), (1, 1)]);
            shared.push(("default.replication.factor", replicas.to_string()));
            shared.push(("offsets.topic.replication.factor", replicas.to_string()));
            shared.push(("min.insync.replicas", least.to_string()));
            (survives_a_lost_disk, has_sole_replicas) = (least > 1, replicas == 1);
        }
        tracing::info!(
            "{voters} voters, combined: {combined}, and {extra_brokers} brokers: {shared:?}"
        );
        Self {
            roles: roles.collect(),
            survives_a_lost_disk,
            has_sole_replicas,
            racks,
            shared,
        }
    }

    /// Each setting is left at its default in half of the seeds.
    fn timing(random: &Random) -> Pairs {
        let mut pairs = vec![
            pick(random, "broker.session.timeout.ms", &["800", "4000"]),
            pick(random, ELECTION_TIMEOUT, &["400"]),
            pick(random, "replica.lag.time.max.ms", &["600", "1500"]),
            pick(random, "replica.fetch.backoff.ms", &["20", "200"]),
            pick(random, "replica.fetch.max.bytes", &["1", "5000"]),
            pick(random, "leader.imbalance.check.interval.seconds", &["1"]),
            pick(random, "controlled.shutdown.enable", &["true", "false"]),
        ];
        pairs.retain(|_| random.one_in(2));
        pairs
    }

    pub fn settings(&self, node: &Node) -> Pairs {
        let Roles { broker, controller } = node.roles;
        let listeners = [
            (broker, "broker", "PLAINTEXT", BROKER_PORT),
            (controller, "controller", "CONTROLLER", CONTROLLER_PORT),
        ];
        let own = || listeners.iter().filter(|it| it.0);
        let on = |host: &str| {
            let each = own().map(|(.., name, port)| format!("{name}://{host}:{port}"));
            each.collect::<Vec<_>>().join(",")
        };
        let mut pairs = self.shared.clone();
        if !controller && node.id % 2 == 0 {
            // Such a broker finds the other controllers by itself, and keeps the default timeout.
            pairs.retain(|(name, _)| *name != ELECTION_TIMEOUT);
            for (_, servers) in pairs.iter_mut().filter(|it| it.0 == BOOTSTRAP_SERVERS) {
                *servers = format!("node1:{CONTROLLER_PORT}");
            }
        }
        pairs.extend([
            (
                "process.roles",
                own().map(|it| it.1).collect::<Vec<_>>().join(","),
            ),
            ("listeners", on("")),
            ("advertised.listeners", on(node.faults.machine.name())),
        ]);
        if broker && self.racks > 0 {
            pairs.push((
                "broker.rack",
                format!("rack{}", node.id as u64 % self.racks),
            ));
        }
        pairs
    }
}
