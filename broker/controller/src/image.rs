//! The cluster's metadata at one offset of the metadata log, and the difference between two.
//!
//! An image never changes once it is shared. Cloning one costs a reference count, and deriving
//! the next costs time in proportion to the change. Everything iterates in key order.

use std::num::Wrapping;
use std::sync::Arc;

use imbl::ordmap::DiffItem;
use imbl::{OrdMap, OrdSet, Vector};
use klamm_settings::{BrokerSettings, Layers, Overrides};
use rkyv::{Archive, Deserialize, Serialize};
use uuid::Uuid;

use crate::{FeatureRange, LogEnd, PartitionId};

/// The leader of a partition that has none.
pub const NO_LEADER: i32 = -1;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Image(pub(crate) Arc<State>);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct State {
    pub offset: u64,
    pub cluster_id: Arc<str>,
    pub features: OrdMap<String, i16>,
    pub brokers: OrdMap<i32, Arc<Broker>>,
    pub controllers: OrdMap<i32, Arc<Seat>>,
    pub topics_by_name: OrdMap<Arc<str>, Arc<Topic>>,
    pub topics_by_id: OrdMap<Uuid, Arc<Topic>>,
    /// Names that contain '.' or '_', keyed by their form with '_' for both.
    pub punctuated_names: OrdMap<String, Arc<str>>,
    pub partition_count: usize,
    pub cluster_overrides: Arc<Overrides>,
    pub broker_overrides: OrdMap<i32, Arc<Overrides>>,
    /// None is empty.
    pub group_overrides: OrdMap<String, Arc<Overrides>>,
    /// The names and values of all overrides, of topics too, and the ids of groups that have any.
    pub override_bytes: usize,
    pub next_producer_id: i64,
    pub cluster_size: usize,
    /// Each broker with each partition that it has a replica of.
    pub replicas: OrdSet<(i32, PartitionId)>,
    pub checksum: Wrapping<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    pub name: Arc<str>,
    pub id: Uuid,
    /// By partition index. Never empty.
    pub partitions: Vector<Arc<Partition>>,
    pub overrides: Arc<Overrides>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    /// In `isr` and active, or [`NO_LEADER`].
    pub leader: i32,
    pub leader_epoch: i32,
    /// Goes up with every change.
    pub partition_epoch: i32,
    /// The preferred leader comes first.
    pub replicas: Vec<i32>,
    /// Empty exactly when there is no leader.
    pub isr: Vec<i32>,
    /// `min.insync.replicas`, capped at the replicas. The leader holds the high watermark still
    /// while `isr` is smaller, which is what keeps `elr` true. It is recorded here so that nodes
    /// whose files differ cannot disagree on it.
    pub min_isr: usize,
    /// Eligible leader replicas: out of `isr`, but with every committed record.
    pub elr: Vec<i32>,
    /// Set while there is no leader.
    pub last_known_leader: Option<i32>,
    /// Replicas that reported damage and have not been made whole since.
    pub damaged: Vec<i32>,
    /// Where replicas' logs end, gathered while none is eligible. [`LogEnd::LOST`] is put in by the
    /// controller, and outlasts restarts, since the broker then has a new and empty log.
    pub log_ends: Vec<(i32, LogEnd)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Broker {
    pub id: i32,
    /// The offset of its latest registration.
    pub epoch: u64,
    /// The process that registered.
    pub incarnation: Uuid,
    pub endpoints: Vec<Endpoint>,
    pub rack: Option<String>,
    /// The ids of its log directories.
    pub directories: Vec<Uuid>,
    pub metadata_directory: Uuid,
    pub features: Vec<FeatureRange>,
    /// Clients are not told of a fenced broker.
    pub is_fenced: bool,
    /// Lasts until it registers again.
    pub is_shutting_down: bool,
}

/// What an active controller last knew of a voter. A quorum of one records none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Seat {
    pub address: Option<(String, u16)>,
    /// Empty until it has been heard from.
    pub features: Vec<FeatureRange>,
}

/// Where clients of one listener are told to connect.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub listener: String,
    pub host: String,
    pub port: u16,
}

impl Image {
    /// The index of the last metadata log entry that this image reflects.
    pub fn offset(&self) -> u64 {
        self.0.offset
    }

    pub fn cluster_id(&self) -> &str {
        &self.0.cluster_id
    }

    /// Equal on all nodes at one offset, however each came by its image.
    pub fn checksum(&self) -> u32 {
        self.0.checksum.0
    }

    /// How many brokers the cluster is meant to have, whether or not they are up or have joined.
    pub fn cluster_size(&self) -> usize {
        self.0.cluster_size
    }

    /// Whether one node is the whole cluster. It then needs no heartbeats.
    pub fn is_lone_node(&self) -> bool {
        self.0.cluster_size == 1
    }

    /// The finalized features and their levels.
    pub fn features(&self) -> impl Iterator<Item = (&str, i16)> {
        (self.0.features.iter()).map(|(name, level)| (name.as_str(), *level))
    }

    /// Every registered broker, fenced or not.
    pub fn brokers(&self) -> impl Iterator<Item = &Broker> {
        self.0.brokers.values().map(Arc::as_ref)
    }

    pub fn broker(&self, id: i32) -> Option<&Broker> {
        self.0.brokers.get(&id).map(Arc::as_ref)
    }

    /// The broker, unless it is fenced.
    pub fn live_broker(&self, id: i32) -> Option<&Broker> {
        self.broker(id).filter(|broker| !broker.is_fenced)
    }

    /// Whether the broker may lead and be in sync.
    pub fn is_active(&self, id: i32) -> bool {
        self.broker(id).is_some_and(Broker::is_active)
    }

    pub fn partition(&self, id: PartitionId) -> Option<&Partition> {
        self.topic_by_id(id.topic)?.partition(id.index)
    }

    /// The partitions that a broker has a replica of, in order.
    pub fn replicas_on(&self, broker: i32) -> impl Iterator<Item = PartitionId> {
        let first = PartitionId::new(Uuid::nil(), 0);
        let last = PartitionId::new(Uuid::max(), i32::MAX);
        let replicas = self.0.replicas.range((broker, first)..=(broker, last));
        replicas.map(|(_, partition)| *partition)
    }

    pub fn topic(&self, name: &str) -> Option<&Arc<Topic>> {
        self.0.topics_by_name.get(name)
    }

    pub fn topic_by_id(&self, id: Uuid) -> Option<&Arc<Topic>> {
        self.0.topics_by_id.get(&id)
    }

    /// In order of name.
    pub fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.0.topics_by_name.values()
    }

    /// The topics whose names are `first` or later, in order.
    pub fn topics_from(&self, first: &str) -> impl Iterator<Item = &Arc<Topic>> + use<'_> {
        let topics = self.0.topics_by_name.range(Arc::<str>::from(first)..);
        topics.map(|(_, topic)| topic)
    }

    /// The partitions of all topics.
    pub fn partition_count(&self) -> usize {
        self.0.partition_count
    }

    /// Overrides for every broker, which Kafka calls the dynamic default.
    pub fn cluster_overrides(&self) -> &Overrides {
        &self.0.cluster_overrides
    }

    /// Overrides for one broker. They beat [`Self::cluster_overrides`].
    pub fn broker_overrides(&self, id: i32) -> &Overrides {
        const NONE: &Overrides = &Overrides::new();
        self.0.broker_overrides.get(&id).map_or(NONE, Arc::as_ref)
    }

    pub fn group_overrides(&self, group: &str) -> &Overrides {
        const NONE: &Overrides = &Overrides::new();
        self.0.group_overrides.get(group).map_or(NONE, Arc::as_ref)
    }

    /// The ids of the groups that have overrides, in order.
    pub fn groups_with_overrides(&self) -> impl Iterator<Item = &str> {
        self.0.group_overrides.keys().map(String::as_str)
    }

    /// A node's settings with this image's overrides on top.
    pub fn layers<'a>(&'a self, file: &'a BrokerSettings) -> Layers<'a> {
        Layers {
            file,
            cluster: self.cluster_overrides(),
            node: self.broker_overrides(file.node_id),
            replicas: self.cluster_size(),
        }
    }
}

impl Topic {
    pub fn partition(&self, index: i32) -> Option<&Partition> {
        let partition = self.partitions.get(usize::try_from(index).ok()?);
        partition.map(Arc::as_ref)
    }

    pub fn replication_factor(&self) -> usize {
        self.partitions[0].replicas.len()
    }

    /// Each partition with its index.
    pub fn indexed_partitions(&self) -> impl Iterator<Item = (i32, &Partition)> {
        (0..).zip(self.partitions.iter().map(Arc::as_ref))
    }
}

impl Partition {
    /// Whether the election waits for this replica to report where its log ends. The last leader
    /// goes first, since the others leave out what they have in contradiction to it. One
    /// that was damaged when it told does so again once it is sound.
    pub fn awaits_log_end_of(&self, broker: i32, is_damaged: bool) -> bool {
        let has_recovered = !is_damaged && self.damaged.contains(&broker);
        self.isr.is_empty()
            && self.elr.is_empty()
            && self.replicas.contains(&broker)
            && (self.log_end_of(broker).is_none() || has_recovered)
            && (self.last_known_leader)
                .is_none_or(|last| last == broker || self.log_end_of(last).is_some())
    }

    pub fn has_lost_log_of(&self, broker: i32) -> bool {
        self.log_end_of(broker) == Some(LogEnd::LOST)
    }

    /// Whether the first replica is in sync and another leads.
    pub(crate) fn awaits_preferred_leader(&self) -> bool {
        self.leader != self.replicas[0] && self.isr.contains(&self.replicas[0])
    }

    pub fn log_end_of(&self, broker: i32) -> Option<LogEnd> {
        let reported = self.log_ends.iter().find(|(id, _)| *id == broker);
        reported.map(|(_, end)| *end)
    }
}

impl Broker {
    pub fn is_active(&self) -> bool {
        !self.is_fenced && !self.is_shutting_down
    }

    pub fn endpoint(&self, listener: &str) -> Option<&Endpoint> {
        (self.endpoints.iter()).find(|endpoint| endpoint.listener == listener)
    }
}

/// What differs between an image and an earlier one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Delta {
    /// Topics that are gone, as they last were. Apply these first: a name may be here and, under
    /// a new id, in `changed` too.
    pub deleted: Vec<Arc<Topic>>,
    /// Topics that are new, or whose partitions or overrides changed, as they now are.
    pub changed: Vec<Arc<Topic>>,
    /// The cluster's or a broker's overrides changed, and with them maybe every topic's settings.
    pub broker_overrides_changed: bool,
}

impl Delta {
    /// The difference from no metadata at all.
    pub fn everything(image: &Image) -> Self {
        Self {
            deleted: Vec::new(),
            changed: image.topics().cloned().collect(),
            broker_overrides_changed: true,
        }
    }

    /// It skips what the two images share in memory, so where one was derived from the other it
    /// takes time in proportion to the change.
    pub fn between(Image(before): &Image, Image(after): &Image) -> Self {
        let mut delta = Self {
            broker_overrides_changed: before.cluster_overrides != after.cluster_overrides
                || before.broker_overrides != after.broker_overrides,
            ..Self::default()
        };
        for difference in before.topics_by_id.diff(&after.topics_by_id) {
            match difference {
                DiffItem::Remove(_, topic) => delta.deleted.push(Arc::clone(topic)),
                DiffItem::Add(_, topic)
                | DiffItem::Update {
                    new: (_, topic), ..
                } => {
                    delta.changed.push(Arc::clone(topic));
                }
            }
        }
        delta
    }
}
