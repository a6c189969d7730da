//! A shard's log cleaner: one background task, which compacts one partition at a time.

use std::rc::Rc;
use std::time::Duration;

use klamm_settings::CleanerSettings;
use klamm_storage::CleanerOptions;

use super::{Partition, Shard};

/// The memory for keys is at most `most_key_bytes`, whatever the settings say.
pub(super) async fn run(shard: Rc<Shard>, most_key_bytes: usize) {
    while !shard.is_stopping() && settings(&shard).enable {
        let mut has_worked = false;
        for partition in due_partitions(&shard).await {
            let key_bytes = settings(&shard).dedupe_buffer_size / shard.count();
            let options = CleanerOptions {
                key_bytes: most_key_bytes.min(key_bytes),
                bytes_per_second: &|| {
                    settings(&shard).io_max_bytes_per_second / shard.count() as f64
                },
            };
            has_worked |= !shard.is_stopping() && partition.compact(&shard, options).await;
        }
        if !has_worked {
            let backoff = Duration::from_millis(settings(&shard).backoff_ms.max(1));
            shard.core.sleep(backoff).await;
        }
    }
}

fn settings(shard: &Shard) -> CleanerSettings {
    shard.image().layers(&shard.settings).cleaner()
}

/// Dirtiest first. Each has its pass before any has a second, so that none starves.
async fn due_partitions(shard: &Shard) -> Vec<Rc<Partition>> {
    let is_compacted = |topic: &&Rc<super::Topic>| topic.limits.compacted;
    let topics = Vec::from_iter(shard.topics().all().filter(is_compacted).cloned());
    let mut due = Vec::new();
    for partition in topics.iter().flat_map(|topic| topic.local_partitions()) {
        if let Some(dirty_ratio) = partition.review_compaction() {
            due.push((dirty_ratio, Rc::clone(partition)));
        }
        shard.core.yield_if_needed().await;
    }
    due.sort_by(|one, other| other.0.total_cmp(&one.0));
    due.into_iter().map(|(_, partition)| partition).collect()
}
