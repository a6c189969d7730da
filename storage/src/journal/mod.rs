//! The journal: one sequence of checksummed writes that holds the new bytes of all of a store's
//! logs, until a checkpoint has put them in their segments.
//!
//! One write is in flight at a time, so only the last can be torn. A write follows the one before
//! it in the same file or starts another file. Files are reused once a checkpoint has passed them.

mod format;
mod reader;
mod writer;

pub(crate) use format::{Cursor, Entry, LogGeneration, ReplayStart};
pub(crate) use reader::Reader;
pub(crate) use writer::Journal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum JournalKind {
    /// Written synchronously, each write on fresh blocks.
    Synced,
    /// Written to the page cache, for logs whose `flush.messages` is above 1. It outlives the
    /// process; after a power cut it ends at its first gap.
    Unsynced,
}

impl JournalKind {
    pub const ALL: [Self; 2] = [Self::Synced, Self::Unsynced];

    /// The room that a write of `bytes` takes in its file.
    fn padded(self, bytes: u64) -> u64 {
        match self {
            Self::Synced => bytes.next_multiple_of(klamm_runtime::BLOCK_BYTES as u64),
            Self::Unsynced => bytes,
        }
    }
}
