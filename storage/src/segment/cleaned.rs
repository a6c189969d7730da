//! The segment that compaction writes, until it takes the place of its sources.
//!
//! Nothing waits for it, so on a full disk it fails, and leaves the reserves to the journal.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use klamm_protocol::batch::Header;
use klamm_runtime::{Advice, AlignedBuffer, Durability, File, OpenOptions};

use super::index::{Index, SavedIndex};
use super::{Phase, Resources, Segment, Summary, is_in_reach};
use crate::error::{Result, StorageError};
use crate::options::{KIB, LogConfig};

/// A write of the journal may have to wait for one of these.
const WRITE_BYTES: usize = 256 * KIB as usize;

pub(crate) struct CleanedSegment {
    resources: Rc<Resources>,
    path: PathBuf,
    file: File,
    summary: Summary,
    index: Index,
    index_interval_bytes: u64,
    written: u64,
    /// What follows the written bytes.
    buffer: AlignedBuffer,
}

impl CleanedSegment {
    /// An empty file at `path`, for a segment that starts where `first` does.
    pub async fn create(first: &Segment, path: PathBuf, config: &LogConfig) -> Result<Self> {
        let disk = first.disk();
        disk.remove_file(&path).await?;
        let options = OpenOptions::CREATE.direct(disk.direct);
        let open = async || disk.core.open(&path, options).await;
        let file = disk.run_in_spare_space(&path, open).await?;
        Ok(Self {
            resources: Rc::clone(&first.resources),
            path,
            file,
            summary: Summary::empty(first.base_offset, first.summary().created_ms),
            index: Index::empty(first.base_offset),
            index_interval_bytes: config.index_interval_bytes,
            written: 0,
            buffer: AlignedBuffer::with_capacity(WRITE_BYTES),
        })
    }

    pub fn summary(&self) -> Summary {
        self.summary
    }

    /// Whether it would be a segment within the limits with all of `source` added.
    pub fn has_room_for(&self, source: &Segment, config: &LogConfig) -> bool {
        let unsaved = SavedIndex::empty(self.summary.base_offset);
        self.summary.can_merge(&source.summary(), config)
            && (self.summary.extent.size == 0
                || !self.index.is_full(&unsaved, config.segment_index_bytes))
    }

    /// `modified_ms` is that of the batch's source.
    pub async fn append(&mut self, header: &Header, batch: &[u8], modified_ms: i64) -> Result<()> {
        if self.summary.extent.size + batch.len() as u64 > u32::MAX.into() {
            let reason = "compressing its batches again would take it past 4 GiB";
            return Err(StorageError::refused(&self.path, reason));
        }
        self.index.add(header, self.index_interval_bytes);
        self.summary.add(header, modified_ms);
        let mut rest = &batch[self.buffer.append(batch)..];
        while !rest.is_empty() {
            self.write_buffer().await?;
            self.buffer = AlignedBuffer::with_capacity(WRITE_BYTES);
            rest = &rest[self.buffer.append(rest)..];
        }
        Ok(())
    }

    async fn write_buffer(&mut self) -> Result<()> {
        let (disk, file, start) = (&self.resources.disk, &self.file, self.written);
        let bytes = self.buffer.share(0..self.buffer.filled().len());
        let end = start + bytes.len() as u64;
        disk.run_in_spare_space(&self.path, async || {
            (file.write_at(start, vec![bytes.clone()], Durability::Unsynced)).await?;
            match disk.direct {
                true => Ok(()),
                false => file.advise(Advice::WriteBack(start..end)).await,
            }
        })
        .await?;
        self.written = end;
        Ok(())
    }

    /// Makes the file whole and durable, but not its name.
    pub async fn finish(&mut self) -> Result<()> {
        if self.resources.disk.direct {
            self.buffer.pad_to_block();
        }
        if !self.buffer.filled().is_empty() {
            self.write_buffer().await?;
        }
        let (disk, size) = (&self.resources.disk, self.summary.extent.size);
        disk.cut(&self.path, &self.file, size).await?;
        disk.sync(&self.path, &self.file).await
    }

    /// For once the file has the segment's name. Its index has yet to be saved.
    pub fn into_segment(self, directory: &Rc<Path>) -> Rc<Segment> {
        let segment = Segment::new(&self.resources, directory, self.summary);
        {
            let mut state = segment.state.borrow_mut();
            state.phase = Phase::Sealed;
            state.index = Some(self.index);
        }
        segment
    }
}

impl Summary {
    /// Whether this segment and the next could be one. An empty one can be merged with any that its
    /// indexes reach.
    pub fn can_merge(&self, next: &Self, config: &LogConfig) -> bool {
        let (size, next_size) = (self.extent.size, next.extent.size);
        next_size == 0
            || (is_in_reach(self.base_offset, next.extent.end_offset - 1)
                && (size == 0 || size + next_size <= config.segment_bytes))
    }
}
