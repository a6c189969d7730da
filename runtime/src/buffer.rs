//! Block-aligned, append-only memory whose filled part can be shared while it goes on filling.
//!
//! A partition's newest bytes are appended to, written to disk and sent to consumers at the same
//! time, so none of the three can have the buffer to itself.
#![allow(unsafe_code)]

use std::alloc::{Layout, alloc, dealloc, handle_alloc_error};
use std::cell::Cell;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use bytes::Bytes;

/// The unit of direct I/O.
pub const BLOCK_BYTES: usize = 4096;

struct Allocation {
    start: NonNull<u8>,
    layout: Layout,
}

// SAFETY: the allocation is plain bytes. Its one `AlignedBuffer` writes only bytes that no `View`
// covers, and views only read.
unsafe impl Send for Allocation {}
// SAFETY: as for `Send`.
unsafe impl Sync for Allocation {}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: `start` came from `alloc` with this layout.
        unsafe { dealloc(self.start.as_ptr(), self.layout) }
    }
}

struct View {
    allocation: Arc<Allocation>,
    range: Range<usize>,
}

impl AsRef<[u8]> for View {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: `share` made this range from filled bytes, and they are never written again.
        unsafe {
            let start = self.allocation.start.as_ptr().add(self.range.start);
            std::slice::from_raw_parts(start, self.range.len())
        }
    }
}

pub struct AlignedBuffer {
    allocation: Arc<Allocation>,
    capacity: usize,
    filled: usize,
    /// Bytes below this may be in a view.
    shared: Cell<usize>,
}

impl AlignedBuffer {
    /// An empty buffer with room for `bytes`, rounded up to whole blocks.
    pub fn with_capacity(bytes: usize) -> Self {
        let capacity = bytes.max(1).next_multiple_of(BLOCK_BYTES);
        let layout = Layout::from_size_align(capacity, BLOCK_BYTES).expect("a buffer fits memory");
        // SAFETY: the layout's size is not zero.
        let start = NonNull::new(unsafe { alloc(layout) });
        let start = start.unwrap_or_else(|| handle_alloc_error(layout));
        Self {
            allocation: Arc::new(Allocation { start, layout }),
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
        unsafe { std::slice::from_raw_parts(self.allocation.start.as_ptr(), self.filled) }
    }

    /// Appends as much of `bytes` as fits, and says how much that was.
    pub fn append(&mut self, bytes: &[u8]) -> usize {
        let count = bytes.len().min(self.capacity - self.filled);
        // SAFETY: the target is inside the allocation and beyond `filled`, so nothing refers to it.
        unsafe {
            let target = self.allocation.start.as_ptr().add(self.filled);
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
            let target = self.allocation.start.as_ptr().add(at);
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
