//! One shard's life: recover, compare with the models, work on each log, and perhaps stop cleanly.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{join_all, join4};
use klamm_runtime::Core;
use klamm_runtime::local::{Signal, Turn};
use klamm_sim_machine::Random;
use klamm_storage::{Log, LogDirectory, StorageError, Store, shard_of};

use super::model::Model;
use super::{Life, Slot, Workload, compactor, reader, writer};
use crate::verdict::{Halt, Step, require};

const MAX_STEPS_BESIDE_WRITER: usize = 40;

/// A log of this life, beside its model.
pub struct Subject {
    pub log: Log,
    pub model: Rc<RefCell<Model>>,
    /// Keeps truncation apart from moves of the start.
    pub turn: Turn,
}

/// The tasks that work on one slot share this.
pub struct Worker {
    pub workload: Rc<Workload>,
    pub core: Core,
    pub store: Rc<Store>,
    pub random: Random,
    slot: usize,
    pub subject: RefCell<Option<Rc<Subject>>>,
    /// Notified when the store says that the log has changed, and when the writer is done.
    pub changed: Signal,
    pub writer_done: Cell<bool>,
}

impl Worker {
    pub fn slot(&self) -> &Slot {
        &self.workload.slots[self.slot]
    }

    pub fn subject(&self) -> Option<Rc<Subject>> {
        self.subject.borrow().clone()
    }

    pub fn adopt(&self, log: Log, model: Rc<RefCell<Model>>) -> Rc<Subject> {
        log.begin_epoch(model.borrow().epoch);
        let turn = Turn::default();
        let subject = Rc::new(Subject { log, model, turn });
        self.subject.replace(Some(Rc::clone(&subject)));
        subject
    }

    /// A log that is being deleted may say that it is gone.
    pub fn assess(&self, subject: &Subject, error: StorageError) -> Halt {
        match error {
            StorageError::Gone if !subject.model.borrow().must_exist => Halt::Excused,
            error => self.workload.assess(error),
        }
    }

    pub fn count(&self, what: &'static str) {
        self.workload.judge.count(what);
    }

    pub async fn pause(&self, typical_micros: u64) {
        let pause = self.random.latency(Duration::from_micros(typical_micros));
        self.core.sleep(pause).await;
    }

    async fn check_recovery(&self, log: Option<Log>, life: &Life) -> Step {
        let slot = self.slot();
        let (topic, partition) = (slot.topic, slot.partition);
        let model = slot.model.borrow().clone();
        let Some(log) = log else {
            let may_be_missing = model.is_none_or(|model| !model.borrow().must_exist);
            require!(may_be_missing, Lost, "{topic}-{partition} is missing");
            slot.model.take();
            return Ok(());
        };
        let model = model.filter(|model| model.borrow().name == *log.name());
        require!(model.is_some(), Resurrected, "{:?} was deleted", log.name());
        let model = model.expect("just required");
        if let Some(failure) = log.failure() {
            return Err(self.workload.assess(failure));
        }
        let (start, end) = (log.start_offset(), log.end_offset());
        tracing::debug!("{topic}-{partition} recovered {start}..{end}");
        {
            let mut model = model.borrow_mut();
            model.allow_retention(self.core.wall_clock_ms());
            model.recover(start, end)?;
            model.acknowledge(log.durable_offset())?;
            model.epoch += 1;
            log.configure(model.config);
        }
        let subject = self.adopt(log, model);
        // Reading first would hide whatever goes wrong only when nothing has been read yet.
        if self.random.one_in(4) && !life.is_last {
            return Ok(());
        }
        reader::read_all(self, &subject).await
    }

    async fn work(&self, steps: u64) {
        let judge = &self.workload.judge;
        let write = async {
            judge.hear(writer::run(self, steps).await);
            self.writer_done.set(true);
            self.changed.notify();
        };
        let read = self.beside_writer(300, reader::probe);
        let move_start = self.beside_writer(3_000, writer::move_start);
        let compact = async {
            if self.workload.mix.keys.is_some() {
                self.beside_writer(1_000, compactor::compact).await;
                // A tombstone takes two passes, for which a short life leaves no time.
                for _ in 0..self.random.between(0..=3) {
                    if let Some(subject) = self.subject() {
                        judge.hear(compactor::compact(self, &subject).await);
                    }
                }
            }
        };
        join4(write, read, move_start, compact).await;
    }

    async fn beside_writer(
        &self,
        typical_micros: u64,
        step: impl AsyncFn(&Self, &Subject) -> Step,
    ) {
        for _ in 0..MAX_STEPS_BESIDE_WRITER {
            let done = self.changed.wait_until(|| self.writer_done.get());
            let pause = self.random.latency(Duration::from_micros(typical_micros));
            if self.core.timeout(pause, done).await.is_some() {
                break;
            }
            if let Some(subject) = self.subject() {
                self.workload.judge.hear(step(self, &subject).await);
            }
        }
    }
}

pub async fn run(life: &Life, core: Core, directory: &LogDirectory, shard: usize) -> Step {
    let workload = &life.workload;
    let recovered = recover(life, &core, directory, shard).await;
    life.recovered_shards.update(|count| count + 1);
    let (store, workers) = recovered?;
    core.spawn(follow_changes(Rc::clone(&store), workers.clone()));
    join_all(workers.iter().map(|worker| worker.work(life.steps))).await;
    if !life.stops_cleanly {
        return Ok(());
    }
    store
        .close()
        .await
        .map_err(|error| workload.assess(error))?;
    workload.judge.count("clean stops of a shard");
    for subject in workers.iter().filter_map(|worker| worker.subject()) {
        let mut model = subject.model.borrow_mut();
        model.synced = model.acknowledged;
    }
    Ok(())
}

async fn recover(
    life: &Life,
    core: &Core,
    directory: &LogDirectory,
    shard: usize,
) -> Step<(Rc<Store>, Vec<Rc<Worker>>)> {
    let workload = &life.workload;
    let store = Store::open(core, directory, shard).await;
    let store = Rc::new(store.map_err(|error| workload.assess(error))?);
    let mut logs = store.logs();
    let mut workers = Vec::new();
    for (index, slot) in workload.slots.iter().enumerate() {
        if shard_of(slot.topic, slot.partition, life.shards) != shard {
            continue;
        }
        let worker = Rc::new(Worker {
            workload: Rc::clone(workload),
            core: core.clone(),
            store: Rc::clone(&store),
            random: workload.random.fork(),
            slot: index,
            subject: RefCell::default(),
            changed: Signal::default(),
            writer_done: Cell::default(),
        });
        let found = logs.iter().position(|log| {
            log.name().topic == slot.topic && log.name().partition == slot.partition
        });
        worker
            .check_recovery(found.map(|at| logs.remove(at)), life)
            .await?;
        workers.push(worker);
    }
    require!(
        logs.is_empty(),
        Resurrected,
        "shard {shard} also has {:?}",
        logs[0].name()
    );
    Ok((store, workers))
}

/// Acknowledges as the broker does: only when the store says that there is news.
async fn follow_changes(store: Rc<Store>, workers: Vec<Rc<Worker>>) {
    loop {
        let mut ids = Vec::new();
        store.changed(&mut ids).await;
        for worker in &workers {
            let Some(subject) = worker.subject().filter(|own| ids.contains(&own.log.id())) else {
                continue;
            };
            let mut model = subject.model.borrow_mut();
            if model.must_exist {
                tracing::debug!(
                    "{} durable to {}",
                    model.label(),
                    subject.log.durable_offset()
                );
                let checked = model.acknowledge(subject.log.durable_offset());
                worker.workload.judge.hear(checked.map_err(Halt::from));
            }
            worker.changed.notify();
        }
    }
}
