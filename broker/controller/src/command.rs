//! What the controller can be asked, and what it answers. Both cross the network as rkyv lays
//! them out, so a change here is a new version of the traffic between nodes.

use std::ops::Range;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use klamm_settings::Alteration;
use rkyv::{Archive, Deserialize, Serialize};
use uuid::Uuid;

use crate::{Heartbeat, IsrChange, Overrides, Registration, ReplicaReport};

/// A reply lists one outcome for each item of its command, in the same order.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub enum Command {
    CreateTopics {
        topics: Vec<NewTopic>,
        validate_only: bool,
    },
    DeleteTopics(Vec<TopicKey>),
    CreatePartitions {
        topics: Vec<NewPartitions>,
        validate_only: bool,
    },
    AlterConfigs {
        changes: Vec<ConfigChange>,
        validate_only: bool,
    },
    RegisterBroker(Registration),
    AllocateProducerIds,
    Heartbeat(Heartbeat),
    /// Does nothing if the broker has registered again since.
    FenceBroker {
        broker: i32,
        broker_epoch: u64,
    },
    UnregisterBroker(i32),
    AlterIsr {
        broker: i32,
        broker_epoch: u64,
        changes: Vec<IsrChange>,
    },
    ReportReplicas {
        broker: i32,
        broker_epoch: u64,
        reports: Vec<ReplicaReport>,
    },
    ElectLeaders {
        election: Election,
        /// `None` is every partition that needs it.
        partitions: Option<Vec<(String, Vec<i32>)>>,
    },
    /// All take effect, or none.
    UpdateFeatures {
        updates: Vec<FeatureUpdate>,
        validate_only: bool,
    },
}

#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    CreatedTopics(Vec<Outcome<CreatedTopic>>),
    DeletedTopics(Vec<Outcome<DeletedTopic>>),
    /// To [`Command::CreatePartitions`], [`Command::AlterConfigs`] and [`Command::AlterIsr`].
    Altered(Vec<Outcome<()>>),
    Registered {
        broker_epoch: u64,
    },
    ProducerIds(Range<i64>),
    Heartbeat {
        is_fenced: bool,
        /// How long the controller waits for the next one.
        session_timeout_ms: u64,
    },
    Elected(Vec<Elected>),
    /// To the commands that have nothing more to tell.
    Done,
}

pub type Outcome<T> = Result<T, Refusal>;

/// Why something was not done, in Kafka's terms.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    #[rkyv(with = ErrorCode)]
    pub error: ResponseError,
    pub message: String,
}

impl Refusal {
    /// Messages quote what a client sent, which may be more than a reply's field can hold.
    const MAX_MESSAGE_BYTES: usize = 1024;

    pub fn new(error: ResponseError, message: impl Into<String>) -> Self {
        let mut message = message.into();
        message.truncate(message.floor_char_boundary(Self::MAX_MESSAGE_BYTES));
        Self { error, message }
    }
}

impl From<klamm_settings::Refusal> for Refusal {
    fn from(refusal: klamm_settings::Refusal) -> Self {
        let error = ResponseError::try_from_code(refusal.code).expect("a refusal is an error");
        Self::new(error, refusal.message)
    }
}

/// A topic as CreateTopics asks for it.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct NewTopic {
    pub name: String,
    /// -1 for the default, and with `assignments`.
    pub partitions: i32,
    /// -1 for the default, and with `assignments`.
    pub replication_factor: i16,
    /// Each partition's index and replicas. Empty leaves them to the controller.
    pub assignments: Vec<(i32, Vec<i32>)>,
    pub overrides: Vec<(String, Option<String>)>,
}

impl NewTopic {
    pub fn with_defaults(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            partitions: -1,
            replication_factor: -1,
            assignments: Vec::new(),
            overrides: Vec::new(),
        }
    }
}

#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct CreatedTopic {
    #[rkyv(with = IdBytes)]
    pub id: Uuid,
    pub partitions: i32,
    pub replication_factor: i16,
    pub overrides: Overrides,
}

#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TopicKey {
    Name(String),
    Id(#[rkyv(with = IdBytes)] Uuid),
}

#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct DeletedTopic {
    pub name: Arc<str>,
    #[rkyv(with = IdBytes)]
    pub id: Uuid,
}

#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct NewPartitions {
    pub topic: String,
    /// How many the topic has afterwards.
    pub count: i32,
    /// The replicas of each added partition.
    pub assignments: Option<Vec<Vec<i32>>>,
}

#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ConfigResource {
    Topic(String),
    Broker(i32),
    /// The default for every broker.
    Cluster,
    Group(String),
}

/// All of one resource's edits take effect, or none.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct ConfigChange {
    pub resource: ConfigResource,
    pub alteration: Alteration,
}

#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Election {
    /// The first replica takes over, if it is in sync.
    Preferred,
    /// A partition without a leader takes any live replica, though that may lose records.
    Unclean,
}

#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Elected {
    pub topic: String,
    pub partitions: Vec<(i32, Outcome<()>)>,
}

#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct FeatureUpdate {
    pub name: String,
    /// 0 turns the feature off.
    pub level: i16,
    pub may_downgrade: bool,
}

/// How rkyv lays out a [`Uuid`].
#[derive(Archive, Serialize, Deserialize)]
#[rkyv(remote = Uuid)]
pub struct IdBytes(#[rkyv(getter = Uuid::as_bytes)] [u8; 16]);

impl From<IdBytes> for Uuid {
    fn from(IdBytes(bytes): IdBytes) -> Self {
        Self::from_bytes(bytes)
    }
}

/// How rkyv lays out a [`ResponseError`].
#[derive(Archive, Serialize, Deserialize)]
#[rkyv(remote = ResponseError)]
pub struct ErrorCode(#[rkyv(getter = ResponseError::code)] i16);

impl From<ErrorCode> for ResponseError {
    fn from(ErrorCode(code): ErrorCode) -> Self {
        Self::try_from_code(code).unwrap_or(Self::UnknownServerError)
    }
}
