//! Loads a segment's index when it is first needed, and saves it to Kafka's two index files.

use std::ops::ControlFlow;

use bytes::Bytes;
use klamm_runtime::Durability;

use super::Segment;
use super::index::{Index, SavedIndex};
use crate::error::Result;
use crate::names::FileKind;
use crate::options::MIB;

const FILES: [FileKind; 2] = [FileKind::OffsetIndex, FileKind::TimeIndex];

/// Entries are saved once they stand for this much of the segment. It bounds both their memory and
/// the scan that follows a crash.
const UNSAVED_SEGMENT_BYTES: u64 = 16 * MIB;

impl Segment {
    pub fn index_needs_work(&self) -> bool {
        let state = self.state.borrow();
        let unsaved = state.summary.extent.size - state.summary.index.progress.extent.size;
        state.index.is_none() || unsaved >= UNSAVED_SEGMENT_BYTES
    }

    pub async fn load_index(&self, interval_bytes: u64) -> Result<()> {
        self.state.borrow_mut().used = true;
        if self.state.borrow().index.is_none() {
            let _turn = self.index_turn.take().await;
            self.load_index_in_turn(interval_bytes).await?;
        }
        Ok(())
    }

    async fn load_index_in_turn(&self, interval_bytes: u64) -> Result<()> {
        self.check_present()?;
        if self.state.borrow().index.is_some() {
            return Ok(());
        }
        let mut index = match self.read_index_files().await? {
            Some(index) => index,
            None => {
                tracing::info!("rebuilding the indexes of {:?}", self.path(FileKind::Log));
                self.state.borrow_mut().summary.index = SavedIndex::empty(self.base_offset);
                Index::empty(self.base_offset)
            }
        };
        // Appends go on meanwhile, and pass the index by until it has caught up with them.
        while index.progress.extent.size < self.size() {
            self.scan_sound(index.progress.extent.end(), self.size(), |header, _| {
                index.add(header, interval_bytes);
                ControlFlow::Continue(())
            })
            .await?;
        }
        self.state.borrow_mut().index = Some(index);
        Ok(())
    }

    /// `None` if the files do not hold what was saved to them.
    async fn read_index_files(&self) -> Result<Option<Index>> {
        let saved = self.summary().index;
        let mut contents = [Bytes::new(), Bytes::new()];
        for ((kind, prefix), bytes) in FILES.into_iter().zip(saved.prefixes).zip(&mut contents) {
            if prefix.bytes > 0 {
                *bytes = self
                    .disk()
                    .read_file(&self.path(kind))
                    .await?
                    .unwrap_or_default();
                bytes.truncate(prefix.bytes as usize);
            }
            if bytes.len() != prefix.bytes as usize || crc32c::crc32c(bytes) != prefix.checksum {
                return Ok(None);
            }
        }
        let files = [&contents[0][..], &contents[1][..]];
        Ok(Some(Index::from_files(
            self.base_offset,
            saved.progress,
            files,
        )))
    }

    /// Loads the index, and saves it if enough has gathered.
    pub async fn tend_index(&self, interval_bytes: u64) -> Result<()> {
        let _turn = self.index_turn.take().await;
        self.load_index_in_turn(interval_bytes).await?;
        if self.index_needs_work() {
            self.save_index(false).await?;
        }
        Ok(())
    }

    /// For a segment that takes no more batches.
    pub async fn complete_index(&self, interval_bytes: u64) -> Result<()> {
        let _turn = self.index_turn.take().await;
        if !self.summary().is_indexed() {
            self.load_index_in_turn(interval_bytes).await?;
            self.save_index(true).await?;
        }
        Ok(())
    }

    async fn save_index(&self, complete: bool) -> Result<()> {
        let (mut saved, unsaved) = {
            let state = &mut *self.state.borrow_mut();
            let index = state.index.as_mut().expect("the index is loaded");
            if complete {
                index.add_time_entry();
            }
            let saved = SavedIndex {
                progress: index.progress,
                complete,
                ..state.summary.index
            };
            (saved, index.unsaved.clone())
        };
        let lengths = unsaved.each_ref().map(Vec::len);
        for ((kind, prefix), entries) in FILES.into_iter().zip(&mut saved.prefixes).zip(unsaved) {
            let (disk, path) = (self.disk(), self.path(kind));
            let position = prefix.bytes.into();
            prefix.bytes += entries.len() as u32;
            prefix.checksum = crc32c::crc32c_append(prefix.checksum, &entries);
            let file = disk.create(&path, false).await?;
            disk.write(
                &path,
                &file,
                position,
                vec![entries.into()],
                Durability::Unsynced,
            )
            .await?;
            if complete {
                disk.cut(&path, &file, prefix.bytes.into()).await?;
            }
        }
        let state = &mut *self.state.borrow_mut();
        state.summary.index = saved;
        let index = state
            .index
            .as_mut()
            .expect("the turn keeps the index loaded");
        for (entries, length) in index.unsaved.iter_mut().zip(lengths) {
            *entries = entries.split_off(length);
        }
        Ok(())
    }
}
