//! Each thread's memory for aligned buffers, in huge pages.
//!
//! Direct I/O pins every page of a buffer and gives the device a descriptor for each, so small
//! pages cost as much CPU as copying the bytes. The general allocator is kept off huge pages, where
//! it would hold several times the memory.
#![allow(unsafe_code)]

use std::alloc::{Layout, handle_alloc_error};
use std::ptr::{self, NonNull};
use std::sync::{Arc, Mutex, MutexGuard};

use super::buddy::{Buddies, SLAB_BYTES};

/// The size of the largest piece.
pub const MAX_BUFFER_BYTES: usize = SLAB_BYTES / 2;

thread_local! {
    static POOL: Arc<Pool> = Arc::default();
}

/// Only its own thread takes from it. Another locks it to give back a piece that it has sent.
#[derive(Default)]
struct Pool(Mutex<State>);

#[derive(Default)]
struct State {
    buddies: Buddies,
    /// Wholly free slabs, the last used last.
    spare: Vec<usize>,
    /// How many of those have been spare since the last release.
    idle: usize,
    mapped: usize,
}

impl Pool {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("no holder panics")
    }
}

impl State {
    fn release(&mut self, count: usize) {
        for slab in self.spare.drain(..count) {
            // SAFETY: a spare slab is a mapping of this length that nothing refers to.
            unsafe { libc::munmap(ptr::with_exposed_provenance_mut(slab), SLAB_BYTES) };
        }
        self.mapped -= count;
        self.idle = self.spare.len();
    }
}

impl Drop for State {
    fn drop(&mut self) {
        self.release(self.spare.len());
    }
}

fn map_slab(huge: bool) -> usize {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the mapping is new, and the later calls stay inside it. It is twice as long as a slab
    // so that an aligned one can be cut from it.
    unsafe {
        let start = libc::mmap(ptr::null_mut(), 2 * SLAB_BYTES, access, flags, -1, 0);
        if start == libc::MAP_FAILED {
            handle_alloc_error(Layout::new::<[u8; SLAB_BYTES]>());
        }
        let skipped = start.addr().next_multiple_of(SLAB_BYTES) - start.addr();
        let slab = start.add(skipped);
        if skipped > 0 {
            libc::munmap(start, skipped);
        }
        libc::munmap(slab.add(SLAB_BYTES), SLAB_BYTES - skipped);
        if huge {
            // Where the kernel declines, small pages do as well, only slower.
            libc::madvise(slab, SLAB_BYTES, libc::MADV_HUGEPAGE);
        }
        slab.expose_provenance()
    }
}

/// Memory that is its holder's alone, aligned to its size.
pub(super) struct Piece {
    address: usize,
    bytes: usize,
    pool: Arc<Pool>,
}

impl Piece {
    /// `bytes` is a power of two, from a block to [`MAX_BUFFER_BYTES`].
    pub fn new(bytes: usize) -> Self {
        assert!(
            bytes.is_power_of_two() && (super::BLOCK_BYTES..=MAX_BUFFER_BYTES).contains(&bytes)
        );
        let pool = POOL.with(Arc::clone);
        let address = {
            let state = &mut *pool.lock();
            let address = state.buddies.take(bytes, || {
                state.spare.pop().unwrap_or_else(|| {
                    state.mapped += 1;
                    // A thread that needs only a few blocks should not be charged for a whole slab.
                    map_slab(state.mapped > 1)
                })
            });
            state.idle = state.idle.min(state.spare.len());
            address
        };
        Self {
            address,
            bytes,
            pool,
        }
    }

    pub fn start(&self) -> NonNull<u8> {
        NonNull::new(ptr::with_exposed_provenance_mut(self.address))
            .expect("nothing is mapped at 0")
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        let state = &mut *self.pool.lock();
        let slab = state.buddies.put(self.address, self.bytes);
        state.spare.extend(slab);
    }
}

/// Gives back this thread's buffer memory that has not been needed since the last call, or with
/// `all`, that is not in use now.
pub fn release_spare_buffers(all: bool) {
    POOL.with(|pool| {
        let mut state = pool.lock();
        let count = if all { state.spare.len() } else { state.idle };
        state.release(count);
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slabs_go_back_once_they_have_been_spare_for_a_whole_round() {
        let mapped = || POOL.with(|pool| pool.lock().mapped);
        let pieces = |count| Vec::from_iter((0..count).map(|_| Piece::new(MAX_BUFFER_BYTES)));
        let six = pieces(6);
        std::thread::spawn(move || drop(six)).join().unwrap();
        release_spare_buffers(false);
        assert_eq!(mapped(), 3);
        drop(pieces(2));
        release_spare_buffers(false);
        assert_eq!(mapped(), 1);
        release_spare_buffers(true);
        assert_eq!(mapped(), 0);
    }
}
