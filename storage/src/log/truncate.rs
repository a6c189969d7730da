//! Cuts the end off a log.
//!
//! The log is first made wholly durable. Its shorter state then goes to the journal under a new
//! generation, which voids all of its earlier entries, and last the files are cut and synced. After
//! a crash in between, recovery scans on and finds the log as it was, or shorter.

use std::ops::ControlFlow;

use super::{Log, Progress};
use crate::error::Result;
use crate::journal::Entry;
use crate::names::FileKind;
use crate::producers::Producers;
use crate::recovery::tidy;
use crate::segment::{Segment, Summary};

impl Log {
    /// Drops the batch that holds `offset` and all later ones, but nothing below the log's start.
    /// Nothing may be appended until it returns. File ranges read earlier may end early.
    pub async fn truncate_to(&self, offset: i64) -> Result<()> {
        let _turn = self.0.maintenance.take().await;
        {
            let state = &mut *self.0.state.borrow_mut();
            self.check_open(state)?;
            if offset.max(state.facts.start_offset) >= state.appended.offset {
                return Ok(());
            }
            state.truncating = true;
        }
        let result = self.truncate_in_turn(offset).await;
        self.0.state.borrow_mut().truncating = false;
        result.map_err(|error| self.note(error))
    }

    async fn truncate_in_turn(&self, offset: i64) -> Result<()> {
        let (store, disk) = (&self.0.store, self.0.store.disk());
        self.make_all_durable().await?;
        disk.wait_until(&disk.progress, || self.0.state.borrow().pending.is_empty())
            .await?;
        // A flush that began after this would bring the old end back when it finished.
        self.0.state.borrow_mut().unsynced_records = 0;

        let (offset, doomed) = {
            let state = self.0.state.borrow();
            let offset = offset.max(state.facts.start_offset);
            let after = state
                .segments
                .partition_point(|segment| segment.base_offset <= offset);
            (
                offset,
                Vec::from_iter(state.segments.range(after.saturating_sub(1)..).cloned()),
            )
        };
        let (summary, producers) = self.replay_until(&doomed[0], offset).await?;
        for segment in &doomed {
            segment.retire().await;
        }

        let (recorded, summaries) = {
            let state = &mut *self.0.state.borrow_mut();
            state.segments.truncate(state.segments.len() - doomed.len());
            state
                .segments
                .push_back(Segment::new(&store.resources, &self.0.directory, summary));
            let end_offset = summary.extent.end_offset;
            let end = Progress {
                offset: end_offset,
                ..state.appended
            };
            (state.appended, state.committed, state.durable) = (end, end, end);
            state.recorded_base_offset = summary.base_offset;
            // The start may lie inside the first batch that goes.
            state.start_offset = state.start_offset.min(end_offset);
            let facts = &mut state.facts;
            facts.generation += 1;
            facts.start_offset = facts.start_offset.min(end_offset);
            facts.promised_offset = end_offset;
            facts.epochs.truncate_to(end_offset);
            facts.producers.truncate_to(end_offset, producers);
            let recorded = store.record(self.generation(state), Entry::State, &self.encode(state));
            (
                recorded,
                Vec::from_iter(state.segments.iter().map(|segment| segment.summary())),
            )
        };
        recorded.await?;
        self.0.changed_since_open.set(true);
        tidy(disk, &self.0.directory, &summaries).await
    }

    /// The segment and the log's producers as they were before the batch that holds `offset`.
    async fn replay_until(&self, segment: &Segment, offset: i64) -> Result<(Summary, Producers)> {
        let now_ms = self.0.store.core().wall_clock_ms();
        let mut producers = self.producers_before(segment, now_ms).await?;
        let before = segment.summary();
        let mut summary = Summary::empty(segment.base_offset, before.created_ms);
        segment
            .scan_sound(summary.extent.end(), before.extent.size, |header, _| {
                if header.last_offset() >= offset {
                    return ControlFlow::Break(());
                }
                summary.add(header, before.modified_ms);
                producers.record(header, now_ms);
                ControlFlow::Continue(())
            })
            .await?;
        Ok((summary, producers))
    }

    /// The producers at a segment's base offset. Snapshots are not synced, so after a power cut
    /// this may have to start from an earlier one.
    async fn producers_before(&self, segment: &Segment, now_ms: i64) -> Result<Producers> {
        let mut segments = Vec::from_iter(self.0.state.borrow().segments.iter().cloned());
        segments.retain(|other| other.base_offset <= segment.base_offset);
        let (mut first, mut producers) = (0, Producers::default());
        for (index, candidate) in segments.iter().enumerate().rev() {
            candidate.write_snapshot().await?;
            let path = FileKind::Snapshot.path(&self.0.directory, candidate.base_offset);
            let snapshot = self.0.store.disk().read_file(&path).await?;
            if let Some(Ok(found)) = snapshot.map(|it| Producers::from_snapshot(&it, now_ms)) {
                (first, producers) = (index, found);
                break;
            }
        }
        for earlier in &segments[first..segments.len() - 1] {
            let start = Summary::empty(earlier.base_offset, now_ms).extent.end();
            let record = |header: &_, _: &_| {
                producers.record(header, now_ms);
                ControlFlow::Continue(())
            };
            earlier.scan_sound(start, earlier.size(), record).await?;
        }
        Ok(producers)
    }
}
