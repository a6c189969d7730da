//! The settings and the mix of work that a seed picks. They are tiny, so that a few dozen appends
//! reach every limit.

use std::time::Duration;

use klamm_sim_machine::Random;
use klamm_storage::{CompactionConfig, LogConfig, StoreOptions};

const KIB: u64 = 1024;
/// No segment is smaller.
const MAX_BATCH_BYTES: u64 = 24 * KIB;

pub fn store_options(random: &Random) -> StoreOptions {
    StoreOptions {
        outlives_damage: false,
        direct: !random.one_in(4),
        tail_bytes: random.pick(&[8 << 10, 64 << 10, 64 << 20]),
        cache_bytes: random.pick(&[0, 32 << 10, 64 << 20]),
        open_files: random.pick(&[1, 3, 100]),
        checkpoint_bytes: random.pick(&[Some(16 * KIB), Some(64 * KIB), Some(256 * KIB), None]),
        checkpoint_interval: Duration::from_millis(random.pick(&[2, 10, 30_000])),
        bypass_bytes: random.pick(&[Some(1), Some(4 * KIB), Some(16 * KIB), None]),
        journal_file_bytes: random.pick(&[16 * KIB, 32 * KIB, 128 * KIB]),
        reserve_bytes: random.pick(&[4 * KIB, 256 * KIB]),
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Action {
    Append,
    AppendAndWait,
    Retry,
    SkipSequence,
    Pause,
    NewEpoch,
    SwitchDurability,
    Truncate,
    Delete,
}

/// Each seed leaves some kinds of work out, so that the others go deeper.
pub struct Mix {
    pub actions: [(u64, Action); 9],
    pub moves_start: bool,
    /// How many keys the records have, if the logs are compacted.
    pub keys: Option<u64>,
    unsynced: bool,
    largest_value_bytes: u64,
    /// Batches of one size fit exactly where others were, so that stale bytes look valid.
    pub uniform_value_bytes: Option<u64>,
}

impl Mix {
    pub fn draw(random: &Random) -> Self {
        let unsynced = random.one_in(2);
        let largest_value_bytes = random.pick(&[200, 5 * KIB, MAX_BATCH_BYTES - KIB]);
        Self {
            actions: [
                (random.pick(&[5, 20]), Action::Append),
                (20, Action::AppendAndWait),
                (3, Action::Retry),
                (1, Action::SkipSequence),
                (random.pick(&[1, 8]), Action::Pause),
                (2, Action::NewEpoch),
                (2 * u64::from(unsynced), Action::SwitchDurability),
                (random.pick(&[0, 1, 5]), Action::Truncate),
                (random.pick(&[0, 0, 1, 3]), Action::Delete),
            ],
            moves_start: random.one_in(2),
            keys: random.one_in(3).then(|| random.between(1..=30)),
            unsynced,
            largest_value_bytes,
            uniform_value_bytes: (random.one_in(4)).then(|| random.magnitude(largest_value_bytes)),
        }
    }

    /// The bytes of values in a batch.
    pub fn value_bytes(&self, random: &Random) -> u64 {
        let most = self.largest_value_bytes;
        let drawn = random.pick(&[random.magnitude(most), random.between(0..=most)]);
        self.uniform_value_bytes.unwrap_or(drawn)
    }

    pub fn log_config(&self, random: &Random) -> LogConfig {
        let config = LogConfig {
            segment_bytes: random.pick(&[MAX_BATCH_BYTES, 64 * KIB, 1 << 30]),
            segment_ms: random.pick(&[5, 1_000, i64::MAX]),
            segment_jitter_ms: random.pick(&[0, 3]),
            segment_index_bytes: random.pick(&[48, 1 << 20]),
            index_interval_bytes: random.pick(&[1, 4 * KIB]),
            retention_ms: random.pick(&[None, None, Some(10), Some(2_000)]),
            retention_bytes: random.pick(&[None, None, Some(0), Some(50 * KIB)]),
            compaction: self.keys.map(|_| CompactionConfig {
                min_lag_ms: random.pick(&[0, 0, 2]),
                max_lag_ms: random.pick(&[5, i64::MAX]),
                delete_retention_ms: random.pick(&[0, 0, 5]),
                min_dirty_ratio: random.pick(&[0.0, 0.5]),
            }),
            ..LogConfig::default()
        };
        self.with_durability(config, random)
    }

    pub fn with_durability(&self, config: LogConfig, random: &Random) -> LogConfig {
        let unsynced = self.unsynced && random.one_in(2);
        LogConfig {
            flush_messages: if unsynced {
                random.pick(&[7, i64::MAX])
            } else {
                1
            },
            flush_ms: random.pick(&[None, None, Some(3)]),
            ..config
        }
    }
}
