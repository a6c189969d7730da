//! Clients of the group coordinator: the [`member`]s of one group, which speak either protocol,
//! and one that commits [`offsets`] without being in a group. They write into the [`ledger`].

mod classic;
mod consumer;
mod ledger;
mod member;
mod offsets;

use std::cell::RefCell;
use std::rc::Rc;

use kafka_protocol::messages::{FindCoordinatorRequest, GroupId};
use klamm_coordinator::partition_for;
use klamm_sim_machine::Simulation;

use self::ledger::Ledger;
use self::member::{Member, Protocol};
use self::offsets::Committer;
use super::connection::Client;
use super::listing::REUSED_NAME;
use super::{Clients, LONGEST_BACKOFF, assess};
use crate::node::history::{Deletion, PartitionId};
use crate::node::{Cluster, Moment};
use crate::verdict::{Checked, DEADLINE, Step, require};

pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
const MEMBERS_GROUP: &str = "members";
const LONERS_GROUP: &str = "loner";
const FIRST_VERSION_WITH_SEVERAL_KEYS: i16 = 4;

pub type SharedLedger = Rc<RefCell<Ledger>>;

impl Clients {
    pub(super) fn start_groups(&mut self) {
        let classic = self.random.pick(&[Protocol::Eager, Protocol::Cooperative]);
        let protocols = self.random.pick(&[
            [Protocol::Consumer; 2],
            [classic; 2],
            [Protocol::Consumer, classic],
            [Protocol::Consumer, classic],
        ]);
        for number in 0..self.random.between(2..=3) {
            let member = Member::new(&self.groups, protocols, self.random.one_in(4));
            let (allowance, client) = (self.new_allowance(), self.client());
            (self.machine).start(&format!("member{number}"), async move |core| {
                member.run(client(core), &allowance).await;
            });
        }
        self.add("committer", Committer::new(&self.groups));
    }

    /// The members must settle. They are then sent home, and every offset is read back.
    pub(super) fn audit_groups(&self, simulation: &Simulation) -> Checked {
        let (cluster, judge, ledger) =
            (&self.cluster, &self.cluster.judge, Rc::clone(&self.groups));
        let has_settled = judge.watch(simulation, DEADLINE, || {
            let ledger = ledger.borrow();
            ledger.is_calm() && ledger.shares_out(&shared_partitions(cluster))
        })?;
        require!(has_settled, Unsettled, "{:?}", ledger.borrow().seats);
        judge.count("groups settled");
        ledger.borrow_mut().is_closed = true;

        let client = self.client();
        let task = self.machine.start("offsets audit", async move |core| {
            let mut client = client(core);
            loop {
                let audited = offsets::audit(&mut client, &ledger).await;
                match client.cluster.judge.hear(audited) {
                    Some(()) => break,
                    None => client.start_over(LONGEST_BACKOFF).await,
                }
            }
        });
        judge.expect(simulation, "the audit of offsets", || task.has_ended())
    }
}

/// Groups leave out the topic whose name is reused, since classic members know only names.
fn is_shared(topic: &str) -> bool {
    topic != REUSED_NAME
}

/// The partitions of those topics that are known to exist.
fn shared_partitions(cluster: &Cluster) -> Vec<PartitionId> {
    let history = cluster.history.borrow();
    let topics = (history.topics.iter())
        .filter(|(_, topic)| is_shared(&topic.name) && topic.deletion == Deletion::NotAsked);
    Vec::from_iter(topics.flat_map(|(id, it)| (0..it.partitions).map(|index| (*id, index))))
}

fn group_id(group: &'static str) -> GroupId {
    GroupId(group.into())
}

impl Client {
    /// Makes the group's coordinator its home.
    async fn find_coordinator(&mut self, group: &'static str) -> Step {
        self.roam();
        let request = FindCoordinatorRequest::default().with_coordinator_keys(vec![group.into()]);
        let found = &self
            .ask(FIRST_VERSION_WITH_SEVERAL_KEYS, &request)
            .await?
            .coordinators[0];
        assess(&self.cluster, "FindCoordinator", found.error_code)?;
        self.home = found.node_id.0;
        Ok(())
    }

    /// Whether what its home has said of the group since that moment is bound to be true. A deposed
    /// coordinator may not know it yet, as in Kafka, and an unclean election forgets promises.
    fn can_trust_home(&self, group: &str, since: &Moment) -> bool {
        let cluster = &self.cluster;
        let topic = since
            .0
            .as_ref()
            .and_then(|image| image.topic(OFFSETS_TOPIC));
        let partition = topic.map(|it| (it.id, partition_for(group, it.partitions.len())));
        partition.map_or(!cluster.is_replicated(), |partition| {
            cluster.reign(since, partition, self.home).is_some()
                && !cluster.has_forfeited(partition)
        })
    }
}
