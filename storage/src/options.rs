//! The settings that storage obeys.

use std::time::Duration;

pub(crate) const KIB: u64 = 1024;
pub(crate) const MIB: u64 = 1024 * KIB;

const WEEK_MS: i64 = 7 * DAY_MS;
const DAY_MS: i64 = 24 * 60 * 60 * 1000;

/// The limits of one store.
#[derive(Clone, Debug)]
pub struct StoreOptions {
    /// Uses direct I/O where the file system accepts it.
    pub direct: bool,
    /// Journaled bytes that wait in memory for their segments. Commits pause at twice this.
    pub tail_bytes: usize,
    /// Bytes already in their segments that stay in memory for readers.
    pub cache_bytes: usize,
    /// Segment descriptors kept open. Beyond it a file is opened for each use.
    pub open_files: usize,
    /// Journal bytes that start a checkpoint; `None` follows the number of active logs. Commits
    /// slow down from twice this and pause at three times.
    pub checkpoint_bytes: Option<u64>,
    /// The longest wait for a checkpoint after a change, for up to a thousand active logs.
    pub checkpoint_interval: Duration,
    /// A log's queued bytes that skip the journal; `None` follows the disk's measured speed.
    pub bypass_bytes: Option<u64>,
    /// The size of the first journal file. Later ones grow to 16 times this.
    pub journal_file_bytes: u64,
    /// Space held back besides that for journaled records, and given up when the disk fills.
    pub reserve_bytes: u64,
    /// A store whose checkpoint or journal is damaged opens all the same, with every log damaged.
    /// For a node that can copy them from others.
    pub outlives_damage: bool,
}

impl Default for StoreOptions {
    fn default() -> Self {
        Self {
            direct: true,
            tail_bytes: 256 * MIB as usize,
            cache_bytes: 128 * MIB as usize,
            open_files: 4096,
            checkpoint_bytes: None,
            checkpoint_interval: Duration::from_secs(30),
            bypass_bytes: None,
            journal_file_bytes: 4 * MIB,
            reserve_bytes: 32 * MIB,
            outlives_damage: false,
        }
    }
}

/// The settings of one log, under the names of Kafka's topic settings.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LogConfig {
    pub segment_bytes: u64,
    pub segment_ms: i64,
    pub segment_jitter_ms: i64,
    pub segment_index_bytes: u64,
    pub index_interval_bytes: u64,
    pub flush_messages: i64,
    pub flush_ms: Option<u64>,
    pub retention_ms: Option<i64>,
    pub retention_bytes: Option<u64>,
    pub producer_expiration_ms: i64,
    /// `None` unless `cleanup.policy` includes `compact`.
    pub compaction: Option<CompactionConfig>,
}

impl Default for LogConfig {
    fn default() -> Self {
        Self {
            segment_bytes: 1024 * MIB,
            segment_ms: WEEK_MS,
            segment_jitter_ms: 0,
            segment_index_bytes: 10 * MIB,
            index_interval_bytes: 4 * KIB,
            flush_messages: 1,
            flush_ms: None,
            retention_ms: Some(WEEK_MS),
            retention_bytes: None,
            producer_expiration_ms: DAY_MS,
            compaction: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CompactionConfig {
    pub min_lag_ms: i64,
    pub max_lag_ms: i64,
    pub delete_retention_ms: i64,
    pub min_dirty_ratio: f64,
}

impl Default for CompactionConfig {
    fn default() -> Self {
        Self {
            min_lag_ms: 0,
            max_lag_ms: i64::MAX,
            delete_retention_ms: DAY_MS,
            min_dirty_ratio: 0.5,
        }
    }
}

/// The limits of one pass of compaction.
#[derive(Clone, Copy)]
pub struct CleanerOptions<'a> {
    /// The memory for keys. A pass takes in no further batch once this is spent.
    pub key_bytes: usize,
    /// Read and written together. It is asked throughout, since a low one makes a pass last long.
    pub bytes_per_second: &'a dyn Fn() -> f64,
}

impl Default for CleanerOptions<'_> {
    fn default() -> Self {
        Self {
            key_bytes: 128 * MIB as usize,
            bytes_per_second: &|| f64::MAX,
        }
    }
}
