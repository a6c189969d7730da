//! The settings of a topic, and the broker settings that give their defaults.

use crate::broker::FULL_REPLICATION;
use crate::definition::{Check, Definition, Unit, optional, setting, typed_settings};
use crate::value::Type::{Boolean, Double, Int, List, Long, String as Text};
use crate::value::{FromValue, Value};

pub(crate) const LONG_MAX: &str = "9223372036854775807";

typed_settings! {
    /// A topic's settings, with every default filled in. See [`crate::Layers::topic`].
    #[derive(Clone, Debug, PartialEq)]
    pub struct TopicSettings {}
    const TYPED {
        /// `delete` removes old segments by time and size. `compact` keeps the last record of each
        /// key, and makes every record need one. An empty list keeps everything.
        cleanup_policy: CleanupPolicy = setting("cleanup.policy", List, "delete").one_of(&["compact", "delete"]).broker("log.cleanup.policy");
        /// The codec that batches are stored in. `producer` keeps each as it was sent.
        compression_type: Compression = setting("compression.type", Text, "producer")
            .one_of(&["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"]).broker("compression.type");
        /// The level at which the broker compresses with gzip.
        compression_gzip_level: i32 = setting("compression.gzip.level", Int, "-1").check(GZIP_LEVEL).broker("compression.gzip.level");
        /// The level at which the broker compresses with lz4.
        compression_lz4_level: i32 = setting("compression.lz4.level", Int, "9").between(1, 17).broker("compression.lz4.level");
        /// The level at which the broker compresses with zstd.
        compression_zstd_level: i32 = setting("compression.zstd.level", Int, "3").between(-131_072, 22).broker("compression.zstd.level");
        /// How long a tombstone stays after compaction has first passed it. It also stays until every
        /// replica has it.
        delete_retention_ms: i64 = setting("delete.retention.ms", Long, "86400000").at_least(0).broker("log.cleaner.delete.retention.ms");
        /// At 1, a record is on disk before it is acknowledged or served. Above 1, it is only with
        /// the operating system by then, and a partition is synced after this many records.
        flush_messages: u64 = setting("flush.messages", Long, "1").at_least(1).broker(FLUSH_INTERVAL_MESSAGES);
        /// Where `flush.messages` is above 1, how long a record may stay unsynced.
        flush_ms: i64 = setting("flush.ms", Long, LONG_MAX).at_least(0)
            .synonym("log.flush.interval.ms", None, Unit::Same).broker("log.flush.scheduler.interval.ms");
        /// The bytes of batches between two entries of a segment's index.
        index_interval_bytes: u32 = setting("index.interval.bytes", Int, "4096").at_least(0).broker("log.index.interval.bytes");
        /// The age of a record at which it is compacted whatever the dirty ratio.
        max_compaction_lag_ms: i64 = MAX_COMPACTION_LAG_MS;
        /// The largest that a record of a compressed batch may be once it is decompressed.
        max_decompressed_message_bytes: usize = setting("max.decompressed.message.bytes", Int, "2147483639")
            .between(1, 2_147_483_639).broker("max.decompressed.message.bytes");
        /// The largest batch that is accepted, as compressed.
        max_message_bytes: usize = setting("max.message.bytes", Int, "1048588").at_least(0).broker("message.max.bytes");
        /// With `CreateTime`, how far ahead of the broker's clock a record's timestamp may be.
        message_timestamp_after_max_ms: i64 = setting("message.timestamp.after.max.ms", Long, "3600000").at_least(0).broker("log.message.timestamp.after.max.ms");
        /// With `CreateTime`, how far behind the broker's clock a record's timestamp may be.
        message_timestamp_before_max_ms: i64 = setting("message.timestamp.before.max.ms", Long, LONG_MAX).at_least(0).broker("log.message.timestamp.before.max.ms");
        /// Whether records carry the producer's time or the broker's.
        message_timestamp_type: TimestampType = setting("message.timestamp.type", Text, "CreateTime")
            .one_of(&["CreateTime", "LogAppendTime"]).broker("log.message.timestamp.type");
        /// The share of a log's bytes that are not compacted yet, above which it is compacted.
        min_cleanable_dirty_ratio: f64 = setting("min.cleanable.dirty.ratio", Double, "0.5").check(Check::Ratio).broker("log.cleaner.min.cleanable.ratio");
        /// The age below which a record is not compacted.
        min_compaction_lag_ms: i64 = MIN_COMPACTION_LAG_MS;
        /// The bytes that a partition keeps when it deletes old segments. -1 is no limit.
        retention_bytes: Option<u64> = setting("retention.bytes", Long, "-1").broker("log.retention.bytes");
        /// How long a segment is kept after its newest record. -1 is for ever.
        retention_ms: Option<i64> = setting("retention.ms", Long, "604800000").at_least(-1)
            .synonym("log.retention.ms", None, Unit::Same)
            .synonym("log.retention.minutes", None, Unit::Minutes)
            .synonym("log.retention.hours", Some("168"), Unit::Hours);
        /// The size at which a new segment is started.
        segment_bytes: u64 = setting("segment.bytes", Int, "1073741824").at_least(1_048_576).broker("log.segment.bytes");
        /// The size of an index at which a new segment is started.
        segment_index_bytes: u32 = setting("segment.index.bytes", Int, "10485760").at_least(4).broker("log.index.size.max.bytes");
        /// The most that is taken off `segment.ms` at random, so that segments do not roll together.
        segment_jitter_ms: i64 = setting("segment.jitter.ms", Long, "0").at_least(0)
            .synonym("log.roll.jitter.ms", None, Unit::Same).synonym("log.roll.jitter.hours", Some("0"), Unit::Hours);
        /// The age at which a new segment is started.
        segment_ms: i64 = setting("segment.ms", Long, "604800000").at_least(1)
            .synonym("log.roll.ms", None, Unit::Same).synonym("log.roll.hours", Some("168"), Unit::Hours);
    }
}

pub(crate) const FLUSH_INTERVAL_MESSAGES: &str = "log.flush.interval.messages";

const NO_THROTTLE: &str = "Klamm does not throttle replication yet.";
pub(crate) const NO_TIERED_STORAGE: &str = "Klamm has no tiered storage.";

pub(crate) const MIN_INSYNC_REPLICAS: Definition = setting("min.insync.replicas", Int, "1")
    .at_least(1)
    .scaled(|replicas| if replicas >= FULL_REPLICATION { 2 } else { 1 })
    .broker("min.insync.replicas")
    .text("The in-sync replicas without which `acks=all` is refused and consumers see nothing new. Unset, it is 2 for a topic with 3 or more replicas. It is capped at the replicas. The controller's default counts, so it cannot be changed for one broker.");
pub(crate) const UNCLEAN_LEADER_ELECTION: Definition = setting("unclean.leader.election.enable", Boolean, "false")
    .broker("unclean.leader.election.enable")
    .text("Whether a replica that may lack acknowledged records takes over when no other can. The controller's default counts.");
const INTERNAL_SEGMENT_BYTES: Definition = optional("internal.segment.bytes", Int)
    .at_least(1)
    .broker("internal.segment.bytes")
    .text("Replaces `segment.bytes`, without its minimum. For tests.")
    .hidden();
const MIN_COMPACTION_LAG_MS: Definition = setting("min.compaction.lag.ms", Long, "0")
    .at_least(0)
    .broker("log.cleaner.min.compaction.lag.ms");
const MAX_COMPACTION_LAG_MS: Definition = setting("max.compaction.lag.ms", Long, LONG_MAX)
    .at_least(1)
    .broker("log.cleaner.max.compaction.lag.ms");

/// The settings without a field of their own.
#[rustfmt::skip]
const UNTYPED: &[Definition] = &[
    MIN_INSYNC_REPLICAS,
    UNCLEAN_LEADER_ELECTION,
    INTERNAL_SEGMENT_BYTES,
    setting("errors.deadletterqueue.group.enable", Boolean, "false").ignored("Klamm has no share groups yet."),
    setting("file.delete.delay.ms", Long, "60000").at_least(0).broker("log.segment.delete.delay.ms")
        .ignored("A segment is removed at once; fetches that are reading it still finish."),
    setting("preallocate", Boolean, "false").broker("log.preallocate").ignored("Klamm preallocates by each partition's rate."),
    setting("follower.replication.throttled.replicas", List, "").check(THROTTLED_REPLICAS).ignored(NO_THROTTLE),
    setting("leader.replication.throttled.replicas", List, "").check(THROTTLED_REPLICAS).ignored(NO_THROTTLE),
    setting("local.retention.bytes", Long, "-2").at_least(-2).broker("log.local.retention.bytes").ignored(NO_TIERED_STORAGE),
    setting("local.retention.ms", Long, "-2").at_least(-2).broker("log.local.retention.ms").ignored(NO_TIERED_STORAGE),
    setting("remote.copy.lag.bytes", Long, "-1").at_least(-1).broker("log.remote.copy.lag.bytes").ignored(NO_TIERED_STORAGE),
    setting("remote.copy.lag.ms", Long, "0").at_least(-1).broker("log.remote.copy.lag.ms").ignored(NO_TIERED_STORAGE),
    setting("remote.log.copy.disable", Boolean, "false").ignored(NO_TIERED_STORAGE),
    setting("remote.log.delete.on.disable", Boolean, "false").ignored(NO_TIERED_STORAGE),
    setting("remote.storage.enable", Boolean, "false").refused(NO_TIERED_STORAGE),
];

const GZIP_LEVEL: Check = Check::Custom {
    allowed: "a whole number from 1 to 9, or -1",
    holds: |value| matches!(value, Value::Integer(-1 | 1..=9)),
};

const THROTTLED_REPLICAS: Check = Check::Custom {
    allowed: "a list of partition:broker pairs, or *",
    holds: |value| {
        let is_number =
            |text: &str| text.bytes().all(|byte| byte.is_ascii_digit()) && !text.is_empty();
        let is_pair = |item: &String| {
            item.split_once(':')
                .is_some_and(|(partition, broker)| is_number(partition) && is_number(broker))
        };
        value.items() == ["*"] || value.items().iter().all(is_pair)
    },
};

pub(crate) fn definitions() -> impl Iterator<Item = Definition> {
    TYPED
        .iter()
        .chain(UNTYPED)
        .copied()
        .map(Definition::dynamic)
}

impl TopicSettings {
    pub(crate) fn resolve(value_of: impl Fn(&Definition) -> Value) -> Self {
        let mut settings = Self::from_values(&value_of);
        if let Some(bytes) = u64::from_value(&value_of(&INTERNAL_SEGMENT_BYTES)) {
            settings.segment_bytes = bytes;
        }
        settings
    }
}

/// The settings of a topic that the controller goes by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ElectionRules {
    pub min_insync_replicas: usize,
    pub allows_unclean: bool,
}

/// Checks the rules that span several settings.
pub(crate) fn check_together(value_of: impl Fn(&Definition) -> Value) -> Result<(), String> {
    match (
        value_of(&MIN_COMPACTION_LAG_MS),
        value_of(&MAX_COMPACTION_LAG_MS),
    ) {
        (Value::Integer(least), Value::Integer(most)) if least > most => Err(format!(
            "{} ({least}) must not be above {} ({most})",
            MIN_COMPACTION_LAG_MS.name, MAX_COMPACTION_LAG_MS.name
        )),
        _ => Ok(()),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CleanupPolicy {
    pub delete: bool,
    pub compact: bool,
}

impl FromValue for CleanupPolicy {
    fn from_value(value: &Value) -> Option<Self> {
        let has = |policy| value.items().iter().any(|item| item == policy);
        Some(Self {
            delete: has("delete"),
            compact: has("compact"),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    /// Whatever the producer chose.
    Producer,
    Uncompressed,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

impl FromValue for Compression {
    fn from_value(value: &Value) -> Option<Self> {
        match value.text()? {
            "producer" => Some(Self::Producer),
            "uncompressed" => Some(Self::Uncompressed),
            "gzip" => Some(Self::Gzip),
            "snappy" => Some(Self::Snappy),
            "lz4" => Some(Self::Lz4),
            "zstd" => Some(Self::Zstd),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimestampType {
    CreateTime,
    LogAppendTime,
}

impl FromValue for TimestampType {
    fn from_value(value: &Value) -> Option<Self> {
        match value.text()? {
            "CreateTime" => Some(Self::CreateTime),
            "LogAppendTime" => Some(Self::LogAppendTime),
            _ => None,
        }
    }
}
