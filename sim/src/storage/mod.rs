//! The storage scenario: a few logs on a few shards, through several lives of their process.
//!
//! Each life opens the directory, compares what was recovered with the [`model`], works on the
//! logs under faults, and ends in a crash or a clean stop. The last life has no faults.

mod choices;
mod compactor;
mod model;
mod reader;
mod shard;
mod writer;

use std::cell::{Cell, RefCell};
use std::io::ErrorKind;
use std::rc::Rc;

use klamm_sim_machine::{Random, Simulation, Task};
use klamm_storage::{LogDirectory, StorageError, StoreOptions};

pub use self::choices::store_options;
use self::model::Model;
use crate::SyncClass;
use crate::faults::Faults;
use crate::verdict::{Checked, Finding, Halt, Judge};

const ROOT: &str = "/data";

/// A topic and partition, which logs come to and go from.
struct Slot {
    topic: &'static str,
    partition: i32,
    model: RefCell<Option<Rc<RefCell<Model>>>>,
}

/// What outlasts a life.
struct Workload {
    judge: Rc<Judge>,
    faults: Faults,
    random: Random,
    slots: Vec<Slot>,
    mix: choices::Mix,
}

struct Life {
    workload: Rc<Workload>,
    shards: usize,
    /// What each log's writer does in this life.
    steps: u64,
    stops_cleanly: bool,
    /// The last life has no faults.
    is_last: bool,
    recovered_shards: Cell<usize>,
}

impl Workload {
    /// Whether a fault of this life explains `error`.
    fn assess(&self, error: StorageError) -> Halt {
        let excused = match &error {
            StorageError::Damaged { .. } => return Finding::FalseDamage.because(error).into(),
            StorageError::Full => self.faults.disk_was_full(),
            StorageError::Io { kind, .. } => match kind {
                ErrorKind::StorageFull => self.faults.disk_was_full(),
                ErrorKind::Other => self.faults.disk_has_failed(),
                _ => false,
            },
            _ => false,
        };
        if excused {
            tracing::debug!("excused: {error}");
            return Halt::Excused;
        }
        Finding::WrongAnswer.because(error).into()
    }
}

pub fn run(simulation: &Simulation, judge: &Rc<Judge>, without_sync: Option<SyncClass>) -> Checked {
    let random = simulation.random("plan");
    let machine = simulation.machine("storage");
    let slots = (0..random.between(1..=5) as i32).map(|number| Slot {
        topic: ["a", "b"][number as usize % 2],
        partition: number / 2,
        model: RefCell::default(),
    });
    let workload = Rc::new(Workload {
        judge: Rc::clone(judge),
        faults: Faults::new(machine, judge, simulation.random("faults"), without_sync),
        random: simulation.random("workload"),
        slots: slots.collect(),
        mix: choices::Mix::draw(&random),
    });
    let (mut shards, mut options) = (1, StoreOptions::default());
    let lives = random.between(4..=8);
    for number in 1..=lives {
        if number == 1 || random.one_in(4) {
            shards = random.between(1..=3) as usize;
            options = store_options(&random);
        }
        let is_last = number == lives;
        let life = Rc::new(Life {
            workload: Rc::clone(&workload),
            shards,
            steps: if is_last {
                2
            } else {
                random.pick(&[0, 3, 15, 40, 40])
            },
            stops_cleanly: is_last || random.one_in(4),
            is_last,
            recovered_shards: Cell::default(),
        });
        tracing::info!(
            shards,
            life.steps,
            life.stops_cleanly,
            "life {number}: {options:?}"
        );
        live(simulation, &life, options.clone(), &random)?;
        if workload.faults.end_life() {
            for slot in &workload.slots {
                (slot.model.borrow().iter()).for_each(|model| model.borrow_mut().lose_power());
            }
        }
    }
    Ok(())
}

fn live(
    simulation: &Simulation,
    life: &Rc<Life>,
    options: StoreOptions,
    random: &Random,
) -> Checked {
    let Workload { judge, faults, .. } = &*life.workload;
    if !life.is_last {
        faults.disturb_start();
    }
    let shards = life.shards;
    let opening = faults.machine.start("control", async move |core| {
        LogDirectory::open(&core, ROOT.as_ref(), shards, options).await
    });
    judge.expect(simulation, "opening the directory", || opening.has_ended())?;
    let opened = opening
        .take_output()
        .map(|opened| judge.hear(opened.map_err(|error| life.workload.assess(error))));
    let Some(directory) = opened.flatten() else {
        return judge.verdict();
    };

    let start = |shard| {
        let (life, directory) = (Rc::clone(life), directory.clone());
        faults
            .machine
            .start(&format!("shard{shard}"), async move |core| {
                let outcome = shard::run(&life, core, &directory, shard).await;
                life.workload.judge.hear(outcome);
            })
    };
    let tasks: Vec<Task<()>> = (0..shards).map(start).collect();
    let ended = || tasks.iter().all(Task::has_ended);
    let recovered = || life.recovered_shards.get() == shards;
    judge.expect(simulation, "recovery", || recovered() || ended())?;
    if !faults.has_crashed() {
        faults.note_started();
    }
    if !life.is_last {
        if !life.stops_cleanly || random.one_in(4) {
            faults.arm_crash(life.steps * 8 + 8);
        }
        faults.disturb(simulation, ended)?;
        if !life.stops_cleanly && random.one_in(4) {
            return Ok(());
        }
    }
    faults.free_disk();
    judge.expect(simulation, "the work on a healed disk", ended)
}
