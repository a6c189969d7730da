//! Block-aligned, append-only memory whose filled part can be shared while it goes on filling.
//!
//! A partition's newest bytes are appended to, written to disk and sent to consumers at the same
//! time, so none of the three can have the buffer to itself.
#![allow(unsafe_code)]

mod buddy;
mod pool;

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use self::pool::Piece;
pub use self::pool::{MAX_BUFFER_BYTES, release_spare_buffers};

/// The unit of direct I/O.
pub const BLOCK_BYTES: usize = 4096;

struct View {
    allocation: Arc<Piece>,
    range: Range<usize>,
}

impl AsRef<[u8]> for View {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: `share` made this range from filled bytes, and they are never written again.
        unsafe {
            let start = self.allocation.start().as_ptr().add(self.range.start);
            std::slice::from_raw_parts(start, self.range.len())
        }
    }
}

/// It writes only bytes that no view covers, and views only read.
pub struct AlignedBuffer {
    allocation: Arc<Piece>,
    capacity: usize,
    filled: usize,
    /// Bytes below this may be in a view.
    shared: Cell<usize>,
}

impl AlignedBuffer {
    /// An empty buffer with room for `bytes`, at most [`MAX_BUFFER_BYTES`], rounded up to whole blocks.
    pub fn with_capacity(bytes: usize) -> Self {
        let capacity = bytes.max(1).next_multiple_of(BLOCK_BYTES);
        Self {
            allocation: Arc::new(Piece::new(capacity.next_power_of_two())),
            capacity,
            filled: 0,
            shared: Cell::new(0),
        }
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// The bytes appended so far.
    pub fn filled(&self) -> &[u8] {
        // SAFETY: these bytes are initialised, and writing any of them needs `&mut self`.
        unsafe { std::slice::from_raw_parts(self.allocation.start().as_ptr(), self.filled) }
    }

    /// Appends as much of `bytes` as fits, and says how much that was.
    pub fn append(&mut self, bytes: &[u8]) -> usize {
        let count = bytes.len().min(self.capacity - self.filled);
        // SAFETY: the target is inside the allocation and beyond `filled`, so nothing refers to it.
        unsafe {
            let target = self.allocation.start().as_ptr().add(self.filled);
            target.copy_from_nonoverlapping(bytes.as_ptr(), count);
        }
        self.filled += count;
        count
    }

    /// Appends zeros up to the next block boundary.
    pub fn pad_to_block(&mut self) {
        let padding = self.filled.next_multiple_of(BLOCK_BYTES) - self.filled;
        self.append(&[0; BLOCK_BYTES][..padding]);
    }

    /// Replaces filled bytes that lie beyond everything shared so far.
    pub fn overwrite(&mut self, at: usize, bytes: &[u8]) {
        assert!(self.shared.get() <= at && at <= self.filled && bytes.len() <= self.filled - at);
        // SAFETY: the target was just checked to be inside the allocation and outside every view.
        unsafe {
            let target = self.allocation.start().as_ptr().add(at);
            target.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        }
    }

    /// Filled bytes, without a copy. They keep the whole buffer alive.
    pub fn share(&self, range: Range<usize>) -> Bytes {
        assert!(range.start <= range.end && range.end <= self.filled);
        self.shared.set(self.shared.get().max(range.end));
        Bytes::from_owner(View {
            allocation: Arc::clone(&self.allocation),
            range,
        })
    }
}
