//! What the stores of one log directory know together of its free space.
//!
//! Records that only a journal holds still need room in their segments, and without it the node
//! could not even start. So each store holds a reserve file that grows with them. When the disk
//! fills, all reserves go and all stores refuse records, or one would take what another gave up.
//! Nor may anything have that space which can do without, even if it was already on its way.

use std::cell::Cell;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use klamm_runtime::{Instant, OpenOptions};

use crate::disk::Disk;
use crate::error::{Result, StorageError};

/// How often a release looks whether other cores' operations have ended.
const RELEASE_PAUSE: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(crate) struct Space {
    /// By shard.
    reserves: Vec<PathBuf>,
    full: AtomicBool,
    /// How often the reserves have been given up.
    releases: AtomicU64,
    /// Operations that wait for space.
    waiting: AtomicUsize,
    /// Operations in flight that must end before the reserves go.
    sparing: AtomicUsize,
    /// Stores with many journaled records still to write.
    laden: AtomicUsize,
    /// When it last stopped being full; 0 for never.
    freed_nanos: AtomicU64,
}

/// Adds one to a count while it lives.
pub(crate) struct Counted<'a>(&'a AtomicUsize);

impl<'a> Counted<'a> {
    fn new(count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, SeqCst);
        Self(count)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

impl Space {
    pub fn new(reserves: Vec<PathBuf>) -> Self {
        Self {
            reserves,
            ..Self::default()
        }
    }

    pub fn wait(&self) -> Counted<'_> {
        Counted::new(&self.waiting)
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
        if releases == disk.space.releases.load(SeqCst) {
            bytes
        } else {
            0
        }
    }

    /// While any store is laden, a full disk stays closed: the space that is free is that store's.
    pub fn set_laden(&self, disk: &Disk, is_laden: bool) {
        match (self.is_laden.replace(is_laden), is_laden) {
            (false, true) => drop(disk.space.laden.fetch_add(1, SeqCst)),
            (true, false) => drop(disk.space.laden.fetch_sub(1, SeqCst)),
            _ => {}
        }
    }

    /// Makes it this large. A full disk takes records again if that works with room to spare.
    pub async fn resize(&self, disk: &Disk, bytes: u64) -> Result<()> {
        let (space, path) = (&disk.space, &disk.space.reserves[self.shard]);
        let is_calm = || space.waiting.load(SeqCst) + space.laden.load(SeqCst) == 0;
        let take = async || {
            let _sparing = Counted::new(&space.sparing);
            let was_full = disk.is_full();
            if was_full && !is_calm() {
                return Ok(());
            }
            let releases = space.releases.load(SeqCst);
            let file = disk.core.open(path, OpenOptions::CREATE).await?;
            let margin = if was_full { bytes / 4 + 1 } else { 0 };
            file.allocate(0, bytes + margin).await?;
            file.set_length(bytes).await?;
            self.taken.set((bytes, releases));
            if was_full && is_calm() {
                let now_nanos = disk.core.now().as_nanos();
                space.freed_nanos.store(now_nanos.max(1), SeqCst);
                space.full.store(false, SeqCst);
                tracing::info!("{:?} has space again", disk.root);
            }
            Ok(())
        };
        let taken = disk.run_unless(ErrorKind::StorageFull, path, take).await?;
        if taken.is_none() {
            disk.release_reserves().await;
        }
        Ok(())
    }
}

impl Disk {
    pub fn is_full(&self) -> bool {
        self.space.full.load(SeqCst)
    }

    /// When it last stopped being full.
    pub fn freed(&self) -> Option<Instant> {
        let nanos = self.space.freed_nanos.load(SeqCst);
        (nanos > 0).then(|| Instant::default() + Duration::from_nanos(nanos))
    }

    /// As [`Self::run`], for an operation that nothing depends on. Where only the reserves could
    /// make room for it, it is refused with [`StorageError::Full`].
    pub async fn run_in_spare_space<T>(
        &self,
        path: &Path,
        operation: impl AsyncFn() -> io::Result<T>,
    ) -> Result<T> {
        let attempt = async || {
            let _sparing = Counted::new(&self.space.sparing);
            match self.is_full() {
                true => Err(ErrorKind::StorageFull.into()),
                false => operation().await,
            }
        };
        let done = self.run_unless(ErrorKind::StorageFull, path, attempt);
        done.await?.ok_or(StorageError::Full)
    }

    pub async fn release_reserves(&self) {
        let _waiting = self.space.wait();
        loop {
            if !self.space.full.swap(true, SeqCst) {
                tracing::warn!(
                    "{:?} is full: refusing records until there is space",
                    self.root
                );
            }
            self.trouble.notify();
            // A resize that had not seen this wait may have just opened the disk again.
            if self.space.sparing.load(SeqCst) == 0 && self.is_full() {
                break;
            }
            self.core.sleep(RELEASE_PAUSE).await;
        }
        for path in &self.space.reserves {
            // Whether it was there or not, the retry shows whether there is space.
            let _ = self.core.remove_file(path).await;
        }
        self.space.releases.fetch_add(1, SeqCst);
    }
}
