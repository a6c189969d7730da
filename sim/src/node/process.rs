//! One node's machine, and the start and stop of its process.

use std::cell::Cell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use klamm::node::{NodeError, Resources};
use klamm_runtime::oneshot;
use klamm_settings::BrokerSettings;
use klamm_sim_machine::{Random, Simulation, Task};

use super::choices::Mix;
use crate::SyncClass;
use crate::faults::Faults;
use crate::storage::store_options;
use crate::verdict::{Checked, Judge, require};

const PORT: u16 = 9092;
const MEMORY_BYTES: u64 = 1 << 30;
const OPEN_FILES: u64 = 1 << 16;
/// A start may wait for room to write its journal.
const FULL_DISK_SPELL: Duration = Duration::from_secs(1);
/// Time for a checkpoint, and then for two sweeps of idle logs.
const IDLE: Duration = Duration::from_secs(45);

pub struct Node {
    id: i32,
    pub faults: Faults,
    pub judge: Rc<Judge>,
    random: Random,
    shards: Cell<usize>,
}

pub struct Process<'a> {
    pub node: &'a Node,
    task: Task<Result<(), NodeError>>,
    stop: oneshot::Sender<()>,
    held_at_stop_bytes: Arc<AtomicUsize>,
}

impl Node {
    pub fn new(
        simulation: &Simulation,
        judge: &Rc<Judge>,
        id: i32,
        without_sync: Option<SyncClass>,
    ) -> Self {
        let name = format!("node{id}");
        let random = simulation.random(&name);
        Self {
            id,
            faults: Faults::new(
                simulation.machine(&name),
                judge,
                random.fork(),
                without_sync,
            ),
            judge: Rc::clone(judge),
            shards: Cell::new(random.pick(&[1, 2, 2, 3])),
            random,
        }
    }

    pub fn address(&self) -> SocketAddr {
        SocketAddr::new(self.faults.machine.address(), PORT)
    }

    /// Runs until the node is ready. `None` if a fault has ended its start.
    pub fn start(&self, simulation: &Simulation, mix: &Mix) -> Checked<Option<Process<'_>>> {
        let (random, machine) = (&self.random, &self.faults.machine);
        if random.one_in(4) {
            self.shards.set(random.between(1..=4) as usize);
        }
        let mut pairs = mix.broker_settings(random);
        pairs.push(("node.id", self.id.to_string()));
        pairs.push(("listeners", format!("PLAINTEXT://{}", self.address())));
        let settings = BrokerSettings::from_pairs(pairs.clone()).expect("valid settings");
        let cpus = vec![None; self.shards.get()];
        let mut resources = Resources::new(&settings, cpus, MEMORY_BYTES, OPEN_FILES);
        resources.store = store_options(random);
        resources.request_bytes = random.pick(&[4 << 10, 128 << 10, resources.request_bytes]);
        tracing::info!(self.id, "starting with {pairs:?} and {resources:?}");

        let held_at_stop_bytes = Arc::clone(&resources.held_at_stop_bytes);
        let ready = Rc::new(Cell::new(false));
        let (stop, stopped) = oneshot::channel();
        let (host, is_ready) = (machine.host(), Rc::clone(&ready));
        let task = machine.start("control", async move |core| {
            let ready = |_: &[SocketAddr]| is_ready.set(true);
            let stop = async { _ = stopped.await };
            klamm::node::run(host, core, Arc::new(settings), resources, ready, stop).await
        });
        let started = || ready.get() || task.has_ended();
        if !self.judge.watch(simulation, FULL_DISK_SPELL, started)? {
            self.faults.free_disk();
        }
        self.judge.expect(simulation, "starting", started)?;
        if !ready.get() {
            return self.assess(&task).map(|()| None);
        }
        self.faults.note_started();
        Ok(Some(Process {
            node: self,
            task,
            stop,
            held_at_stop_bytes,
        }))
    }

    /// A process may end in an error only for a fault of its disk, and never claim damage.
    fn assess(&self, task: &Task<Result<(), NodeError>>) -> Checked {
        match task.take_output() {
            Some(Err(error)) => {
                require!(
                    !error.to_string().contains("damaged"),
                    FalseDamage,
                    "{error}"
                );
                require!(
                    self.faults.disk_had_trouble(),
                    WrongAnswer,
                    "the node ended: {error}"
                );
            }
            Some(Ok(())) => self.judge.count("clean stops"),
            None => {}
        }
        Ok(())
    }
}

impl Process<'_> {
    pub fn has_ended(&self) -> bool {
        self.task.has_ended()
    }

    pub fn stop(self, simulation: &Simulation) -> Checked {
        self.stop.send(());
        (self.node.judge).expect(simulation, "stopping", || self.task.has_ended())?;
        self.node.assess(&self.task)
    }

    /// Checks that a node with nothing to do gives back what it held, and stops it.
    pub fn stop_when_idle(self, simulation: &Simulation) -> Checked {
        let Node { faults, judge, .. } = self.node;
        judge.watch(simulation, IDLE, || false)?;
        let disk = faults.machine.disk();
        let mut open = disk.open_paths();
        open.retain(|path| path.extension().is_some_and(|it| it == "log"));
        require!(
            open.is_empty(),
            Leaked,
            "idle partitions keep {open:?} open"
        );

        let held_bytes = Arc::clone(&self.held_at_stop_bytes);
        self.stop(simulation)?;
        let held_bytes = held_bytes.load(Ordering::Relaxed);
        require!(
            held_bytes == 0,
            Leaked,
            "an idle node held {held_bytes} bytes"
        );
        judge.expect(simulation, "the cores' end", || {
            faults.machine.running_cores() == 0
        })?;
        let open = disk.open_paths();
        require!(
            open.is_empty(),
            Leaked,
            "{open:?} are open after a clean stop"
        );
        Ok(())
    }
}
