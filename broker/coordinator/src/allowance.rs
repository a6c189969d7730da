//! The limit on the memory that clients can make a node's coordinators hold.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use crate::{Map, Set};

/// Shared by all the coordinators of a node. Once it is spent, commands that would add to it are
/// refused. Replay is never refused, so a log always loads.
#[derive(Clone, Debug)]
pub struct Allowance(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    limit_bytes: usize,
    held_bytes: AtomicUsize,
    has_warned: AtomicBool,
}

impl Allowance {
    pub fn new(limit_bytes: usize) -> Self {
        Self(Arc::new(Shared {
            limit_bytes,
            held_bytes: AtomicUsize::new(0),
            has_warned: AtomicBool::new(false),
        }))
    }

    pub fn held_bytes(&self) -> usize {
        self.0.held_bytes.load(Relaxed)
    }

    /// For a new group, member or offset. These leave the last eighth to the groups that exist.
    pub(crate) fn has_room_for(&self, bytes: usize) -> bool {
        self.fits(bytes, self.0.limit_bytes / 8 * 7)
    }

    /// For what a member that is already in needs to go on: a longer subscription or assignment.
    pub(crate) fn has_room_to_grow(&self, bytes: usize) -> bool {
        self.fits(bytes, self.0.limit_bytes)
    }

    fn fits(&self, bytes: usize, limit_bytes: usize) -> bool {
        if bytes == 0 {
            return true;
        }
        let held_bytes = self.held_bytes();
        let fits = held_bytes.saturating_add(bytes) <= limit_bytes;
        if !fits && !self.0.has_warned.swap(true, Relaxed) {
            tracing::warn!(
                "groups and offsets hold {held_bytes} of the {} bytes that they may, so a request \
                 for {bytes} more was refused; delete unused groups or give the node more memory",
                self.0.limit_bytes
            );
        } else if fits && held_bytes < limit_bytes / 2 {
            self.0.has_warned.store(false, Relaxed);
        }
        fits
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

/// A collection whose spare room the allowance does not count.
pub(crate) trait Trim {
    /// Gives that room back if it is most of the collection. Call it after each removal.
    fn trim(&mut self);
}

macro_rules! impl_trim {
    ($collection:ident<$($parameter:ident),+>) => {
        impl<$($parameter),+> Trim for $collection<$($parameter),+> {
            fn trim(&mut self) {
                if self.len() * 4 < self.capacity() {
                    self.shrink_to_fit();
                }
            }
        }
    };
}
impl_trim!(Map<K, V>);
impl_trim!(Set<T>);
impl_trim!(Vec<T>);
