//! How far a replica may compact its log.
//!
//! Each replica compacts by itself, below its own high watermark. Only the leader knows how far all
//! replicas have come, which tombstones wait for, and it tells its followers.

use klamm_storage::{CleanerOptions, Frontier, Log};

use super::role::Role;
use super::{NO_EPOCH, Partition};
use crate::shard::Shard;

impl Partition {
    /// `None` unless it leads, or its leader has found its log to agree.
    fn frontier(&self) -> Option<(&Log, Frontier)> {
        let led = self.served(NO_EPOCH, true).ok()?;
        if let Role::Leader(leader) = &mut *self.role.borrow_mut() {
            let offset = leader.isr.replicated_offset(led.high_watermark);
            if self.replicated_offset.replace(offset) != offset {
                leader.outlets.post_marks();
            }
        }
        let frontier = Frontier {
            stable_offset: led.high_watermark,
            replicated_offset: self.replicated_offset.get(),
        };
        Some((led.log, frontier))
    }

    /// The log's dirty ratio, if a pass is due.
    pub(in crate::shard) fn review_compaction(&self) -> Option<f64> {
        let (log, frontier) = self.frontier()?;
        log.review_compaction(frontier)
    }

    /// Says whether a pass ran to its end.
    pub(in crate::shard) async fn compact(
        &self,
        shard: &Shard,
        options: CleanerOptions<'_>,
    ) -> bool {
        let Some((log, frontier)) = self.frontier() else {
            return false;
        };
        let started = shard.core.now();
        match log.compact(frontier, options).await {
            Ok(Some(done)) => {
                tracing::info!(
                    "compacted {} below offset {} from {} to {} bytes in {} ms",
                    self.name(),
                    done.clean_offset,
                    done.bytes_before,
                    done.bytes_after,
                    (shard.core.now() - started).as_millis()
                );
                return true;
            }
            Ok(None) => {}
            Err(error) => tracing::warn!("{} was not compacted: {error}", self.name()),
        }
        false
    }
}
