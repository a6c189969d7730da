//! Cuts the end off a log, or empties it.
//!
//! The log is first made wholly durable. Its shorter state then goes to the journal under a new
//! generation, which voids all of its earlier entries, and last the files are cut and synced. After
//! a crash in between, recovery scans on and finds the log as it was, or shorter.

use std::ops::ControlFlow;
use std::rc::Rc;

use super::{Log, Progress, State};
use crate::epochs::Epochs;
use crate::error::{Result, StorageError};
use crate::journal::Entry;
use crate::names::FileKind;
use crate::origin::Origin;
use crate::producers::Producers;
use crate::recovery::tidy;
use crate::segment::{Segment, Summary};

impl Log {
    /// Drops the batch that holds `offset` and all later ones, but nothing below the log's start.
    /// Nothing may be appended until it returns. File ranges read earlier may end early, unless the
    /// cut is below the high watermark, where consumers may be reading.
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
        self.finish_commits().await?;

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
        let path = |kind: FileKind| kind.path(&self.0.directory, summary.base_offset);
        let replaces = summary.extent.end_offset < self.high_watermark_hint();
        if replaces {
            // Pages that are queued in a socket change when their file is cut.
            disk.copy(
                &path(FileKind::Log),
                summary.extent.size,
                &path(FileKind::Swap),
            )
            .await?;
        }
        self.replace_end(&doomed, summary, |state| {
            let end_offset = summary.extent.end_offset;
            // The start may lie inside the first batch that goes.
            state.start_offset = state.start_offset.min(end_offset);
            let facts = &mut state.facts;
            facts.start_offset = facts.start_offset.min(end_offset);
            facts.epochs.truncate_to(end_offset);
            facts.producers.truncate_to(end_offset, producers);
        })
        .await?;
        if replaces {
            // A reader may have opened the old file meanwhile.
            let interim = Rc::clone(self.0.state.borrow().active());
            interim.retire().await;
            disk.rename(&path(FileKind::Swap), &path(FileKind::Log))
                .await?;
            let segment = Segment::new(&store.resources, &self.0.directory, interim.summary());
            *self
                .0
                .state
                .borrow_mut()
                .segments
                .back_mut()
                .expect("a log has a segment") = segment;
        }
        self.tidy().await
    }

    /// Empties the log, also a damaged one, to copy the one that has this [`Self::origin`]. Nothing
    /// may be appended until it returns. After a crash before that, the log may hold a part of what
    /// it held.
    pub async fn reset(&self, origin: Origin) -> Result<()> {
        let store = &self.0.store;
        let _turn = self.0.maintenance.take().await;
        store.check_open()?;
        if self.0.state.borrow().facts.deleted {
            return Err(StorageError::Gone);
        }
        self.0.state.borrow_mut().truncating = true;
        let result = self.reset_in_turn(origin).await;
        self.0.state.borrow_mut().truncating = false;
        result
    }

    async fn reset_in_turn(&self, origin: Origin) -> Result<()> {
        let Origin {
            start_offset,
            epoch_before,
            purged_offset,
            producers,
        } = origin;
        self.commit(false);
        self.finish_commits().await?;
        let doomed = Vec::from_iter(self.0.state.borrow().segments.iter().cloned());
        let summary = Summary::empty(start_offset, self.0.store.core().wall_clock_ms());
        self.replace_end(&doomed, summary, |state| {
            state.start_offset = start_offset;
            state.damage = None;
            let facts = &mut state.facts;
            facts.start_offset = start_offset;
            facts.damage = None;
            (facts.repaired, facts.end_unknown) = (false, false);
            facts.epochs = Epochs::after(epoch_before);
            facts.cleaning.clean_offset = 0;
            facts.producers = producers;
        })
        .await?;
        // Removed rather than cut, for the sake of ranges in flight.
        let path = FileKind::Log.path(&self.0.directory, start_offset);
        self.0.store.disk().remove_file(&path).await?;
        self.tidy().await?;
        // Only now can no crash bring back a record whose tombstone that log lacks.
        if purged_offset != self.purged_offset() {
            self.0.state.borrow_mut().facts.cleaning.purged_offset = purged_offset;
            self.record_step(None).await?;
        }
        Ok(())
    }

    async fn finish_commits(&self) -> Result<()> {
        let disk = self.0.store.disk();
        disk.wait_until(&disk.progress, || self.0.state.borrow().pending.is_empty())
            .await?;
        // A flush that began after this would bring the old end back when it finished.
        self.0.state.borrow_mut().unsynced_records = 0;
        Ok(())
    }

    /// Puts a segment as `summary` describes it in place of `doomed`, the log's last ones, and
    /// records that with what `adjust` changes.
    async fn replace_end(
        &self,
        doomed: &[Rc<Segment>],
        summary: Summary,
        adjust: impl FnOnce(&mut State),
    ) -> Result<()> {
        let store = &self.0.store;
        for segment in doomed {
            segment.retire().await;
        }
        let recorded = {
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
            state.facts.generation += 1;
            state.facts.promised_offset = end_offset;
            state.facts.high_watermark = state.facts.high_watermark.min(end_offset);
            let cleaning = &mut state.facts.cleaning;
            cleaning.clean_offset = cleaning.clean_offset.min(end_offset);
            // Their files go with all others that are no segment's.
            state.superseded.clear();
            adjust(state);
            store.record(self.generation(state), Entry::State, &self.encode(state))
        };
        self.0.changed_since_open.set(true);
        recorded.await
    }

    async fn tidy(&self) -> Result<()> {
        let summaries = {
            let segments = &self.0.state.borrow().segments;
            Vec::from_iter(segments.iter().map(|segment| segment.summary()))
        };
        tidy(self.0.store.disk(), &self.0.directory, &summaries).await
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
    pub(super) async fn producers_before(
        &self,
        segment: &Segment,
        now_ms: i64,
    ) -> Result<Producers> {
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
