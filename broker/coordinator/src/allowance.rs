//! The limit on the memory that clients can make a node's coordinators hold.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Shared by all the coordinators of a node. Once it is spent, commands that would add to it are
/// refused. Replay is never refused, so a log always loads.
#[derive(Clone, Debug)]
pub struct Allowance(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    limit_bytes: usize,
    held_bytes: AtomicUsize,
}

impl Allowance {
    pub fn new(limit_bytes: usize) -> Self {
        Self(Arc::new(Shared {
            limit_bytes,
            held_bytes: AtomicUsize::new(0),
        }))
    }

    pub fn held_bytes(&self) -> usize {
        self.0.held_bytes.load(Relaxed)
    }

    pub(crate) fn has_room_for(&self, bytes: usize) -> bool {
        bytes == 0 || self.held_bytes().saturating_add(bytes) <= self.0.limit_bytes
    }

    pub(crate) fn hold(&self, bytes: usize) -> Held {
        self.0.held_bytes.fetch_add(bytes, Relaxed);
        Held {
            allowance: self.clone(),
            bytes,
        }
    }
}

/// A part of the allowance, given back when dropped.
#[derive(Debug)]
pub(crate) struct Held {
    allowance: Allowance,
    bytes: usize,
}

impl Held {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn set(&mut self, bytes: usize) {
        if bytes != self.bytes {
            let change = bytes.wrapping_sub(self.bytes);
            self.allowance.0.held_bytes.fetch_add(change, Relaxed);
            self.bytes = bytes;
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.set(0);
    }
}
