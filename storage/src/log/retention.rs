//! Moves a log's start, and removes the segments that it has passed or compaction has replaced.
//!
//! The new start is durable before it shows and before any file goes.

use std::rc::Rc;
use std::time::Duration;

use super::{Log, State};
use crate::error::Result;
use crate::journal::Entry;
use crate::names::FileKind;
use crate::segment::Segment;

/// The pause after removing a segment, as a multiple of the time that took.
const REMOVAL_PAUSE: u32 = 2;
/// A removal that met a stall must not hold up all later ones, and compaction, for twice as long.
const LONGEST_REMOVAL_PAUSE: Duration = Duration::from_secs(1);

impl State {
    /// Where the second segment starts, if the log's start has passed the first.
    fn first_passed_until(&self) -> Option<i64> {
        let next_base = self.segments.get(1).map(|next| next.base_offset);
        next_base.filter(|&base| base <= self.start_offset)
    }

    fn has_files_to_remove(&self) -> bool {
        !self.superseded.is_empty() || self.first_passed_until().is_some()
    }

    /// The end of the oldest segments, all below `below`, that time and size no longer keep. A gap
    /// belongs to the segment before it.
    fn expired_until(&self, below: i64, now_ms: i64) -> Option<i64> {
        let ends = self.segments.iter().skip(1).map(|next| next.base_offset);
        let summaries = self.segments.iter().map(|segment| segment.summary());
        let kept = summaries.zip(ends.chain([self.appended.offset]));
        let kept = kept.filter(|&(_, end)| end > self.facts.start_offset);
        let mut total_bytes: u64 = kept.clone().map(|(summary, _)| summary.extent.size).sum();
        kept.take_while(|&(summary, end)| {
            total_bytes -= summary.extent.size;
            let age_ms = now_ms.saturating_sub(summary.newest_ms());
            let expired = self.config.retention_ms.is_some_and(|limit| age_ms > limit)
                || self
                    .config
                    .retention_bytes
                    .is_some_and(|limit| total_bytes >= limit);
            expired && end <= below
        })
        .last()
        .map(|(_, end)| end)
    }
}

impl Log {
    /// Applies the limits on time and size to the records below `below`, and forgets idle producers.
    pub async fn enforce_retention(&self, below: i64) -> Result<()> {
        let now_ms = self.0.store.core().wall_clock_ms();
        let start_offset = {
            let state = &mut *self.0.state.borrow_mut();
            self.check_open(state)?;
            let expiration_ms = state.config.producer_expiration_ms;
            state
                .facts
                .producers
                .forget_unseen_since(now_ms.saturating_sub(expiration_ms));
            state
                .expired_until(below.min(state.durable.offset), now_ms)
                .unwrap_or(0)
        };
        self.advance_start(start_offset).await
    }

    /// Deletes the records below `offset`, or below the durable offset if that is less.
    pub async fn advance_start(&self, offset: i64) -> Result<()> {
        let store = &self.0.store;
        let (offset, recorded) = {
            let state = &mut *self.0.state.borrow_mut();
            self.check_open(state)?;
            let offset = offset.min(state.durable.offset);
            if offset <= state.start_offset || state.truncating {
                return Ok(());
            }
            state.facts.start_offset = state.facts.start_offset.max(offset);
            if offset == state.appended.offset && state.active().size() > 0 {
                self.roll(state, store.core().wall_clock_ms());
            }
            (
                offset,
                store.record(self.generation(state), Entry::Start(offset), &[]),
            )
        };
        recorded.await?;
        {
            let state = &mut *self.0.state.borrow_mut();
            state.start_offset = state.start_offset.max(offset);
            state.facts.epochs.advance_start(state.start_offset);
        }
        self.0.changed_since_open.set(true);
        store.keep_warm(self);
        self.start_removals();
        Ok(())
    }

    pub(super) fn start_removals(&self) {
        if self.0.state.borrow().has_files_to_remove() {
            let log = self.clone();
            // The store reports a failure.
            let removal = async move { drop(log.remove_passed_segments().await) };
            self.0.store.core().spawn(removal);
        }
    }

    /// One segment of the store at a time, with pauses. Freeing a file's blocks can hold up the
    /// device, and partitions that fill in step expire in step.
    pub(super) async fn remove_passed_segments(&self) -> Result<()> {
        let store = &self.0.store;
        while self.0.state.borrow().has_files_to_remove() {
            let _turn = store.removal_turn.lock().await;
            let Some(took) = self.remove_one_segment().await? else {
                break;
            };
            if store.check_open().is_ok() && !store.disk().is_full() {
                let pause = LONGEST_REMOVAL_PAUSE.min(took * REMOVAL_PAUSE);
                store.core().sleep(pause).await;
            }
        }
        Ok(())
    }

    /// Says how long its data file took to remove, if one could go.
    async fn remove_one_segment(&self) -> Result<Option<Duration>> {
        let (store, _turn) = (&self.0.store, self.0.maintenance.take().await);
        if self.failure().is_some() {
            return Ok(None);
        }
        let superseded = self.0.state.borrow_mut().superseded.pop();
        let base_offset = match superseded {
            Some(base_offset) => base_offset,
            None => {
                let Some(segment) = self.take_passed_segment() else {
                    return Ok(None);
                };
                segment.retire().await;
                segment.base_offset
            }
        };
        let path = |kind: FileKind| kind.path(&self.0.directory, base_offset);
        let started = store.core().now();
        store.disk().discard_file(&path(FileKind::Log)).await?;
        let took = store.core().now() - started;
        for kind in FileKind::COMPANIONS {
            store.disk().remove_file(&path(kind)).await?;
        }
        Ok(Some(took))
    }

    /// Recovery scans on from the active segment of the log's last record, so that one and the later
    /// ones wait for another checkpoint.
    fn take_passed_segment(&self) -> Option<Rc<Segment>> {
        let state = &mut *self.0.state.borrow_mut();
        if state.first_passed_until()? > state.recorded_base_offset {
            self.0.store.hasten_checkpoint();
            return None;
        }
        state.segments.pop_front()
    }
}
