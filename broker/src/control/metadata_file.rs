//! The metadata log on disk: one file, which starts with a snapshot and is appended to.
//!
//! Each append is one synchronous write, and the next starts only after it. The log is trimmed by
//! writing a new file and renaming it over the old, so a snapshot and the entries that follow it
//! cannot part. Space is reserved ahead of the end, so that a full disk is found before a command
//! is proposed, when it can still be refused.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use klamm_controller::{Append, Stored, format};
use klamm_runtime::{Advice, Core, Durability, File};

use super::ControlError;
use super::files::{self, Replacement};

pub const NAME: &str = "metadata.wal";

/// Reserved beyond what is asked for, so that most appends need no reservation of their own.
const GROWTH_BYTES: u64 = 64 << 10;

pub struct MetadataFile {
    core: Core,
    path: PathBuf,
    file: File,
    file_id: u64,
    /// The length of the snapshot's frame.
    base_bytes: u64,
    /// Where [`Self::wants_snapshot`] counts from.
    counted_from: u64,
    end: u64,
    reserved_end: u64,
}

impl MetadataFile {
    /// Reads the file, if there is one. What it gives is durable, and a torn end is cut.
    pub async fn open(core: &Core, path: &Path) -> Result<Option<(Self, Stored)>, ControlError> {
        let Some(file) = files::open(core, path, true).await? else {
            return Ok(None);
        };
        // A killed process may have left a write or a rename unsynced, and a failed sync may have
        // left pages in the cache that the disk does not have.
        file.sync().await.map_err(ControlError::io("sync", path))?;
        files::sync_entry(core, path).await?;
        let dropped = file.advise(Advice::DropCache).await;
        dropped.map_err(ControlError::io("read", path))?;

        let bytes = files::read_all(&file, path).await?;
        let found = format::recover(&bytes).map_err(|why| ControlError::corrupt(path, why))?;
        let mut reserved_end = bytes.len() as u64;
        if found.is_torn {
            tracing::warn!(?path, at = found.end, "cutting off an unfinished write");
            let cut = async {
                file.set_length(found.end).await?;
                file.sync().await
            };
            cut.await.map_err(ControlError::io("truncate", path))?;
            reserved_end = found.end;
        }
        let opened = Self {
            core: core.clone(),
            path: path.to_owned(),
            file,
            file_id: found.file_id,
            base_bytes: found.base_bytes,
            counted_from: found.base_bytes,
            end: found.end,
            reserved_end,
        };
        Ok(Some((opened, found.stored)))
    }

    pub async fn create(core: &Core, path: &Path, stored: &Stored) -> Result<Self, ControlError> {
        let next = NextFile::prepare(core, path, stored, 0).await?;
        next.install(core, path).await
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether `bytes` more can be appended without asking the file system for space.
    pub fn has_room(&self, bytes: u64) -> bool {
        self.end + bytes <= self.reserved_end
    }

    /// Makes room for `bytes` more, which outlasts a power cut. False if the disk is full.
    pub async fn reserve(&mut self, bytes: u64) -> Result<bool, ControlError> {
        if !self.has_room(bytes) {
            let bytes = bytes + GROWTH_BYTES;
            let allocated = self.file.allocate(self.end, bytes).await;
            match allocated.map_err(ControlError::io("extend", &self.path)) {
                Err(error) if error.is_disk_full() => return Ok(false),
                allocated => allocated?,
            }
            let synced = self.file.sync().await;
            synced.map_err(ControlError::io("sync", &self.path))?;
            self.reserved_end = self.end + bytes;
        }
        Ok(true)
    }

    /// The bytes for the next [`Self::append`].
    pub fn frame(&self, append: &Append) -> Bytes {
        format::encode_append(self.file_id, self.end, append)
    }

    pub async fn append(&mut self, frame: Bytes) -> Result<(), ControlError> {
        let bytes = frame.len() as u64;
        let write = (self.file).write_at(self.end, vec![frame], Durability::Synchronous);
        write.await.map_err(ControlError::io("write", &self.path))?;
        self.end += bytes;
        Ok(())
    }

    /// True once `bytes` were appended, but no sooner than a snapshot is worth its own size.
    pub fn wants_snapshot(&self, bytes: u64) -> bool {
        self.end - self.counted_from >= bytes.max(self.base_bytes)
    }

    /// Replaces the file by one that holds `stored` and has room for `spare_bytes`. On a full disk
    /// the old file stays in use.
    pub async fn replace(&mut self, stored: &Stored, spare_bytes: u64) -> Result<(), ControlError> {
        match NextFile::prepare(&self.core, &self.path, stored, spare_bytes).await {
            Err(error) if error.is_disk_full() => {
                tracing::warn!("putting off a metadata snapshot: {error}");
                self.counted_from = self.end;
            }
            next => *self = next?.install(&self.core, &self.path).await?,
        }
        Ok(())
    }
}

struct NextFile {
    replacement: Replacement,
    file_id: u64,
    base_bytes: u64,
    spare_bytes: u64,
}

impl NextFile {
    async fn prepare(
        core: &Core,
        path: &Path,
        stored: &Stored,
        spare_bytes: u64,
    ) -> Result<Self, ControlError> {
        let file_id = core.random();
        let base = format::encode_base(file_id, stored);
        Ok(Self {
            file_id,
            base_bytes: base.len() as u64,
            spare_bytes,
            replacement: Replacement::prepare(core, path, base, spare_bytes).await?,
        })
    }

    async fn install(self, core: &Core, path: &Path) -> Result<MetadataFile, ControlError> {
        Ok(MetadataFile {
            core: core.clone(),
            path: path.to_owned(),
            file: self.replacement.install(core).await?,
            file_id: self.file_id,
            base_bytes: self.base_bytes,
            counted_from: self.base_bytes,
            end: self.base_bytes,
            reserved_end: self.base_bytes + self.spare_bytes,
        })
    }
}
