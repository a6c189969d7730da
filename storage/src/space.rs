//! What the stores of one log directory know together of its free space.
//!
//! Records that only a journal holds still need room in their segments, and without it the node
//! could not even start. So each store holds a reserve file that grows with them. When the disk
//! fills, all reserves go and all stores refuse records, or one would take what another gave up.

use std::cell::Cell;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use klamm_runtime::{Instant, OpenOptions};

use crate::disk::Disk;
use crate::error::Result;

#[derive(Default)]
pub(crate) struct Space {
    /// By shard.
    reserves: Vec<PathBuf>,
    full: AtomicBool,
    /// How often the reserves have been given up.
    releases: AtomicU64,
    /// Operations that wait for space.
    waiting: AtomicUsize,
    /// Stores with many journaled records still to write.
    laden: AtomicUsize,
    /// When it last stopped being full; 0 for never.
    freed_nanos: AtomicU64,
}

/// Counts an operation as waiting for space.
pub(crate) struct Waiting<'a>(&'a Space);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.waiting.fetch_sub(1, Relaxed);
    }
}

impl Space {
    pub fn new(reserves: Vec<PathBuf>) -> Self {
        Self {
            reserves,
            ..Self::default()
        }
    }

    pub fn wait(&self) -> Waiting<'_> {
        self.waiting.fetch_add(1, Relaxed);
        Waiting(self)
    }
}

/// One store's reserve.
pub(crate) struct Reserve {
    shard: usize,
    /// Its size, and [`Space::releases`] when it was taken.
    taken: Cell<(u64, u64)>,
    is_laden: Cell<bool>,
}

impl Reserve {
    pub fn new(shard: usize) -> Self {
        Self {
            shard,
            taken: Cell::new((0, 0)),
            is_laden: Cell::new(false),
        }
    }

    pub fn bytes(&self, disk: &Disk) -> u64 {
        let (bytes, releases) = self.taken.get();
        if releases == disk.space.releases.load(Relaxed) {
            bytes
        } else {
            0
        }
    }

    /// While any store is laden, a full disk stays closed: the space that is free is that store's.
    pub fn set_laden(&self, disk: &Disk, is_laden: bool) {
        match (self.is_laden.replace(is_laden), is_laden) {
            (false, true) => drop(disk.space.laden.fetch_add(1, Relaxed)),
            (true, false) => drop(disk.space.laden.fetch_sub(1, Relaxed)),
            _ => {}
        }
    }

    /// Makes it this large. A full disk takes records again if that works with room to spare.
    pub async fn resize(&self, disk: &Disk, bytes: u64) -> Result<()> {
        let (space, path) = (&disk.space, &disk.space.reserves[self.shard]);
        let releases = space.releases.load(Relaxed);
        let is_calm = || {
            space.waiting.load(Relaxed) + space.laden.load(Relaxed) == 0
                && space.releases.load(Relaxed) == releases
        };
        if disk.is_full() && !is_calm() {
            return Ok(());
        }
        let take = async || {
            let file = disk.core.open(path, OpenOptions::CREATE).await?;
            let margin = if disk.is_full() { bytes / 4 + 1 } else { 0 };
            file.allocate(0, bytes + margin).await?;
            file.set_length(bytes).await
        };
        if disk
            .run_unless(ErrorKind::StorageFull, path, take)
            .await?
            .is_none()
        {
            disk.release_reserves().await;
            return Ok(());
        }
        self.taken.set((bytes, releases));
        if disk.is_full() && is_calm() {
            space
                .freed_nanos
                .store(disk.core.now().as_nanos().max(1), Relaxed);
            space.full.store(false, Relaxed);
            tracing::info!("{:?} has space again", disk.root);
        }
        Ok(())
    }
}

impl Disk {
    pub fn is_full(&self) -> bool {
        self.space.full.load(Relaxed)
    }

    /// When it last stopped being full.
    pub fn freed(&self) -> Option<Instant> {
        let nanos = self.space.freed_nanos.load(Relaxed);
        (nanos > 0).then(|| Instant::default() + Duration::from_nanos(nanos))
    }

    pub async fn release_reserves(&self) {
        if !self.space.full.swap(true, Relaxed) {
            tracing::warn!(
                "{:?} is full: refusing records until there is space",
                self.root
            );
        }
        self.trouble.notify();
        for path in &self.space.reserves {
            // Whether it was there or not, the retry shows whether there is space.
            let _ = self.core.remove_file(path).await;
        }
        self.space.releases.fetch_add(1, Relaxed);
    }
}
