//! Until when the controller will not fence this broker for silence. Shards only read it.
//!
//! Nothing that is acknowledged by all in-sync replicas depends on it. It only limits how long a
//! broker that was cut off goes on acknowledging alone.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use klamm_runtime::Instant;

#[derive(Clone, Default)]
pub(super) struct Lease(Arc<AtomicU64>);

impl Lease {
    pub const NONE: Instant = Instant::from_nanos(0);
    pub const ENDLESS: Instant = Instant::from_nanos(u64::MAX);

    pub fn holds_at(&self, now: Instant) -> bool {
        now.as_nanos() < self.0.load(Ordering::Relaxed)
    }

    pub fn set_end(&self, end: Instant) {
        self.0.store(end.as_nanos(), Ordering::Relaxed);
    }
}
