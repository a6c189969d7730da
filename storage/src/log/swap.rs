//! Puts a compacted segment in the place of its sources.
//!
//! The new file and its name are durable first. One journal entry then commits the swap, and last
//! the file is renamed. So recovery finds either the sources and a file to discard, or the entry
//! and a file to rename. No checkpoint sees a swap half done, and no entry with bytes is ever
//! replayed into a source, because the log's last record is already past them all.

use std::path::PathBuf;
use std::rc::Rc;

use super::{Log, State};
use crate::compaction::{Step, Swap};
use crate::error::{Result, StorageError};
use crate::journal::Entry;
use crate::names::FileKind;
use crate::recovery::finish_swap;
use crate::segment::{CleanedSegment, Segment};

impl Log {
    /// Refuses to go on with a pass that began in `generation`, if the log has been cut, closed or
    /// told not to compact since.
    pub(super) fn check_pass(&self, state: &State, generation: u32) -> Result<()> {
        self.check_open(state)?;
        let stands = state.facts.generation == generation
            && !state.truncating
            && state.config.compaction.is_some();
        stands.then_some(()).ok_or(StorageError::Gone)
    }

    fn cleaned_path(&self) -> PathBuf {
        let serial = self.0.state.borrow().facts.cleaning.serial + 1;
        FileKind::Cleaned.path(&self.0.directory, serial as i64)
    }

    /// In the turn, because once the log is deleted its directory's name may be another log's.
    pub(super) async fn begin_cleaned(
        &self,
        first: &Segment,
        generation: u32,
    ) -> Result<CleanedSegment> {
        let _turn = self.0.maintenance.take().await;
        self.check_pass(&self.0.state.borrow(), generation)?;
        let config = self.0.state.borrow().config;
        CleanedSegment::create(first, self.cleaned_path(), &config).await
    }

    /// Removes the file of a segment that was begun and not swapped in, if there is one.
    pub(super) async fn discard_cleaned(&self) -> Result<()> {
        let _turn = self.0.maintenance.take().await;
        if self.0.state.borrow().facts.deleted {
            return Ok(());
        }
        let disk = self.0.store.disk();
        disk.remove_file(&self.cleaned_path()).await
    }

    /// Records how far compaction has come, with `swap` if there is one. The caller has the
    /// maintenance turn.
    pub(super) fn record_step(&self, swap: Option<Swap>) -> impl Future<Output = Result<()>> {
        let state = &mut *self.0.state.borrow_mut();
        state.facts.cleaning.serial += 1;
        let cleaning = state.facts.cleaning;
        let step = Step { cleaning, swap }.encode();
        (self.0.store).record(self.generation(state), Entry::Compaction, &step)
    }

    pub(super) async fn swap_in(
        &self,
        mut cleaned: CleanedSegment,
        sources: &[Rc<Segment>],
        generation: u32,
    ) -> Result<()> {
        let (disk, directory) = (self.0.store.disk(), &self.0.directory);
        cleaned.finish().await?;
        let turn = self.0.maintenance.take().await;
        let first = {
            let state = self.0.state.borrow();
            self.check_pass(&state, generation)?;
            // Retention takes segments from the front, so with the first all the others are there.
            let is_first = |segment| Rc::ptr_eq(segment, &sources[0]);
            let first = state.segments.iter().position(is_first);
            first.ok_or(StorageError::Gone)?
        };
        disk.sync_directory(directory).await?;
        let swap = Swap {
            summary: cleaned.summary(),
            last_base_offset: sources[sources.len() - 1].base_offset,
        };
        self.record_step(Some(swap)).await?;

        // Readers that find a source retired wait for the turn, and look again.
        for source in sources {
            source.retire().await;
        }
        let serial = self.0.state.borrow().facts.cleaning.serial;
        // The rename would free all of its blocks at once.
        let replaced = FileKind::Log.path(directory, swap.summary.base_offset);
        disk.discard_file(&replaced).await?;
        finish_swap(disk, directory, serial, swap.summary.base_offset).await?;
        let segment = cleaned.into_segment(directory);
        let interval_bytes = {
            let state = &mut *self.0.state.borrow_mut();
            state.segments[first] = Rc::clone(&segment);
            state.segments.drain(first + 1..first + sources.len());
            let others = sources[1..].iter().map(|source| source.base_offset);
            state.superseded.extend(others);
            state.config.index_interval_bytes
        };
        self.0.changed_since_open.set(true);
        drop(turn);

        self.0.store.keep_warm(self);
        segment.complete_index(interval_bytes).await?;
        self.remove_passed_segments().await
    }
}
