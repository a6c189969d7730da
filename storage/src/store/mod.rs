//! One shard's logs in one log directory, with their journals and the tasks that serve them.

mod checkpoint;
mod commit;
mod pace;
mod reserve;
mod upkeep;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use futures_util::lock::Mutex;
use futures_util::{StreamExt, TryStreamExt, stream};
use klamm_runtime::local::{Signal, Turn};
use klamm_runtime::{Core, Instant};

use self::commit::Lane;
use self::pace::Pace;
use crate::checkpoint_file::Checkpoint;
use crate::directory::LogDirectory;
use crate::disk::Disk;
use crate::error::{Result, StorageError};
use crate::journal::{Journal, JournalKind, ReplayStart};
use crate::log::Log;
use crate::names::{INCOMPLETE_FILE, LogName, StoreFiles};
use crate::options::{LogConfig, StoreOptions};
use crate::recovery::{self, CONCURRENT_LOGS};
use crate::rope::Gauge;
use crate::segment::Resources;
use crate::space::Reserve;

/// Things to do, and the way to wake whoever does them.
struct Worklist<T> {
    items: RefCell<VecDeque<T>>,
    signal: Signal,
}

impl<T> Default for Worklist<T> {
    fn default() -> Self {
        Self {
            items: RefCell::default(),
            signal: Signal::default(),
        }
    }
}

impl<T> Worklist<T> {
    fn push(&self, item: T) {
        self.items.borrow_mut().push_back(item);
        self.signal.notify();
    }

    fn pop(&self) -> Option<T> {
        self.items.borrow_mut().pop_front()
    }

    fn len(&self) -> usize {
        self.items.borrow().len()
    }

    async fn wait(&self, disk: &Disk) -> Result<()> {
        disk.wait_until(&self.signal, || self.len() > 0).await
    }

    /// Drops the items, and has waiters look at the disk's state.
    fn abandon(&self) {
        drop(self.items.take());
        self.signal.notify();
    }
}

/// What a store's logs and tasks share.
pub(crate) struct Shared {
    pub resources: Rc<Resources>,
    pub pace: Pace,
    options: StoreOptions,
    files: StoreFiles,
    nonce: u64,
    reserve: Reserve,
    /// The most that the reserve has had to cover since the last sweep.
    peak_needed_bytes: Cell<u64>,
    /// It has seen the disk full, and has yet to try for a reserve again.
    awaits_space: Cell<bool>,
    /// By [`JournalKind`].
    lanes: [Lane; 2],
    logs: RefCell<BTreeMap<u64, Log>>,
    last_log_id: Cell<u64>,
    changed: Worklist<Log>,
    promises: Worklist<Log>,
    upkeep: Worklist<Log>,
    /// Logs that hold memory or descriptors.
    warm: Worklist<Log>,
    checkpoint_turn: Turn,
    /// Unlike a [`Turn`], it wakes one waiter at a time, of what may be thousands.
    pub removal_turn: Mutex<()>,
    checkpoint_wanted: Signal,
    /// When the checkpoint task is going to look again.
    checkpoint_planned: Cell<Option<Instant>>,
    /// How many directories this run has made, and how many of those are known to be durable.
    directories_made: Cell<u64>,
    directories_linked: Cell<u64>,
    closing: Cell<bool>,
    may_lack_logs: Cell<bool>,
    /// Holds the lock for as long as any task could touch a file.
    _directory: LogDirectory,
}

/// Dropping a store that has not been closed is like killing the process: nothing durable is lost.
pub struct Store(Rc<Shared>);

impl Store {
    /// Recovers the shard's logs.
    pub async fn open(core: &Core, directory: &LogDirectory, shard: usize) -> Result<Self> {
        let (options, files) = (directory.options().clone(), directory.files(shard));
        let disk = Disk::new(core, directory.path(), options.direct, directory.space());
        let logs = recovery::recover(&disk, files, directory.shards(), &options).await?;
        let marker = disk.root.join(INCOMPLETE_FILE);
        let may_lack_logs = Cell::new(disk.read_file(&marker).await?.is_some());

        let nonce = core.random();
        let journal = |kind| Journal::new(kind, files, nonce, options.journal_file_bytes);
        let lanes = JournalKind::ALL.map(|kind| Lane::new(journal(kind)));
        lanes[JournalKind::Synced as usize]
            .journal
            .prepare(&disk)
            .await?;
        let replay = Some(ReplayStart {
            nonce,
            cursors: Default::default(),
        });
        let checkpoint = Checkpoint { replay, logs };
        checkpoint.write(&disk, files).await?;
        remove_journals(&disk, files, Some(files.journal(JournalKind::Synced, 0))).await?;

        disk.set_patient(true);
        let shared = Rc::new(Shared {
            resources: Rc::new(Resources {
                disk,
                held_bytes: Gauge::default(),
                uncommitted_bytes: Gauge::default(),
                behind_bytes: Gauge::default(),
                open_files: Gauge::default(),
                max_open_files: options.open_files,
            }),
            pace: Pace::new(&options),
            options,
            files,
            nonce,
            reserve: Reserve::new(shard),
            peak_needed_bytes: Cell::new(0),
            awaits_space: Cell::new(false),
            lanes,
            logs: RefCell::default(),
            last_log_id: Cell::new(checkpoint.logs.iter().map(|log| log.id).max().unwrap_or(0)),
            changed: Worklist::default(),
            promises: Worklist::default(),
            upkeep: Worklist::default(),
            warm: Worklist::default(),
            checkpoint_turn: Turn::default(),
            removal_turn: Mutex::default(),
            checkpoint_wanted: Signal::default(),
            checkpoint_planned: Cell::new(None),
            directories_made: Cell::new(0),
            directories_linked: Cell::new(0),
            closing: Cell::new(false),
            may_lack_logs,
            _directory: directory.clone(),
        });
        shared.suit_reserve().await?;
        for state in checkpoint.logs {
            let log = Log::new(&shared, state, 0);
            if let Some(damage) = log.failure() {
                tracing::error!("{} is offline: {damage}", log.name().directory_name());
            }
            shared.insert(&log);
        }
        shared.start_commits();
        shared.start_upkeep();
        shared.start(Shared::make_checkpoints);
        Ok(Self(shared))
    }

    /// Whether damage to a checkpoint or a journal may have taken whole logs. This lasts, over
    /// restarts too, until [`Self::note_lack_reported`].
    pub fn may_lack_logs(&self) -> bool {
        self.0.may_lack_logs.get()
    }

    pub async fn note_lack_reported(&self) -> Result<()> {
        let disk = self.0.disk();
        match self.0.may_lack_logs.take() {
            true => disk.remove_file(&disk.root.join(INCOMPLETE_FILE)).await,
            false => Ok(()),
        }
    }

    /// All logs, oldest first. Recovered ones have the default settings until they are configured.
    pub fn logs(&self) -> Vec<Log> {
        self.0.logs()
    }

    /// How long acknowledgements have been waiting for one write.
    pub fn stalled_for(&self) -> Duration {
        self.0.disk().stalled_for()
    }

    /// The memory that holds records, written or not.
    pub fn held_bytes(&self) -> usize {
        self.0.resources.held_bytes.get()
    }

    /// Makes an empty log, durably. An earlier log of the partition must have been deleted.
    pub async fn create(&self, name: LogName, config: LogConfig) -> Result<Log> {
        self.0.check_open()?;
        Log::create(&self.0, name, config).await
    }

    /// Waits until logs have failed or moved their durable offsets, and appends their ids.
    /// Dropping the future loses nothing.
    pub async fn changed(&self, ids: &mut Vec<u64>) {
        let changed = &self.0.changed;
        changed.signal.wait_until(|| changed.len() > 0).await;
        while let Some(log) = changed.pop() {
            log.listed().changed.set(false);
            ids.push(log.id());
        }
    }

    /// Puts everything in its segments, as Kafka's tools expect them, and removes the journals.
    pub async fn close(&self) -> Result<()> {
        let (shared, disk) = (&self.0, self.0.disk());
        shared.check_open()?;
        shared.closing.set(true);
        disk.set_patient(false);
        let _turn = shared.checkpoint_turn.take().await;
        stream::iter(shared.logs())
            .map(|log| async move { log.close().await })
            .buffer_unordered(CONCURRENT_LOGS)
            .try_collect::<()>()
            .await?;
        shared.checkpoint(None, CONCURRENT_LOGS).await?;
        let idle = || shared.lanes.iter().all(|lane| lane.journal.is_idle());
        disk.wait_until(&disk.progress, idle).await?;
        remove_journals(disk, shared.files, None).await?;
        disk.remove_file(&disk.root.join(shared.files.reserve()))
            .await?;
        disk.fail(StorageError::Gone);
        Ok(())
    }
}

impl Drop for Store {
    /// Logs and the store refer to each other, so the lists that hold logs are emptied here.
    fn drop(&mut self) {
        self.0.disk().fail(StorageError::Gone);
        self.0.abandon_work();
        self.0.changed.abandon();
        drop(self.0.logs.take());
    }
}

async fn remove_journals(disk: &Disk, files: StoreFiles, keep: Option<String>) -> Result<()> {
    for entry in disk.list(&disk.root).await? {
        let is_journal = |kind| files.journal_number(kind, &entry.name).is_some();
        if JournalKind::ALL.into_iter().any(is_journal) && keep.as_ref() != Some(&entry.name) {
            disk.remove_file(&disk.root.join(entry.name)).await?;
        }
    }
    Ok(())
}

impl Shared {
    pub fn disk(&self) -> &Disk {
        &self.resources.disk
    }

    pub fn core(&self) -> &Core {
        &self.disk().core
    }

    pub fn check_open(&self) -> Result<()> {
        match self.closing.get() {
            true => Err(StorageError::Gone),
            false => self.disk().check(),
        }
    }

    /// Runs a task that ends with the disk's failure, which [`Disk::fail`] has reported.
    fn start<F>(self: &Rc<Self>, task: impl FnOnce(Rc<Self>) -> F)
    where
        F: Future<Output = Result<()>> + 'static,
    {
        let task = task(Rc::clone(self));
        self.core().spawn(async move { drop(task.await) });
    }

    fn abandon_work(&self) {
        self.reserve.set_laden(self.disk(), false);
        for lane in &self.lanes {
            lane.abandon();
        }
        for list in [&self.promises, &self.upkeep, &self.warm] {
            list.abandon();
        }
        self.checkpoint_wanted.notify();
    }

    /// Puts a log on `list` unless `listed` says that it is there. A failed store lists nothing.
    fn enlist(&self, list: &Worklist<Log>, listed: &Cell<bool>, log: &Log) {
        if !listed.replace(true) && self.disk().check().is_ok() {
            list.push(log.clone());
        }
    }

    fn logs(&self) -> Vec<Log> {
        self.logs.borrow().values().cloned().collect()
    }

    pub fn next_log_id(&self) -> u64 {
        self.last_log_id.update(|id| id + 1);
        self.last_log_id.get()
    }

    pub fn insert(&self, log: &Log) {
        self.logs.borrow_mut().insert(log.id(), log.clone());
    }

    /// Forgets a deleted log, and removes the directory that it left in the background.
    pub fn remove(self: &Rc<Self>, log: &Log, retired: PathBuf) {
        self.logs.borrow_mut().remove(&log.id());
        self.start(async move |store| store.disk().remove_directory(&retired).await);
    }

    pub fn report_change(&self, log: &Log) {
        self.enlist(&self.changed, &log.listed().changed, log);
    }

    pub fn note_new_directory(&self) -> u64 {
        self.directories_made.update(|count| count + 1);
        self.directories_made.get()
    }

    /// Makes durable the directory for which [`Self::note_new_directory`] gave `serial`.
    pub async fn link_directory(&self, serial: u64) -> Result<()> {
        if self.directories_linked.get() < serial {
            let made = self.directories_made.get();
            self.disk().sync_directory(&self.disk().root).await?;
            self.directories_linked.update(|linked| linked.max(made));
        }
        Ok(())
    }
}
