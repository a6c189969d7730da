//! One store's way to its log directory, and the policy for errors there.
//!
//! A full disk gives up the reserves, refuses new records and retries. Any other error, and any
//! failed sync, is final: the kernel may have dropped the pages, so nothing can be promised again
//! before recovery has run.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use klamm_runtime::local::Signal;
use klamm_runtime::{
    Advice, BLOCK_BYTES, Core, DirectoryEntry, Durability, File, Instant, OpenOptions,
};

use crate::error::{Result, StorageError};
use crate::space::Space;

pub(crate) const COPY_BYTES: usize = 1 << 20;
const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// Linux's `ENFILE` and `EMFILE`, which pass once connections close.
const OUT_OF_DESCRIPTORS: [i32; 2] = [23, 24];

pub(crate) struct Disk {
    pub core: Core,
    pub root: PathBuf,
    pub direct: bool,
    /// Notified when the disk fills or fails.
    pub trouble: Signal,
    /// Notified when a write or a checkpoint has finished, or none ever will.
    pub progress: Signal,
    pub space: Arc<Space>,
    /// Whether operations wait for space. Starting and stopping do not.
    patient: Cell<bool>,
    /// The writes that acknowledgements wait for: how many began at each time.
    awaited: RefCell<BTreeMap<Instant, usize>>,
    failure: RefCell<Option<StorageError>>,
}

impl Disk {
    pub fn new(core: &Core, root: &Path, direct: bool, space: Arc<Space>) -> Self {
        Self {
            core: core.clone(),
            root: root.to_owned(),
            direct,
            trouble: Signal::default(),
            progress: Signal::default(),
            space,
            patient: Cell::new(false),
            awaited: RefCell::default(),
            failure: RefCell::new(None),
        }
    }

    /// The start of the smallest write that can hold `position`.
    pub fn round_down(&self, position: u64) -> u64 {
        if self.direct {
            position - position % BLOCK_BYTES as u64
        } else {
            position
        }
    }

    pub fn set_patient(&self, patient: bool) {
        self.patient.set(patient);
    }

    /// Runs a write that acknowledgements wait for, and says how long it took.
    pub async fn time<T>(&self, write: impl Future<Output = T>) -> (T, Duration) {
        let started = self.core.now();
        *self.awaited.borrow_mut().entry(started).or_default() += 1;
        let output = write.await;
        let mut awaited = self.awaited.borrow_mut();
        match awaited.get_mut(&started) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(awaited.remove(&started)),
        }
        (output, self.core.now() - started)
    }

    /// The age of the oldest such write. Waiting for space is no stall.
    pub fn stalled_for(&self) -> Duration {
        let oldest = self.awaited.borrow().keys().next().copied();
        let since = oldest.map(|oldest| oldest.max(self.freed().unwrap_or(oldest)));
        let since = since.filter(|_| !self.is_full());
        since.map_or(Duration::ZERO, |since| self.core.now() - since)
    }

    pub fn check(&self) -> Result<()> {
        self.failure.borrow().clone().map_or(Ok(()), Err)
    }

    /// Ends all work here. The first cause is the one that is kept and returned.
    pub fn fail(&self, error: StorageError) -> StorageError {
        if let Err(earlier) = self.check() {
            return earlier;
        }
        if self.patient.get() && error != StorageError::Gone {
            tracing::error!(
                "taking this shard's logs in {:?} offline: {error}",
                self.root
            );
        }
        self.failure.replace(Some(error.clone()));
        self.progress.notify();
        self.trouble.notify();
        error
    }

    /// Runs an operation that is safe to repeat, under the policy above.
    pub async fn run<T>(
        &self,
        path: &Path,
        operation: impl AsyncFn() -> io::Result<T>,
    ) -> Result<T> {
        // Also during a retry, or another store could take its reserve back first.
        let mut waiting = None;
        loop {
            self.check()?;
            let error = match operation().await {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            let full = error.kind() == ErrorKind::StorageFull;
            let passing = full
                || error
                    .raw_os_error()
                    .is_some_and(|code| OUT_OF_DESCRIPTORS.contains(&code));
            let first_try = waiting.replace(self.space.wait()).is_none();
            if !passing || !(first_try || self.patient.get()) {
                return Err(self.fail(StorageError::io(path, &error)));
            }
            if full {
                self.release_reserves().await;
            }
            if !first_try {
                self.core.sleep(RETRY_PAUSE).await;
            }
        }
    }

    /// As [`Self::run`], with `None` for an error of the `expected` kind.
    pub async fn run_unless<T>(
        &self,
        expected: ErrorKind,
        path: &Path,
        operation: impl AsyncFn() -> io::Result<T>,
    ) -> Result<Option<T>> {
        self.run(path, async || match operation().await {
            Err(error) if error.kind() == expected => Ok(None),
            result => result.map(Some),
        })
        .await
    }

    /// As [`Self::run_in_spare_space`], for one so small that a refusal shows the disk to be full.
    pub async fn run_if_room<T>(
        &self,
        path: &Path,
        operation: impl AsyncFn() -> io::Result<T>,
    ) -> Result<T> {
        let done = self.run_in_spare_space(path, operation).await;
        if matches!(done, Err(StorageError::Full)) && !self.is_full() {
            self.release_reserves().await;
        }
        done
    }

    /// Takes space before it is needed, if there is any to spare: the writes may fit where this does
    /// not.
    pub async fn allocate_ahead(&self, path: &Path, file: &File, range: Range<u64>) -> Result<()> {
        let allocate = async || file.allocate(range.start, range.end - range.start).await;
        match self.run_in_spare_space(path, allocate).await {
            Err(StorageError::Full) => Ok(()),
            done => done,
        }
    }

    pub async fn create(&self, path: &Path, direct: bool) -> Result<File> {
        let options = OpenOptions::CREATE.direct(direct);
        self.run(path, async || self.core.open(path, options).await)
            .await
    }

    /// `None` if there is no such file.
    pub async fn open(&self, path: &Path, options: OpenOptions) -> Result<Option<File>> {
        let open = async || self.core.open(path, options).await;
        self.run_unless(ErrorKind::NotFound, path, open).await
    }

    pub async fn read(&self, path: &Path, file: &File, at: u64, length: usize) -> Result<Bytes> {
        self.run(path, async || file.read_at(at, length).await)
            .await
    }

    pub async fn write(
        &self,
        path: &Path,
        file: &File,
        at: u64,
        parts: Vec<Bytes>,
        durability: Durability,
    ) -> Result<()> {
        self.run(path, async || {
            file.write_at(at, parts.clone(), durability).await
        })
        .await
    }

    /// Shortens a file that is longer than `length`.
    pub async fn cut(&self, path: &Path, file: &File, length: u64) -> Result<()> {
        self.run(path, async || match file.length().await? > length {
            true => file.set_length(length).await,
            false => Ok(()),
        })
        .await
    }

    /// Waits until `condition` holds, or the disk has failed.
    pub async fn wait_until(
        &self,
        signal: &Signal,
        mut condition: impl FnMut() -> bool,
    ) -> Result<()> {
        signal
            .wait_until(|| self.failure.borrow().is_some() || condition())
            .await;
        self.check()
    }

    pub async fn sync(&self, path: &Path, file: &File) -> Result<()> {
        self.check()?;
        file.sync()
            .await
            .map_err(|error| self.fail(StorageError::io(path, &error)))?;
        // Another task's sync of this file may have been told of the error instead.
        self.check()
    }

    /// Has later reads show what the disk holds. After a failed sync, Linux keeps the pages that it
    /// gave up on in its cache, where a restarted process would take them for written.
    pub async fn drop_cache(&self, path: &Path, file: &File) -> Result<()> {
        self.run(path, async || file.advise(Advice::DropCache).await)
            .await
    }

    pub async fn sync_directory(&self, path: &Path) -> Result<()> {
        self.run(path, async || match self.core.sync_directory(path).await {
            // Unlike running out of descriptors, this must not be retried.
            Err(error) if error.kind() == ErrorKind::StorageFull => Err(io::Error::other(error)),
            result => result,
        })
        .await
    }

    /// `None` if there is no such file.
    pub async fn read_file(&self, path: &Path) -> Result<Option<Bytes>> {
        let Some(file) = self.open(path, OpenOptions::READ).await? else {
            return Ok(None);
        };
        let length = self.run(path, async || file.length().await).await?;
        self.read(path, &file, 0, length as usize).await.map(Some)
    }

    /// Sets a file's contents, without syncing.
    pub async fn write_file(&self, path: &Path, contents: Bytes) -> Result<File> {
        let file = self.create(path, false).await?;
        let length = contents.len() as u64;
        self.write(path, &file, 0, vec![contents], Durability::Unsynced)
            .await?;
        self.cut(path, &file, length).await?;
        Ok(file)
    }

    /// Makes `to` a synced copy of the first `limit` bytes of `from`. Its name is not synced. A
    /// running store gives up on a full disk, and leaves no part of the copy.
    pub async fn copy(&self, from: &Path, limit: u64, to: &Path) -> Result<()> {
        let source = self.open(from, OpenOptions::READ).await?;
        let source = source.ok_or_else(|| StorageError::damaged(from, "it is missing"))?;
        self.remove_file(to).await?;
        let target = self.create(to, false).await?;
        let mut position = 0;
        loop {
            let length = (limit - position).min(COPY_BYTES as u64) as usize;
            let bytes = self.read(from, &source, position, length).await?;
            if bytes.is_empty() {
                return self.sync(to, &target).await;
            }
            let write = async || {
                (target.write_at(position, vec![bytes.clone()], Durability::Unsynced)).await
            };
            let written = match self.patient.get() {
                true => self.run_in_spare_space(to, write).await,
                false => self.run(to, write).await,
            };
            if written == Err(StorageError::Full) {
                self.remove_file(to).await?;
            }
            written?;
            position += bytes.len() as u64;
        }
    }

    /// Whether `from` existed.
    pub async fn rename(&self, from: &Path, to: &Path) -> Result<bool> {
        let rename = async || self.core.rename(from, to).await;
        Ok(self
            .run_unless(ErrorKind::NotFound, from, rename)
            .await?
            .is_some())
    }

    /// Whether the directory is new.
    pub async fn create_directory(&self, path: &Path) -> Result<bool> {
        let create = async || self.core.create_directory(path).await;
        Ok(self
            .run_unless(ErrorKind::AlreadyExists, path, create)
            .await?
            .is_some())
    }

    /// Empty if there is no such directory.
    pub async fn list(&self, path: &Path) -> Result<Vec<DirectoryEntry>> {
        let list = async || self.core.list_directory(path).await;
        Ok(self
            .run_unless(ErrorKind::NotFound, path, list)
            .await?
            .unwrap_or_default())
    }

    /// Removes a file, if it is there.
    pub async fn remove_file(&self, path: &Path) -> Result<()> {
        let remove = async || self.core.remove_file(path).await;
        self.run_unless(ErrorKind::NotFound, path, remove)
            .await
            .map(drop)
    }

    /// For a file that may be large, and that no recovery would read even if it came back.
    pub async fn discard_file(&self, path: &Path) -> Result<()> {
        let discard = async || self.core.discard_file(path).await;
        let discarded = self.run_unless(ErrorKind::NotFound, path, discard);
        discarded.await.map(drop)
    }

    /// Removes a deleted partition's directory. What someone else has put there in directories of
    /// their own stays.
    pub async fn remove_directory(&self, path: &Path) -> Result<()> {
        let entries = self.list(path).await?;
        for entry in entries.iter().filter(|entry| !entry.is_directory) {
            self.discard_file(&path.join(&entry.name)).await?;
        }
        if let Err(error) = self.core.remove_directory(path).await {
            tracing::warn!("could not remove {path:?}: {error}");
        }
        Ok(())
    }
}
