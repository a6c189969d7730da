//! A shard's stores, one in each log directory, and which partition each log belongs to.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use indexmap::IndexMap;
use klamm_controller::{LogHealth, PartitionId};
use klamm_runtime::Core;
use klamm_storage::{Log, LogConfig, LogDirectory, LogName, StorageError, Store};
use uuid::Uuid;

use super::{Partition, Shard};
use crate::control::{Holding, Holdings};

struct Directory {
    store: Store,
    /// By the id of the log.
    partitions: RefCell<IndexMap<u64, Rc<Partition>, foldhash::fast::FixedState>>,
    being_created: Cell<usize>,
}

pub struct Stores {
    directories: Vec<Directory>,
    /// Recovered logs that no partition has claimed yet, with their directories.
    unclaimed: RefCell<BTreeMap<(Uuid, i32), (usize, Log)>>,
    /// Spreads different shards' first logs over the directories.
    first_choice: usize,
}

impl Stores {
    pub async fn open(
        core: &Core,
        directories: &[LogDirectory],
        shard: usize,
    ) -> Result<Self, StorageError> {
        let opening = directories.iter().map(|it| Store::open(core, it, shard));
        let stores = try_join_all(opening).await?;
        let mut unclaimed = BTreeMap::<_, (usize, Log)>::new();
        for (index, store) in stores.iter().enumerate() {
            for log in store.logs() {
                let key = (log.name().topic_id, log.name().partition);
                let Some((other, earlier)) = unclaimed.insert(key, (index, log.clone())) else {
                    continue;
                };
                // A creation that failed in one directory, and was done again in another, may have
                // reached the disk all the same.
                let is_unused = |log: &Log| log.end_offset() == 0 && log.failure().is_none();
                if is_unused(&earlier) {
                    earlier.delete().await?;
                } else if is_unused(&log) {
                    log.delete().await?;
                    unclaimed.insert(key, (other, earlier));
                } else {
                    let LogName {
                        topic, partition, ..
                    } = log.name();
                    let other = directories[other].path().display();
                    return Err(StorageError::Refused {
                        path: directories[index].path().to_owned(),
                        reason: format!("it holds {topic}-{partition}, and so does {other}"),
                    });
                }
            }
        }
        let directory = |store| Directory {
            store,
            partitions: RefCell::default(),
            being_created: Cell::new(0),
        };
        Ok(Self {
            first_choice: shard % stores.len(),
            directories: stores.into_iter().map(directory).collect(),
            unclaimed: RefCell::new(unclaimed),
        })
    }

    /// Takes out the recovered logs that are not `wanted`.
    pub fn take_strays(&self, wanted: impl Fn(&LogName) -> bool) -> Vec<Log> {
        let mut unclaimed = self.unclaimed.borrow_mut();
        let strays = unclaimed.extract_if(.., |_, (_, log)| !wanted(log.name()));
        strays.map(|(_, (_, log))| log).collect()
    }

    /// A partition over its recovered log, or else over a new one in the emptiest directory.
    pub async fn open_partition(
        &self,
        name: LogName,
        config: LogConfig,
    ) -> Result<Rc<Partition>, StorageError> {
        let recovered = self
            .unclaimed
            .borrow_mut()
            .remove(&(name.topic_id, name.partition));
        let (directory, log) = match recovered {
            Some((index, log)) => (&self.directories[index], log),
            None => self.create(name, config).await?,
        };
        // The registration that came before this shard's first image has told of it.
        log.note_loss_reported();
        let id = log.id();
        let partition = Rc::new(Partition::new(partition_id(log.name()), Some(log)));
        directory
            .partitions
            .borrow_mut()
            .insert(id, Rc::clone(&partition));
        Ok(partition)
    }

    /// Tries each directory, so that one that is full or has failed does not stop new topics.
    async fn create(
        &self,
        name: LogName,
        config: LogConfig,
    ) -> Result<(&Directory, Log), StorageError> {
        let mut choices: Vec<_> = self.directories.iter().collect();
        choices.rotate_left(self.first_choice);
        choices.sort_by_key(|it| it.partitions.borrow().len() + it.being_created.get());
        let mut failure = StorageError::Gone;
        for directory in choices {
            directory.being_created.update(|count| count + 1);
            let created = directory.store.create(name.clone(), config).await;
            directory.being_created.update(|count| count - 1);
            match created {
                Ok(log) => return Ok((directory, log)),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// Stops telling a partition about its log.
    pub fn forget(&self, partition: &Rc<Partition>) {
        let Some(id) = partition.log().map(Log::id) else {
            return;
        };
        for directory in &self.directories {
            let mut partitions = directory.partitions.borrow_mut();
            if partitions
                .get(&id)
                .is_some_and(|it| Rc::ptr_eq(it, partition))
            {
                partitions.swap_remove(&id);
            }
        }
    }

    pub fn holdings(&self) -> Holdings {
        let directories = self.directories.iter().enumerate();
        let logs =
            directories.flat_map(|(at, it)| it.store.logs().into_iter().map(move |log| (at, log)));
        let holdings = logs.map(|(directory, log)| Holding {
            partition: partition_id(log.name()),
            directory,
            health: match log.failure() {
                Some(_) => LogHealth::Damaged,
                None if log.may_have_lost_records() || log.is_repaired() => LogHealth::Doubtful,
                None => LogHealth::Intact,
            },
        });
        Holdings {
            logs: holdings.collect(),
            is_incomplete: self.directories.iter().any(|it| it.store.may_lack_logs()),
        }
    }

    /// For when the broker has registered with its [`Self::holdings`].
    pub async fn note_holdings_reported(&self) {
        for directory in &self.directories {
            // The store has logged a failure, and the next start says the same again.
            drop(directory.store.note_lack_reported().await);
        }
    }

    pub fn stalled_for(&self) -> Duration {
        let stores = self.directories.iter();
        stores
            .map(|it| it.store.stalled_for())
            .max()
            .unwrap_or_default()
    }

    pub fn held_bytes(&self) -> usize {
        let stores = self.directories.iter();
        stores.map(|it| it.store.held_bytes()).sum()
    }

    pub async fn close(&self) -> Result<(), StorageError> {
        let closing = self.directories.iter().map(|it| it.store.close());
        join_all(closing).await.into_iter().collect()
    }
}

fn partition_id(name: &LogName) -> PartitionId {
    PartitionId::new(name.topic_id, name.partition)
}

impl Shard {
    /// Tells partitions of each commit.
    pub(super) fn follow_commits(self: &Rc<Self>) {
        for index in 0..self.stores.directories.len() {
            let shard = Rc::clone(self);
            self.core.spawn(async move {
                let directory = &shard.stores.directories[index];
                let mut ids = Vec::new();
                loop {
                    directory.store.changed(&mut ids).await;
                    let partitions = directory.partitions.borrow();
                    for partition in ids.drain(..).filter_map(|id| partitions.get(&id)) {
                        partition.log_changed(&shard);
                    }
                }
            });
        }
    }
}
