//! What brokers tell the controller of themselves and their replicas: the parts of their commands.

use rkyv::with::Map;
use rkyv::{Archive, Deserialize, Serialize};
use uuid::Uuid;

use crate::{Endpoint, IdBytes};

#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PartitionId {
    #[rkyv(with = IdBytes)]
    pub topic: Uuid,
    pub index: i32,
}

impl PartitionId {
    pub fn new(topic: Uuid, index: i32) -> Self {
        Self { topic, index }
    }
}

/// A broker that has just recovered its logs. Sending it again changes nothing.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Registration {
    pub id: i32,
    /// Random, and new with each process.
    #[rkyv(with = IdBytes)]
    pub incarnation: Uuid,
    /// The one that other brokers use comes first.
    pub endpoints: Vec<Endpoint>,
    pub rack: Option<String>,
    /// The ids of its log directories.
    #[rkyv(with = Map<IdBytes>)]
    pub directories: Vec<Uuid>,
    /// The directory id of its [`crate::Identity`].
    #[rkyv(with = IdBytes)]
    pub metadata_directory: Uuid,
    pub features: Vec<FeatureRange>,
    /// The logs that it has. A replica without one has lost records, so saying nothing is safe.
    pub logs: Vec<(PartitionId, LogHealth)>,
    /// Damage may have taken others, as a lost directory would.
    pub may_lack_logs: bool,
}

#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogHealth {
    /// It has every record that it ever acknowledged.
    Intact,
    /// It acknowledged records without a sync before a crash, or has been repaired.
    Doubtful,
    /// In a directory that the broker's last registration did not have.
    Returned,
    Damaged,
}

/// The levels of a feature that a node can run at.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct FeatureRange {
    pub name: String,
    pub lowest: i16,
    pub highest: i16,
}

#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heartbeat {
    pub broker: i32,
    pub broker_epoch: u64,
    /// The offset of the image that its shards have applied.
    pub metadata_offset: u64,
    pub intent: Intent,
}

#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    /// To be unfenced, once it has applied its own registration.
    Serve,
    /// To lead nothing and be in no ISR, while clients are still told of it.
    HandOver,
    /// To be fenced until it registers again.
    Stop,
}

/// A leader's new ISR, and the state that it was worked out from.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct IsrChange {
    pub partition: PartitionId,
    pub leader_epoch: i32,
    pub partition_epoch: i32,
    /// Each member, the leader too, with the broker epoch under which it caught up.
    pub isr: Vec<(i32, u64)>,
}

#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReplicaReport {
    pub partition: PartitionId,
    pub condition: Condition,
}

#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    /// It cannot be read or written.
    Damaged,
    /// The answer to [`crate::Partition::awaits_log_end_of`], as seen in this leader epoch.
    EndsAt {
        leader_epoch: i32,
        end: LogEnd,
        /// It cannot lead, but no shorter log may either.
        is_damaged: bool,
    },
}

/// Of two replicas, the one with the greater end has every committed record that the other has.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogEnd {
    /// The leader epoch of the last batch, or -1.
    pub last_epoch: i32,
    pub offset: i64,
}

impl LogEnd {
    /// Of a log that went with its directory. Only an unclean election takes it.
    pub const LOST: Self = Self {
        last_epoch: -1,
        offset: -1,
    };
    /// Of a damaged log that may be longer than any other.
    pub const UNKNOWN: Self = Self {
        last_epoch: i32::MAX,
        offset: i64::MAX,
    };
}
