//! The settings of the log cleaner, which each shard runs for its compacted partitions.

use crate::definition::{Check, Definition, setting, typed_settings};
use crate::value::Type::{Boolean, Double, Long};
use crate::value::{FromValue, Value};

typed_settings! {
    /// The cleaner's settings as they stand. See [`crate::Layers::cleaner`].
    #[derive(Clone, Copy, Debug, PartialEq)]
    pub struct CleanerSettings {}
    const TYPED {
        /// Whether compacted topics are compacted.
        enable: bool = setting("log.cleaner.enable", Boolean, "true");
        /// How long a shard waits when it has found nothing to compact.
        backoff_ms: u64 = setting("log.cleaner.backoff.ms", Long, "15000").at_least(0).dynamic();
        /// The memory for keys during compaction, divided among the shards. Together they take no more
        /// than a quarter of `memory.budget.bytes`, on top of it.
        dedupe_buffer_size: usize = setting("log.cleaner.dedupe.buffer.size", Long, "134217728").at_least(0).dynamic();
        /// The bytes that compaction reads and writes in a second, divided among the shards.
        io_max_bytes_per_second: f64 = setting("log.cleaner.io.max.bytes.per.second", Double, "1.7976931348623157E308").check(RATE).dynamic();
    }
}

pub(crate) const DEFINITIONS: &[Definition] = TYPED;

const RATE: Check = Check::Custom {
    allowed: "a number above 0",
    holds: |value| matches!(value, Value::Real(rate) if *rate > 0.0),
};

impl CleanerSettings {
    pub(crate) fn resolve(value_of: impl Fn(&Definition) -> Value) -> Self {
        Self::from_values(value_of)
    }
}
