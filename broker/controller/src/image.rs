//! The cluster's metadata at one offset of the metadata log, and the difference between two.
//!
//! An image never changes once it is shared. Cloning one costs a reference count, and deriving
//! the next costs time in proportion to the change. Everything iterates in key order.

use std::sync::Arc;

use imbl::{OrdMap, Vector};
use klamm_settings::{BrokerSettings, Layers, Overrides};
use uuid::Uuid;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Image(pub(crate) Arc<State>);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct State {
    pub offset: u64,
    pub cluster_id: Arc<str>,
    pub features: OrdMap<String, i16>,
    pub brokers: OrdMap<i32, Arc<Broker>>,
    pub topics_by_name: OrdMap<Arc<str>, Arc<Topic>>,
    pub topics_by_id: OrdMap<Uuid, Arc<Topic>>,
    /// Names that contain '.' or '_', keyed by their form with '_' for both.
    pub punctuated_names: OrdMap<String, Arc<str>>,
    pub partition_count: usize,
    pub cluster_overrides: Arc<Overrides>,
    pub broker_overrides: OrdMap<i32, Arc<Overrides>>,
    /// The names and values of all overrides, of topics too.
    pub override_bytes: usize,
    pub next_producer_id: i64,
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
    pub leader: i32,
    pub leader_epoch: i32,
    /// The preferred leader comes first.
    pub replicas: Vec<i32>,
    pub isr: Vec<i32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Broker {
    pub id: i32,
    /// The offset of its latest registration.
    pub epoch: u64,
    pub endpoints: Vec<Endpoint>,
    pub rack: Option<String>,
    /// The ids of its log directories.
    pub directories: Vec<Uuid>,
}

/// Where clients of one listener are told to connect.
#[derive(Clone, Debug, PartialEq, Eq)]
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

    /// The finalized features and their levels.
    pub fn features(&self) -> impl Iterator<Item = (&str, i16)> {
        (self.0.features.iter()).map(|(name, level)| (name.as_str(), *level))
    }

    pub fn brokers(&self) -> impl Iterator<Item = &Broker> {
        self.0.brokers.values().map(Arc::as_ref)
    }

    pub fn broker(&self, id: i32) -> Option<&Broker> {
        self.0.brokers.get(&id).map(Arc::as_ref)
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

    /// A node's settings with this image's overrides on top.
    pub fn layers<'a>(&'a self, file: &'a BrokerSettings) -> Layers<'a> {
        Layers {
            file,
            cluster: self.cluster_overrides(),
            node: self.broker_overrides(file.node_id),
        }
    }
}

impl Topic {
    pub fn partition(&self, index: i32) -> Option<&Partition> {
        let partition = self.partitions.get(usize::try_from(index).ok()?);
        partition.map(Arc::as_ref)
    }

    /// Each partition with its index.
    pub fn indexed_partitions(&self) -> impl Iterator<Item = (i32, &Partition)> {
        (0..).zip(self.partitions.iter().map(Arc::as_ref))
    }
}

impl Broker {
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
}
