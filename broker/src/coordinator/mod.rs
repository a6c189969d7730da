//! Hosts the coordinators' state machines, each on the shard that leads its partition of an
//! internal topic.
//!
//! Nothing here but [`groups`] knows what a machine is for. `docs/groups.md` says what the host
//! guarantees.

mod callers;
mod catalog;
mod deadlines;
pub mod groups;
mod host;
mod routing;
mod service;
mod topic;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use klamm_controller::{Delta, Image, NewTopic};
use klamm_coordinator::Allowance;
use klamm_coordinator::machine::Machine;
use klamm_protocol::{ErrorCode, TopicRef};
use klamm_runtime::local::Turn;
use klamm_settings::Layers;

use self::callers::Caller;
use self::host::Host;
pub use self::routing::{ask, ask_all, ask_each, ask_patiently};
pub use self::topic::create_topic;
use crate::shard::{Place, Shard, Tenure};

/// What a kind of machine needs of its host.
pub trait Hosted: Machine<Command: Send, Reply: Send> + 'static {
    /// The internal topic that holds its state.
    const TOPIC: &'static str;

    fn coordinators(shard: &Shard) -> &Coordinators<Self>;

    /// How the topic is created.
    fn topic(settings: Layers<'_>) -> NewTopic;

    fn new(surroundings: &Surroundings<'_>) -> Self;

    /// The broker's settings or the topic's may have changed.
    fn configure(&mut self, surroundings: &Surroundings<'_>);

    /// What says which partition a command is for. One without a key is for all of them.
    fn key(command: &Self::Command) -> Option<&str>;

    /// Such a command is refused while nothing can be committed. Once it had written, every later
    /// reply would have to wait for that.
    fn is_meant_to_write(command: &Self::Command) -> bool;
}

pub struct Surroundings<'a> {
    pub settings: Layers<'a>,
    /// The most that one command should put in a batch.
    pub max_write_bytes: usize,
    pub allowance: &'a Allowance,
}

/// The machines of one kind on one shard.
pub struct Coordinators<M: Hosted> {
    allowance: Allowance,
    /// The last that this shard's partitions have been brought in line with.
    image: RefCell<Image>,
    /// By partition index.
    hosts: RefCell<BTreeMap<i32, Rc<Host<M>>>>,
    /// Held during replay, so that many loading partitions take no more of the core than one.
    replaying: Turn,
    creation: topic::Creation,
}

impl<M: Hosted> Coordinators<M> {
    pub fn new(allowance: Allowance) -> Self {
        Self {
            allowance,
            image: RefCell::default(),
            hosts: RefCell::default(),
            replaying: Turn::default(),
            creation: Default::default(),
        }
    }

    /// Called when the partitions have taken their roles in `image`, and before clients see it.
    pub async fn follow(&self, shard: &Rc<Shard>, image: &Image, delta: &Delta) {
        let earlier = self.image.replace(image.clone());
        let reshaped = delta.changed.iter().filter(|topic| {
            let before = earlier.topic_by_id(topic.id);
            before.is_none_or(|it| it.partitions.len() != topic.partitions.len())
        });
        let names = Vec::from_iter(delta.deleted.iter().chain(reshaped).map(|it| &*it.name));
        let overrides = |image: &Image| image.topic(M::TOPIC).map(|it| it.overrides.clone());
        let reconfigures =
            delta.broker_overrides_changed || overrides(&earlier) != overrides(image);
        let hosts = Vec::from_iter(self.hosts.borrow().values().cloned());
        for host in hosts {
            host.follow(shard, image, &names, reconfigures);
            shard.core.yield_if_needed().await;
        }
        self.all_hosts(shard);
    }

    /// Gives a command to the machine of a partition of this shard.
    fn submit(&self, shard: &Rc<Shard>, index: i32, caller: Caller<M>) {
        match self.host(shard, index) {
            Some(host) => host.submit(shard, caller),
            None => caller.refuse(ErrorCode::NotCoordinator),
        }
    }

    /// One for each partition that this shard leads.
    fn all_hosts(&self, shard: &Rc<Shard>) -> Vec<Rc<Host<M>>> {
        let image = self.image.borrow();
        let partitions = image.topic(M::TOPIC).into_iter();
        let partitions = partitions.flat_map(|topic| topic.indexed_partitions());
        let chosen = partitions.filter(|(_, it)| it.leader == shard.settings.node_id);
        Vec::from_iter(chosen.filter_map(|(index, _)| self.host(shard, index)))
    }

    /// Starts the host if the partition has begun to lead, which it can do between two images.
    fn host(&self, shard: &Rc<Shard>, index: i32) -> Option<Rc<Host<M>>> {
        let mut hosts = self.hosts.borrow_mut();
        if let Some(host) = hosts.get(&index).filter(|it| it.is_leading()) {
            return Some(Rc::clone(host));
        }
        let topics = shard.topics();
        let topic = topics.find(TopicRef::Name(M::TOPIC)).ok()?;
        let Place::Here(partition) = topic.place(index).ok()? else {
            return None;
        };
        let tenure = Tenure::of(partition)?;
        // An older image may lack topics that the last leader wrote of.
        let image = self.image.borrow();
        let known = image.topic_by_id(topic.metadata.id)?.partition(index)?;
        if known.leader_epoch < tenure.first_epoch {
            return None;
        }
        let host = Host::start(shard, tenure, image.clone());
        hosts.insert(index, Rc::clone(&host));
        Some(host)
    }

    fn forget(&self, index: i32, host: &Rc<Host<M>>) {
        let mut hosts = self.hosts.borrow_mut();
        if hosts.get(&index).is_some_and(|it| Rc::ptr_eq(it, host)) {
            hosts.remove(&index);
        }
    }
}
