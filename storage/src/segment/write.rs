//! Moves a segment's tail into its file, and makes the file durable.

use std::time::Duration;

use klamm_runtime::{Advice, BLOCK_BYTES, Durability, File};

use super::{KeptFile, Phase, Segment};
use crate::error::Result;
use crate::names::FileKind;
use crate::options::{KIB, MIB};

/// A write that extends its file is slower, and a synchronous one more so. Space is reserved ahead
/// for this long at the segment's rate, within the limits below.
const ALLOCATION_SPAN: Duration = Duration::from_secs(10);
const MIN_ALLOCATION_BYTES: u64 = 32 * KIB;
const MAX_ALLOCATION_BYTES: u64 = 128 * MIB;
/// As a multiple of the bytes from which the rate was measured.
const ALLOCATION_GROWTH: f64 = 4.0;

impl Segment {
    /// The caller holds the file turn.
    async fn writer(&self) -> Result<File> {
        if let Some(kept) = &self.state.borrow().writer {
            return Ok(kept.file.clone());
        }
        let file = self
            .disk()
            .create(&self.path(FileKind::Log), self.disk().direct)
            .await?;
        self.state.borrow_mut().writer = KeptFile::keep(&file, &self.resources);
        Ok(file)
    }

    /// Writes the whole blocks that are committed.
    pub async fn write_behind(&self) -> Result<()> {
        let end = self.disk().round_down(self.state.borrow().committed);
        self.write_until(end).await
    }

    /// Returns once the committed bytes below `end` are in the file.
    pub async fn write_until(&self, end: u64) -> Result<()> {
        let _turn = self.file_turn.take().await;
        self.check_present()?;
        let written = self.state.borrow().written;
        if end <= written {
            return Ok(());
        }
        let (disk, path) = (self.disk(), self.path(FileKind::Log));
        let start = disk.round_down(written);
        let file = self.writer().await?;
        self.read_prefix(&file, start).await?;
        self.allocate(&file, end).await?;

        let (parts, durability) = {
            let state = self.state.borrow();
            assert!(end <= state.committed, "only committed bytes are written");
            let tail = state
                .tail
                .as_ref()
                .expect("unwritten bytes are in the tail");
            let parts = match disk.direct {
                true => tail.blocks(start..end),
                false => tail.rope().share(start..end).collect(),
            };
            match written < state.synchronous_until {
                true => (parts, Durability::Synchronous),
                false => (parts, Durability::Unsynced),
            }
        };
        disk.write(&path, &file, start, parts, durability).await?;
        if !disk.direct && durability == Durability::Unsynced {
            disk.run(&path, async || {
                file.advise(Advice::WriteBack(start..end)).await
            })
            .await?;
        }
        self.resources
            .behind_bytes
            .subtract((end - written) as usize);
        self.state.borrow_mut().written = end;
        Ok(())
    }

    /// A block that is written again has to keep its earlier bytes.
    async fn read_prefix(&self, file: &File, start: u64) -> Result<()> {
        let missing = self
            .state
            .borrow()
            .tail
            .as_ref()
            .and_then(|tail| tail.missing_prefix(start));
        let Some(range) = missing else {
            return Ok(());
        };
        let prefix = self.read_exactly(file, range).await;
        let prefix = prefix.map_err(|error| self.disk().fail(error))?;
        if let Some(tail) = &mut self.state.borrow_mut().tail {
            tail.prefix = Some(prefix);
        }
        Ok(())
    }

    async fn allocate(&self, file: &File, end: u64) -> Result<()> {
        let mut until = end.next_multiple_of(BLOCK_BYTES as u64);
        let (from, ahead) = {
            let state = &mut *self.state.borrow_mut();
            if until <= state.allocated {
                return Ok(());
            }
            let now = self.disk().core.now();
            let (earlier_end, then) = std::mem::replace(&mut state.last_growth, (end, now));
            let growth = ALLOCATION_SPAN
                .div_duration_f64(now - then)
                .min(ALLOCATION_GROWTH);
            let ahead = match state.phase {
                Phase::Active => (growth * (end - earlier_end) as f64) as u64,
                _ => 0,
            };
            (state.allocated, ahead.min(MAX_ALLOCATION_BYTES))
        };
        if ahead >= MIN_ALLOCATION_BYTES && !self.disk().is_full() {
            until = (end + ahead).next_multiple_of(BLOCK_BYTES as u64);
            let path = self.path(FileKind::Log);
            self.disk().allocate_ahead(&path, file, from..until).await?;
        }
        self.state.borrow_mut().allocated = until;
        Ok(())
    }

    /// Whether it has gone idle with space reserved ahead.
    pub fn has_idle_allocation(&self) -> bool {
        let state = self.state.borrow();
        let needed = state.written.next_multiple_of(BLOCK_BYTES as u64);
        state.phase == Phase::Active && state.tail.is_none() && state.allocated > needed
    }

    pub async fn free_idle_allocation(&self) -> Result<()> {
        let _turn = self.file_turn.take().await;
        if self.has_idle_allocation() {
            let needed = self
                .state
                .borrow()
                .written
                .next_multiple_of(BLOCK_BYTES as u64);
            let file = self.writer().await?;
            self.disk()
                .cut(&self.path(FileKind::Log), &file, needed)
                .await?;
            self.state.borrow_mut().allocated = needed;
        }
        Ok(())
    }

    /// Makes the committed bytes below `end` durable, but not the file's directory entry.
    pub async fn sync_until(&self, end: u64) -> Result<()> {
        self.write_until(end).await?;
        if end <= self.state.borrow().synced {
            return Ok(());
        }
        let (file, written) = {
            let _turn = self.file_turn.take().await;
            self.check_present()?;
            let file = self.writer().await?;
            (file, self.state.borrow().written)
        };
        self.disk().sync(&self.path(FileKind::Log), &file).await?;
        let mut state = self.state.borrow_mut();
        state.synced = state.synced.max(written);
        Ok(())
    }

    /// Makes the directory entry of a file that has been written durable.
    pub async fn link(&self) -> Result<()> {
        if self.state.borrow().linked {
            return Ok(());
        }
        let _turn = self.file_turn.take().await;
        self.check_present()?;
        self.disk().sync_directory(&self.directory).await?;
        self.state.borrow_mut().linked = true;
        Ok(())
    }

    pub fn awaits_sealing(&self) -> bool {
        self.state.borrow().phase == Phase::Rolled && !self.has_uncommitted()
    }

    /// Leaves the files of a segment that takes no more batches as Kafka would. Nothing here has to
    /// be durable: recovery cuts files again, and indexes can be rebuilt.
    pub async fn seal(&self, index_interval_bytes: u64) -> Result<()> {
        let size = self.size();
        self.write_until(size).await?;
        {
            let _turn = self.file_turn.take().await;
            self.check_present()?;
            if self.state.borrow().allocated > size || size == 0 {
                let file = self.writer().await?;
                self.disk()
                    .cut(&self.path(FileKind::Log), &file, size)
                    .await?;
            }
            let mut state = self.state.borrow_mut();
            state.allocated = size;
            state.phase = Phase::Sealed;
            // The next reader may have the kernel's read-ahead.
            state.reader = None;
        }
        self.write_snapshot().await?;
        self.complete_index(index_interval_bytes).await
    }

    pub fn has_unwritten_snapshot(&self) -> bool {
        self.state.borrow().snapshot.is_some()
    }

    pub async fn write_snapshot(&self) -> Result<()> {
        let _turn = self.index_turn.take().await;
        self.check_present()?;
        let Some(snapshot) = self.state.borrow_mut().snapshot.take() else {
            return Ok(());
        };
        self.disk()
            .write_file(&self.path(FileKind::Snapshot), snapshot)
            .await
            .map(drop)
    }
}
