//! What the controller can be asked, and what it answers.

use std::ops::Range;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use klamm_settings::Alteration;
use uuid::Uuid;

use crate::{Endpoint, Overrides};

/// A reply lists one outcome for each item of its command, in the same order.
#[derive(Clone, Debug, PartialEq, Eq)]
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
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    CreatedTopics(Vec<Outcome<CreatedTopic>>),
    DeletedTopics(Vec<Outcome<DeletedTopic>>),
    /// To [`Command::CreatePartitions`] and [`Command::AlterConfigs`].
    Altered(Vec<Outcome<()>>),
    Registered,
    ProducerIds(Range<i64>),
}

pub type Outcome<T> = Result<T, Refusal>;

/// Why something was not done, in Kafka's terms.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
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
#[derive(Clone, Debug, PartialEq, Eq)]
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

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CreatedTopic {
    pub id: Uuid,
    pub partitions: i32,
    pub replication_factor: i16,
    pub overrides: Overrides,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TopicKey {
    Name(String),
    Id(Uuid),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeletedTopic {
    pub name: Arc<str>,
    pub id: Uuid,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewPartitions {
    pub topic: String,
    /// How many the topic has afterwards.
    pub count: i32,
    /// The replicas of each added partition.
    pub assignments: Option<Vec<Vec<i32>>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ConfigResource {
    Topic(String),
    Broker(i32),
    /// The default for every broker.
    Cluster,
}

/// All of one resource's edits take effect, or none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigChange {
    pub resource: ConfigResource,
    pub alteration: Alteration,
}

/// A broker that has just started.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Registration {
    pub id: i32,
    pub endpoints: Vec<Endpoint>,
    pub rack: Option<String>,
    /// The ids of its log directories.
    pub directories: Vec<Uuid>,
}
