//! The purgatory of fetches: who wants to hear when a partition changes.
//!
//! A watch is set when a partition is read, and fires once. So a commit costs only as much as
//! there are fetchers that have seen the partition since the commit before.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use indexmap::IndexMap;
use klamm_runtime::local::Signal;

use super::Shard;
use super::peers::Message;

/// Names an [`Inbox`] on any shard. Never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Watcher {
    shard: usize,
    number: u64,
}

pub struct Watch {
    pub watcher: Watcher,
    /// The watcher's own name for the partition.
    pub slot: usize,
}

/// The watches on one partition.
#[derive(Default)]
pub struct WatchList(RefCell<IndexMap<Watcher, usize, foldhash::fast::FixedState>>);

impl WatchList {
    pub fn add(&self, watch: Watch) {
        self.0.borrow_mut().insert(watch.watcher, watch.slot);
    }

    pub fn remove(&self, watcher: Watcher) {
        self.0.borrow_mut().swap_remove(&watcher);
    }

    pub fn fire(&self, shard: &Shard) {
        let mut watches = self.0.borrow_mut();
        if watches.is_empty() {
            return;
        }
        for (watcher, slot) in watches.drain(..) {
            let watch = Watch { watcher, slot };
            if watcher.shard == shard.index {
                shard.watchers.report(watch);
            } else {
                shard.peers.send(watcher.shard, Message::Changed(watch));
            }
        }
    }
}

/// Where one watcher's fired watches collect.
pub struct Inbox {
    pub watcher: Watcher,
    pub changed_slots: RefCell<Vec<usize>>,
    pub signal: Signal,
}

/// The inboxes on one shard.
pub struct Watchers {
    shard: usize,
    opened: Cell<u64>,
    inboxes: RefCell<BTreeMap<u64, Rc<Inbox>>>,
}

impl Watchers {
    pub fn new(shard: usize) -> Self {
        Self {
            shard,
            opened: Cell::new(0),
            inboxes: RefCell::default(),
        }
    }

    pub fn open(&self) -> Rc<Inbox> {
        let number = self.opened.replace(self.opened.get() + 1);
        let inbox = Rc::new(Inbox {
            watcher: Watcher {
                shard: self.shard,
                number,
            },
            changed_slots: RefCell::default(),
            signal: Signal::default(),
        });
        self.inboxes.borrow_mut().insert(number, Rc::clone(&inbox));
        inbox
    }

    pub fn close(&self, inbox: &Inbox) {
        self.inboxes.borrow_mut().remove(&inbox.watcher.number);
    }

    pub(super) fn report(&self, watch: Watch) {
        if let Some(inbox) = self.inboxes.borrow().get(&watch.watcher.number) {
            inbox.changed_slots.borrow_mut().push(watch.slot);
            inbox.signal.notify();
        }
    }
}
