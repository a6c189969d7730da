//! A machine's disk: operations in flight, their latencies and faults, and what a crash leaves.
//!
//! An operation takes effect when it completes, and operations complete in any order. Nothing is
//! durable unless the seam promises that it is.

mod content;
mod controls;
mod file;
mod inode;
mod names;
mod rule;
mod tree;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::pending;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::Duration;

use klamm_runtime::backend::Operation;
use klamm_runtime::local::Signal;

pub(crate) use self::file::read_range;
pub use self::rule::{Effect, Kind, Request, Rule};
use self::tree::Tree;
use crate::scheduler::Scheduler;
use crate::{Crash, Random};

/// The unit that a torn write leaves either old or new.
const SECTOR_BYTES: u64 = 512;

/// How an operation ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fate {
    Done,
    DoneUnsynced,
    Failed(ErrorKind),
    /// The process died meanwhile.
    Interrupted,
}

/// Decides which of some unsynced changes reach the disk.
struct Survival<'a> {
    random: &'a Random,
    percent: u64,
}

impl<'a> Survival<'a> {
    fn draw(random: &'a Random) -> Self {
        let percent = random.pick(&[0, 0, 30, 50, 70, 95, 100]);
        Self { random, percent }
    }

    fn keeps(&self) -> bool {
        self.random.between(1..=100) <= self.percent
    }

    /// Whether a write is decided sector by sector.
    fn tears(&self) -> bool {
        (1..100).contains(&self.percent) && self.random.one_in(2)
    }
}

struct State {
    scheduler: Rc<Scheduler>,
    latencies: Random,
    faults: Random,
    typical_latency: Duration,
    tree: RefCell<Tree>,
    in_flight: RefCell<BTreeMap<u64, Finish>>,
    rules: RefCell<Vec<Rule>>,
    due_crash: Cell<Option<Crash>>,
    capacity_bytes: Cell<Option<u64>>,
    refuses_direct: Cell<bool>,
    torn_writes: Cell<u64>,
    locks: RefCell<BTreeMap<PathBuf, Weak<()>>>,
    /// Held by each open file of the present process, and replaced when that dies.
    process: RefCell<Arc<()>>,
    /// Those that the present process has opened.
    descriptors: RefCell<Vec<Weak<file::Descriptor>>>,
}

type Finish = Box<dyn FnOnce(&Disk, Fate)>;

#[derive(Clone)]
pub struct Disk(Rc<State>);

impl Disk {
    pub(crate) fn new(scheduler: Rc<Scheduler>, random: Random) -> Self {
        Self(Rc::new(State {
            scheduler,
            typical_latency: Duration::from_micros(random.pick(&[20, 100, 400])),
            latencies: random.fork(),
            faults: random,
            tree: RefCell::default(),
            in_flight: RefCell::default(),
            rules: RefCell::default(),
            due_crash: Cell::default(),
            capacity_bytes: Cell::default(),
            refuses_direct: Cell::default(),
            torn_writes: Cell::default(),
            locks: RefCell::default(),
            process: RefCell::default(),
            descriptors: RefCell::default(),
        }))
    }

    /// Begins an operation. `finish` is called once, whether or not anybody still waits.
    fn submit<T: 'static>(
        &self,
        request: Request,
        finish: impl FnOnce(&Self, Fate) -> io::Result<T> + 'static,
    ) -> Operation<'static, T> {
        let scheduler = &self.0.scheduler;
        scheduler.record(&request);
        let id = scheduler.new_id();
        let Request {
            kind, path, range, ..
        } = &request;
        tracing::trace!(id, ?path, ?range, "{kind:?}");

        let slot = Rc::new((Cell::new(None), Signal::default()));
        let filled = Rc::clone(&slot);
        let finish = move |disk: &Self, fate| {
            let result = finish(disk, fate);
            let (at, error) = (disk.0.scheduler.elapsed(), result.as_ref().err());
            tracing::trace!(id, ?at, ?error, "{fate:?}");
            if fate != Fate::Interrupted {
                filled.0.set(Some(result));
                filled.1.notify();
            }
        };
        self.0.in_flight.borrow_mut().insert(id, Box::new(finish));

        let (mut fate, mut held_by) = (Fate::Done, None);
        self.0.rules.borrow_mut().retain(|rule| !rule.is_lifted());
        let rules = self.0.rules.borrow().clone();
        for rule in rules.into_iter().filter(|rule| rule.applies_to(&request)) {
            match rule.effect() {
                Effect::Hold => held_by = Some(rule),
                Effect::Fail(error) => fate = Fate::Failed(error),
                Effect::SkipSync if fate == Fate::Done => fate = Fate::DoneUnsynced,
                Effect::SkipSync | Effect::None => {}
                Effect::Crash(crash) => self.0.due_crash.set(Some(crash)),
            }
        }
        let disk = self.clone();
        match held_by {
            Some(rule) => rule.on_lift(move || disk.complete_later(id, fate)),
            None => disk.complete_later(id, fate),
        }
        Box::pin(async move { slot.1.wait_for(|| slot.0.take()).await })
    }

    /// Begins an operation that happens wholly or not at all.
    fn submit_atomic<T: 'static>(
        &self,
        request: Request,
        effect: impl FnOnce(&Self) -> io::Result<T> + 'static,
    ) -> Operation<'static, T> {
        self.submit(request, |disk, fate| match fate {
            Fate::Failed(error) => Err(error.into()),
            Fate::Interrupted if disk.0.faults.one_in(2) => Err(ErrorKind::Interrupted.into()),
            _ => effect(disk),
        })
    }

    fn complete_later(self, id: u64, fate: Fate) {
        let scheduler = Rc::clone(&self.0.scheduler);
        let time = scheduler.now() + self.0.latencies.latency(self.0.typical_latency);
        scheduler.call_at(time, move || {
            let finish = self.0.in_flight.borrow_mut().remove(&id);
            if let Some(finish) = finish {
                finish(&self, fate);
            }
        });
    }

    /// Never ends, and does nothing, for a process that has died.
    fn for_process<T: 'static>(
        &self,
        process: &Arc<()>,
        begin: impl FnOnce() -> Operation<'static, T>,
    ) -> Operation<'static, T> {
        if !Arc::ptr_eq(process, &self.0.process.borrow()) {
            return Box::pin(pending());
        }
        begin()
    }

    fn free_bytes(&self) -> u64 {
        self.0.capacity_bytes.get().map_or(u64::MAX, |capacity| {
            capacity.saturating_sub(self.0.tree.borrow().used_bytes())
        })
    }

    pub(crate) fn take_due_crash(&self) -> Option<Crash> {
        self.0.due_crash.take()
    }

    pub(crate) fn crash(&self, crash: Crash) {
        for finish in self.0.in_flight.take().into_values() {
            finish(self, Fate::Interrupted);
        }
        self.0.process.take();
        self.0.descriptors.take();
        self.0.locks.take();
        self.0.due_crash.take();
        let rules = self.0.rules.borrow().clone();
        for rule in rules {
            if matches!(rule.effect(), Effect::Crash(_)) {
                rule.lift();
            }
        }
        let random = &self.0.faults;
        let mut tree = self.0.tree.borrow_mut();
        match crash {
            Crash::Kill => {}
            Crash::PowerLoss => tree.lose_power(|| Survival::draw(random)),
            Crash::WorstPowerLoss => tree.lose_power(|| Survival { random, percent: 0 }),
        }
    }

    /// Drops the closures that may refer back to the disk.
    pub(crate) fn clear(&self) {
        self.0.rules.take().iter().for_each(Rule::lift);
        self.0.in_flight.take();
        self.0.scheduler.clear();
    }
}
