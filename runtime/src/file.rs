//! Files, and ranges of them that can cross cores.

use std::any::Any;
use std::io;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;

use crate::backend::FileBackend;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OpenOptions {
    pub write: bool,
    /// Creates a missing file. An existing one keeps its bytes.
    pub create: bool,
    /// Bypasses the page cache.
    pub direct: bool,
}

impl OpenOptions {
    pub const READ: Self = Self {
        write: false,
        create: false,
        direct: false,
    };
    pub const CREATE: Self = Self {
        write: true,
        create: true,
        direct: false,
    };

    pub const fn direct(self, direct: bool) -> Self {
        Self { direct, ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// Survives the process, but not a power cut.
    Unsynced,
    /// The written range, and the size needed to read it, survive a power cut. Nothing else does.
    Synchronous,
}

/// A hint about the page cache. None changes what is durable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Advice {
    /// Reads through this handle bring in only the pages that they ask for.
    NoReadAhead,
    /// Starts reading exactly these bytes into the cache.
    WillNeed(Range<u64>),
    /// Drops the file's clean pages.
    DropCache,
    /// Starts writing these dirty pages out.
    WriteBack(Range<u64>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DirectoryEntry {
    pub name: String,
    pub is_directory: bool,
    pub length: u64,
}

/// Holds a lock until it is dropped or the process dies.
pub struct FileLock {
    _holder: Box<dyn Any + Send + Sync>,
}

impl FileLock {
    pub fn new(holder: impl Any + Send + Sync) -> Self {
        Self {
            _holder: Box::new(holder),
        }
    }
}

/// An open file, closed with its last clone and range. Dropping an operation's future does not
/// stop the operation.
#[derive(Clone)]
pub struct File(Rc<dyn FileBackend>);

impl File {
    pub fn new(backend: Rc<dyn FileBackend>) -> Self {
        Self(backend)
    }

    /// Reads `length` bytes, or fewer where the file ends. Needs no alignment, even when direct.
    pub async fn read_at(&self, position: u64, length: usize) -> io::Result<Bytes> {
        self.0.read_at(position, length).await
    }

    /// Writes all of `parts`, however many, or fails having written any of them. On a direct
    /// file the position and each part's address and length are multiples of
    /// [`crate::BLOCK_BYTES`]. A full disk or quota is `StorageFull`.
    pub async fn write_at(
        &self,
        position: u64,
        parts: Vec<Bytes>,
        durability: Durability,
    ) -> io::Result<()> {
        self.0.write_at(position, parts, durability).await
    }

    /// Grows the file to cover the range, reserving its space where the file system can. Existing
    /// bytes stay and new ones read as zeros. No write beyond the range may be in flight.
    pub async fn allocate(&self, position: u64, length: u64) -> io::Result<()> {
        self.0.allocate(position, length).await
    }

    pub async fn set_length(&self, length: u64) -> io::Result<()> {
        self.0.set_length(length).await
    }

    pub async fn length(&self) -> io::Result<u64> {
        self.0.length().await
    }

    /// Makes the size and all completed writes durable, through whichever handle they came, but
    /// not the file's directory entry.
    pub async fn sync(&self) -> io::Result<()> {
        self.0.sync().await
    }

    pub async fn advise(&self, advice: Advice) -> io::Result<()> {
        self.0.advise(advice).await
    }

    /// Bytes of a file that is not direct, for [`crate::Socket::send_file`] on any core.
    pub fn range(&self, position: u64, length: usize) -> FileRange {
        FileRange {
            descriptor: self.0.descriptor(),
            position,
            length,
        }
    }
}

/// Bytes in a file. A range keeps its file open.
#[derive(Clone, Debug)]
pub struct FileRange {
    pub descriptor: Arc<dyn Any + Send + Sync>,
    pub position: u64,
    pub length: usize,
}
