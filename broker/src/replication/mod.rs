//! Replication on one shard: its links to leaders and followers, and its timed work.
//!
//! [`isr`] and [`history`] decide, a partition applies that to its log, and the links carry it.
//! `docs/replication.md` describes the exchange. A partition on which nothing happens is on no
//! list here, and a shard without replicated partitions has no link and no timer.

mod entry;
mod feed;
pub mod history;
pub mod isr;
mod link;
mod petitions;
#[cfg(test)]
mod tests;
mod upstream;
pub mod wire;

use std::cell::{Cell, Ref, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use indexmap::IndexMap;
use klamm_controller::Image;
use klamm_runtime::local::Signal;
use slab::Slab;

pub use self::entry::enter;
pub use self::feed::Mailbox;
pub use self::link::LinkError;
pub use self::upstream::Upstream;
use crate::shard::{Partition, Shard};

/// How often unsettled partitions look at the time: for lag, timeouts and retries.
const REVIEW_INTERVAL: Duration = Duration::from_millis(100);
/// Beside the budget for requests, copied records that are not synced yet may take this part of as
/// much again. It is divided among the other brokers.
const MEMORY_SHARE: usize = 2;
const WINDOW_BYTES: std::ops::RangeInclusive<usize> = 64 * 1024..=16 << 20;

/// By the number of a stream.
type Table<T> = IndexMap<u64, T, foldhash::fast::FixedState>;

/// Partitions that wait for a task, each at most once.
pub struct Worklist {
    is_listed: fn(&Partition) -> &Cell<bool>,
    partitions: RefCell<VecDeque<Rc<Partition>>>,
    signal: Signal,
}

impl Worklist {
    fn new(is_listed: fn(&Partition) -> &Cell<bool>) -> Self {
        Self {
            is_listed,
            partitions: RefCell::default(),
            signal: Signal::default(),
        }
    }

    pub fn add(&self, partition: &Rc<Partition>) {
        if !(self.is_listed)(partition).replace(true) {
            self.partitions.borrow_mut().push_back(Rc::clone(partition));
            self.signal.notify();
        }
    }

    async fn wait(&self) {
        let has_any = || !self.partitions.borrow().is_empty();
        self.signal.wait_until(has_any).await;
    }

    fn take(&self, most: usize) -> Vec<Rc<Partition>> {
        let mut partitions = self.partitions.borrow_mut();
        let count = most.min(partitions.len());
        let taken = partitions.drain(..count);
        taken
            .inspect(|it| (self.is_listed)(it).set(false))
            .collect()
    }
}

pub struct Replication {
    /// The newest, which clients may not have been shown yet.
    image: RefCell<Image>,
    memory_bytes: usize,
    /// Partitions in which time alone may change something.
    pub unsettled: Worklist,
    pub petitioners: Worklist,
    feeds: RefCell<Slab<Rc<Mailbox>>>,
    upstreams: RefCell<BTreeMap<upstream::Source, Rc<Upstream>>>,
    /// What other brokers have said of their number of shards.
    shard_counts: RefCell<BTreeMap<i32, u16>>,
    last_stream: Cell<u64>,
}

impl Replication {
    pub fn new(budget_bytes: usize) -> Self {
        Self {
            image: RefCell::default(),
            memory_bytes: budget_bytes / MEMORY_SHARE,
            unsettled: Worklist::new(|partition| &partition.is_unsettled),
            petitioners: Worklist::new(|partition| &partition.is_petitioning),
            feeds: RefCell::default(),
            upstreams: RefCell::default(),
            shard_counts: RefCell::default(),
            last_stream: Cell::new(0),
        }
    }

    pub fn start(shard: &Rc<Shard>) {
        shard.core.spawn(petitions::run(Rc::clone(shard)));
        let shard = Rc::clone(shard);
        shard.core.clone().spawn(async move {
            loop {
                shard.replication.unsettled.wait().await;
                shard.core.sleep(REVIEW_INTERVAL).await;
                for partition in shard.replication.unsettled.take(usize::MAX) {
                    partition.review(&shard);
                    shard.core.yield_if_needed().await;
                }
            }
        });
    }

    pub fn image(&self) -> Ref<'_, Image> {
        self.image.borrow()
    }

    /// Called before the partitions hear of the image.
    pub fn set_image(&self, image: &Image) {
        self.image.replace(image.clone());
    }

    /// Has the links look again at what they could not do, once roles or brokers have changed.
    pub fn wake_links(&self) {
        (self.feeds.borrow().iter()).for_each(|(_, it)| it.note_image());
        (self.upstreams.borrow().values()).for_each(|it| it.note_image());
    }

    /// Whether a broker may join an ISR with what it has copied under `broker_epoch`.
    pub fn is_active(&self, id: i32, broker_epoch: u64) -> bool {
        (self.image().broker(id)).is_some_and(|it| it.is_active() && it.epoch == broker_epoch)
    }

    fn is_outdated(&self, id: i32, broker_epoch: u64) -> bool {
        (self.image().broker(id)).is_some_and(|it| it.epoch > broker_epoch)
    }

    /// The bytes of records that a leader may have sent on one link and not seen synced.
    fn window_bytes(&self) -> u64 {
        let others = self.image().brokers().count().saturating_sub(1).max(1);
        (self.memory_bytes / others).clamp(*WINDOW_BYTES.start(), *WINDOW_BYTES.end()) as u64
    }
}
