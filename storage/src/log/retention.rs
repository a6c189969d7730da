//! Moves a log's start, and removes the segments that it has passed.
//!
//! The new start is durable before it shows and before any file goes.

use std::time::Duration;

use super::{Log, State};
use crate::error::Result;
use crate::journal::Entry;
use crate::names::FileKind;

/// The pause after removing a segment, as a multiple of the time that took.
const REMOVAL_PAUSE: u32 = 2;

impl State {
    /// Where the second segment starts, if the log's start has passed the first.
    fn first_passed_until(&self) -> Option<i64> {
        let next_base = self.segments.get(1).map(|next| next.base_offset);
        next_base.filter(|&base| base <= self.start_offset)
    }

    /// The end of the oldest segments, all below `below`, that time and size no longer keep.
    fn expired_until(&self, below: i64, now_ms: i64) -> Option<i64> {
        let kept = self.segments.iter().map(|segment| segment.summary());
        let kept = kept.filter(|summary| summary.extent.end_offset > self.facts.start_offset);
        let mut total_bytes: u64 = kept.clone().map(|summary| summary.extent.size).sum();
        kept.take_while(|summary| {
            total_bytes -= summary.extent.size;
            let age_ms = now_ms.saturating_sub(summary.newest_ms());
            let expired = self.config.retention_ms.is_some_and(|limit| age_ms > limit)
                || self
                    .config
                    .retention_bytes
                    .is_some_and(|limit| total_bytes >= limit);
            expired && summary.extent.end_offset <= below
        })
        .last()
        .map(|summary| summary.extent.end_offset)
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
        if self.0.state.borrow().first_passed_until().is_some() {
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
        while self.0.state.borrow().first_passed_until().is_some() {
            let _turn = store.removal_turn.lock().await;
            let Some(took) = self.remove_first_segment().await? else {
                break;
            };
            if store.check_open().is_ok() && !store.disk().is_full() {
                store.core().sleep(took * REMOVAL_PAUSE).await;
            }
        }
        Ok(())
    }

    /// Says how long its data file took to remove, if it could go. Recovery scans on from the active
    /// segment of the log's last record, so that one and the later ones wait for another checkpoint.
    async fn remove_first_segment(&self) -> Result<Option<Duration>> {
        let (store, _turn) = (&self.0.store, self.0.maintenance.take().await);
        let segment = {
            let state = &mut *self.0.state.borrow_mut();
            let until = state.first_passed_until();
            let Some(until) = until.filter(|_| self.check(state).is_ok()) else {
                return Ok(None);
            };
            if until > state.recorded_base_offset {
                store.hasten_checkpoint();
                return Ok(None);
            }
            state.segments.pop_front().expect("there are two segments")
        };
        segment.retire().await;
        let (started, mut took) = (store.core().now(), None);
        for kind in FileKind::ALL {
            let path = kind.path(&self.0.directory, segment.base_offset);
            store.disk().remove_file(&path).await?;
            took = took.or(Some(store.core().now() - started));
        }
        Ok(took)
    }
}
