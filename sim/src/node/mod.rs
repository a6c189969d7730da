//! Whole nodes, and clients that reach them only through sockets: what the scenarios of one node
//! and of a cluster share.
//!
//! Clients outlive the nodes' processes, find leaders by asking, and write what they are told into
//! the [`history`]. At the end an audit reads everything back for the [`checks`].

pub mod alone;
mod checks;
mod choices;
mod clients;
mod history;
mod process;
mod witness;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use klamm_controller::Image;
use klamm_runtime::Instant;

pub use self::choices::{Mix, Pairs, pick};
pub use self::clients::{Clients, OFFSETS_TOPIC};
use self::history::History;
pub use self::history::{FinalLogs, PartitionId};
pub use self::process::{BROKER_PORT, Node, Process, Roles};
pub use self::witness::Witness;
use crate::verdict::Judge;

/// What nodes and clients share in a run.
pub struct Cluster {
    pub judge: Rc<Judge>,
    /// Their ids count from 1.
    pub nodes: Vec<Node>,
    pub mix: Mix,
    pub witness: Witness,
    pub history: RefCell<History>,
    /// Whether an earlier process met a full, failing or damaged disk.
    pub had_disk_trouble: Cell<bool>,
    /// A connection made from then on is never left without an answer or an end.
    pub healed_at: Cell<Option<Instant>>,
}

/// The newest metadata anywhere when a request was sent. A lone node has none.
struct Moment(Option<Image>);

impl Cluster {
    pub fn new(judge: &Rc<Judge>, nodes: Vec<Node>, mix: Mix) -> Rc<Self> {
        Rc::new(Self {
            judge: Rc::clone(judge),
            nodes,
            mix,
            witness: Witness::default(),
            history: RefCell::default(),
            had_disk_trouble: Cell::default(),
            healed_at: Cell::default(),
        })
    }

    pub fn node(&self, id: i32) -> &Node {
        &self.nodes[id as usize - 1]
    }

    pub fn brokers(&self) -> Vec<i32> {
        let brokers = self.nodes.iter().filter(|node| node.roles.broker);
        brokers.map(|node| node.id).collect()
    }

    fn is_replicated(&self) -> bool {
        self.nodes.len() > 1
    }

    fn excuses_storage_errors(&self) -> bool {
        self.had_disk_trouble.get() || self.nodes.iter().any(|it| it.faults.disk_had_trouble())
    }

    /// Call it before a life ends, since a node's own excuses end with it.
    pub fn remember_disk_trouble(&self) {
        self.had_disk_trouble.set(self.excuses_storage_errors());
    }

    /// Whether an unclean election that was asked for may have taken records of the partition.
    fn has_forfeited(&self, partition: PartitionId) -> bool {
        self.witness.forfeit(partition).is_some()
    }

    fn moment(&self) -> Moment {
        Moment(self.witness.newest())
    }

    /// The leader epoch in which `node` has led the partition ever since that moment. Without one
    /// its answer may be out of date, as in Kafka. A lone node's answers never are.
    fn reign(&self, since: &Moment, (topic, index): PartitionId, node: i32) -> Option<i32> {
        if !self.is_replicated() {
            return Some(0);
        }
        let epoch_in = |image: &Image| {
            let partition = image.topic_by_id(topic)?.partition(index)?;
            (partition.leader == node).then_some(partition.leader_epoch)
        };
        let epoch = epoch_in(since.0.as_ref()?)?;
        (epoch_in(&self.witness.newest()?)? == epoch).then_some(epoch)
    }
}
