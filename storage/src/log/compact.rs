//! Whether a log is due for compaction, and how far a pass may go.

use std::rc::Rc;

use super::pass::Pass;
use super::{Log, State};
use crate::compaction::{Compacted, Frontier};
use crate::error::{Result, StorageError};
use crate::options::{CleanerOptions, CompactionConfig};
use crate::segment::Segment;

/// A pass that is due.
pub(super) struct Plan {
    pub config: CompactionConfig,
    /// Never empty.
    pub sources: Vec<Rc<Segment>>,
    /// The first segment that it leaves alone.
    pub boundary: Rc<Segment>,
    pub first_dirty_offset: i64,
    pub droppable_offset: i64,
    dirty_ratio: f64,
}

impl State {
    fn plan(&self, frontier: Frontier, now_ms: i64) -> Option<Plan> {
        let config = self.config.compaction.filter(|_| !self.truncating)?;
        let clean_offset = self.facts.cleaning.clean_offset;
        let first_dirty_offset = clean_offset.max(self.facts.start_offset);
        let droppable_offset = clean_offset.min(frontier.replicated_offset);
        let segments = &self.segments;
        let first = segments.partition_point(|it| it.base_offset <= self.facts.start_offset);
        let first = first.saturating_sub(1);

        let (mut clean_end, mut end) = (first, first);
        let (mut clean_bytes, mut dirty_bytes) = (0, 0);
        let (mut is_overdue, mut has_spent_tombstones) = (false, false);
        for segment in segments.range(first..segments.len() - 1) {
            let (summary, extent) = (segment.summary(), segment.summary().extent);
            if !segment.is_sealed() || extent.end_offset > frontier.stable_offset {
                break;
            }
            if extent.end_offset <= first_dirty_offset {
                clean_end += 1;
                clean_bytes += extent.size;
                has_spent_tombstones |= extent.end_offset <= droppable_offset
                    && extent.delete_horizon_ms().is_some_and(|it| it <= now_ms);
            } else if config.min_lag_ms > 0
                && now_ms.saturating_sub(summary.newest_ms()) < config.min_lag_ms
            {
                break;
            } else {
                dirty_bytes += extent.size;
                is_overdue |= now_ms.saturating_sub(summary.oldest_ms()) > config.max_lag_ms;
            }
            end += 1;
        }
        let dirty_ratio = dirty_bytes as f64 / (clean_bytes + dirty_bytes).max(1) as f64;
        if dirty_bytes == 0 || !(is_overdue || dirty_ratio > config.min_dirty_ratio) {
            end = has_spent_tombstones.then_some(clean_end)?;
        }
        Some(Plan {
            config,
            sources: segments.range(first..end).cloned().collect(),
            boundary: Rc::clone(&segments[end]),
            first_dirty_offset,
            droppable_offset,
            dirty_ratio,
        })
    }
}

impl Log {
    /// Tombstones below this may be missing from the log, or from what it has yet to copy, and so
    /// are all earlier records with their keys.
    pub fn purged_offset(&self) -> i64 {
        self.0.state.borrow().facts.cleaning.purged_offset
    }

    /// The dirty ratio, if a pass is due. Rolls an active segment that has outstayed the maximal lag,
    /// for a later pass to find.
    pub fn review_compaction(&self, frontier: Frontier) -> Option<f64> {
        let now_ms = self.0.store.core().wall_clock_ms();
        let state = &mut *self.0.state.borrow_mut();
        let config = state.config.compaction?;
        if self.check_open(state).is_err() || self.0.store.disk().is_full() || state.truncating {
            return None;
        }
        let active = state.active().summary();
        // Old by the clock too, or each record of a backfill would get a segment and a pass.
        let age_ms = now_ms.saturating_sub(active.oldest_ms().max(active.created_ms));
        if active.extent.size > 0 && age_ms > config.max_lag_ms {
            self.roll(state, now_ms);
        }
        Some(state.plan(frontier, now_ms)?.dirty_ratio)
    }

    /// Runs one pass, if one is due. `None` if not, or if retention, truncation, deletion, a change
    /// of policy or a stop has ended it. `frontier` has to hold when this is first polled.
    pub async fn compact(
        &self,
        frontier: Frontier,
        options: CleanerOptions<'_>,
    ) -> Result<Option<Compacted>> {
        if self.0.compacting.is_taken() {
            return Ok(None);
        }
        let _turn = self.0.compacting.take().await;
        let core = self.0.store.core();
        let plan = {
            let state = &mut *self.0.state.borrow_mut();
            let Some(plan) = state.plan(frontier, core.wall_clock_ms()) else {
                return Ok(None);
            };
            // At once, so that a replica which starts to copy during the pass is told.
            let extents = plan.sources.iter().map(|it| it.summary().extent);
            if let Some(last) = extents.rev().find(|it| it.delete_horizon_ms().is_some()) {
                let purged_offset = &mut state.facts.cleaning.purged_offset;
                *purged_offset = (*purged_offset).max(last.end_offset.min(plan.droppable_offset));
            }
            plan
        };
        match Pass::new(self, options).run(plan).await {
            Ok(compacted) => Ok(Some(compacted)),
            Err(error) => {
                // A store that has failed or stopped leaves the file to the next start.
                drop(self.discard_cleaned().await);
                match error {
                    StorageError::Gone => Ok(None),
                    error => Err(self.note(error)),
                }
            }
        }
    }
}
