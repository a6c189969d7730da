//! Moves a log's start, and removes the segments that it has passed.
//!
//! The new start is durable before it shows and before any file goes.

use super::{Log, State};
use crate::error::Result;
use crate::journal::Entry;
use crate::names::FileKind;

impl State {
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
        let log = self.clone();
        store.core().spawn(async move {
            // The store reports a failure.
            let _ = log.remove_passed_segments().await;
        });
        Ok(())
    }

    /// Recovery scans on from the active segment of the log's last record, so that one and the
    /// later ones stay until another checkpoint has been made.
    pub(crate) async fn remove_passed_segments(&self) -> Result<()> {
        let _turn = self.0.maintenance.take().await;
        loop {
            let segment = {
                let state = &mut *self.0.state.borrow_mut();
                let next_base = state.segments.get(1).map(|next| next.base_offset);
                match next_base.filter(|&base| base <= state.start_offset) {
                    Some(_) if self.check(state).is_err() => return Ok(()),
                    Some(base) if base <= state.recorded_base_offset => {
                        state.segments.pop_front().expect("there are two segments")
                    }
                    Some(_) => {
                        self.0.store.hasten_checkpoint();
                        return Ok(());
                    }
                    None => return Ok(()),
                }
            };
            segment.retire().await;
            for kind in FileKind::ALL {
                let path = kind.path(&self.0.directory, segment.base_offset);
                self.0.store.disk().remove_file(&path).await?;
            }
        }
    }
}
