//! A shard's table of every topic: its settings, and where each of its partitions is.
//!
//! All that a request needs is worked out when metadata changes, so a request costs one look-up a
//! topic and an index a partition.

use std::rc::Rc;
use std::sync::Arc;

use indexmap::IndexMap;
use klamm_protocol::batch::Limits;
use klamm_protocol::codec::{Codec, Levels};
use klamm_protocol::{ErrorCode, TopicRef};
use klamm_settings::{BrokerSettings, Compression, TimestampType, TopicSettings};
use klamm_storage::{CompactionConfig, LogConfig};
use uuid::Uuid;

use super::Partition;

pub enum Place {
    Here(Rc<Partition>),
    OnShard(usize),
    /// This node has no replica, or has yet to create its log.
    Elsewhere,
}

pub struct Topic {
    pub metadata: Arc<klamm_controller::Topic>,
    pub limits: Limits,
    /// By partition index.
    pub(super) places: Rc<[Place]>,
}

impl Topic {
    pub fn place(&self, index: i32) -> Result<&Place, ErrorCode> {
        let place = usize::try_from(index)
            .ok()
            .and_then(|at| self.places.get(at));
        place.ok_or(ErrorCode::UnknownTopicOrPartition)
    }

    pub(super) fn local_partitions(&self) -> impl Iterator<Item = &Rc<Partition>> {
        self.places.iter().filter_map(|place| match place {
            Place::Here(partition) => Some(partition),
            _ => None,
        })
    }
}

type Table<K> = IndexMap<K, Rc<Topic>, foldhash::fast::FixedState>;

#[derive(Default)]
pub struct Topics {
    by_name: Table<Arc<str>>,
    by_id: Table<Uuid>,
}

impl Topics {
    pub fn find(&self, topic: TopicRef<'_>) -> Result<&Rc<Topic>, ErrorCode> {
        match topic {
            TopicRef::Name(name) => self
                .by_name
                .get(name)
                .ok_or(ErrorCode::UnknownTopicOrPartition),
            TopicRef::Id(id) => self.by_id.get(&id).ok_or(ErrorCode::UnknownTopicId),
        }
    }

    /// The owner's own check of what another shard, with an older or newer table, sent it.
    pub fn local(&self, topic_id: Uuid, index: i32) -> Result<&Rc<Partition>, ErrorCode> {
        let topic = self.by_id.get(&topic_id);
        match topic
            .ok_or(ErrorCode::UnknownTopicOrPartition)?
            .place(index)?
        {
            Place::Here(partition) => Ok(partition),
            _ => Err(ErrorCode::NotLeaderOrFollower),
        }
    }

    pub(super) fn by_id(&self, id: Uuid) -> Option<&Rc<Topic>> {
        self.by_id.get(&id)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Rc<Topic>> {
        self.by_id.values()
    }

    pub(super) fn insert(&mut self, topic: Topic) {
        let topic = Rc::new(topic);
        self.by_name
            .insert(Arc::clone(&topic.metadata.name), Rc::clone(&topic));
        self.by_id.insert(topic.metadata.id, topic);
    }

    pub(super) fn remove(&mut self, id: Uuid) -> Option<Rc<Topic>> {
        let topic = self.by_id.swap_remove(&id)?;
        self.by_name.swap_remove(&topic.metadata.name);
        Some(topic)
    }
}

pub(super) fn batch_limits(settings: &TopicSettings) -> Limits {
    Limits {
        max_batch_bytes: settings.max_message_bytes,
        max_decompressed_record_bytes: settings.max_decompressed_message_bytes,
        segment_bytes: settings.segment_bytes as usize,
        compacted: settings.cleanup_policy.compact,
        log_append_time: settings.message_timestamp_type == TimestampType::LogAppendTime,
        timestamp_before_max_ms: settings.message_timestamp_before_max_ms,
        timestamp_after_max_ms: settings.message_timestamp_after_max_ms,
        codec: match settings.compression_type {
            Compression::Producer => None,
            Compression::Uncompressed => Some(Codec::None),
            Compression::Gzip => Some(Codec::Gzip),
            Compression::Snappy => Some(Codec::Snappy),
            Compression::Lz4 => Some(Codec::Lz4),
            Compression::Zstd => Some(Codec::Zstd),
        },
        levels: Levels {
            gzip: settings.compression_gzip_level,
            lz4: settings.compression_lz4_level,
            zstd: settings.compression_zstd_level,
        },
    }
}

pub(super) fn log_config(settings: &TopicSettings, broker: &BrokerSettings) -> LogConfig {
    let deletes = settings.cleanup_policy.delete;
    LogConfig {
        segment_bytes: settings.segment_bytes,
        segment_ms: settings.segment_ms,
        segment_jitter_ms: settings.segment_jitter_ms,
        segment_index_bytes: settings.segment_index_bytes.into(),
        index_interval_bytes: settings.index_interval_bytes.into(),
        flush_messages: settings.flush_messages.try_into().unwrap_or(i64::MAX),
        flush_ms: (settings.flush_ms < i64::MAX).then_some(settings.flush_ms.unsigned_abs()),
        retention_ms: settings.retention_ms.filter(|_| deletes),
        retention_bytes: settings.retention_bytes.filter(|_| deletes),
        producer_expiration_ms: broker.producer_id_expiration_ms,
        compaction: settings.cleanup_policy.compact.then_some(CompactionConfig {
            min_lag_ms: settings.min_compaction_lag_ms,
            max_lag_ms: settings.max_compaction_lag_ms,
            delete_retention_ms: settings.delete_retention_ms,
            min_dirty_ratio: settings.min_cleanable_dirty_ratio,
        }),
    }
}
