//! One node's machine, and the start and stop of its process.

use std::cell::Cell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use klamm::node::{Monitor, NodeError, Resources};
use klamm_runtime::oneshot;
use klamm_settings::BrokerSettings;
use klamm_sim_machine::{Random, Simulation, Task};

use super::choices::{Mix, Pairs};
use crate::SyncClass;
use crate::faults::Faults;
use crate::storage::store_options;
use crate::verdict::{Checked, Judge, require};

pub const BROKER_PORT: u16 = 9092;
const MEMORY_BYTES: u64 = 1 << 30;
const OPEN_FILES: u64 = 1 << 16;
/// A start may wait for room to write its journal.
const FULL_DISK_SPELL: Duration = Duration::from_secs(1);
/// Time for a checkpoint, and then for two sweeps of idle logs.
const IDLE: Duration = Duration::from_secs(45);

#[derive(Clone, Copy, Debug)]
pub struct Roles {
    pub broker: bool,
    pub controller: bool,
}

impl Roles {
    pub const COMBINED: Self = Self {
        broker: true,
        controller: true,
    };
}

pub struct Node {
    pub id: i32,
    pub roles: Roles,
    pub faults: Faults,
    pub judge: Rc<Judge>,
    random: Random,
    shards: Cell<usize>,
}

pub struct Process<'a> {
    pub node: &'a Node,
    task: Task<Result<(), NodeError>>,
    ready: Rc<Cell<bool>>,
    stop: Option<oneshot::Sender<()>>,
    held_at_stop_bytes: Arc<AtomicUsize>,
}

impl Node {
    pub fn new(
        simulation: &Simulation,
        judge: &Rc<Judge>,
        id: i32,
        roles: Roles,
        without_sync: Option<SyncClass>,
    ) -> Self {
        let name = format!("node{id}");
        let random = simulation.random(&name);
        Self {
            id,
            roles,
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
        SocketAddr::new(self.faults.machine.address(), BROKER_PORT)
    }

    /// Begins a process. `place` has its listeners, and what it knows of a cluster.
    pub fn launch(
        &self,
        mix: &Mix,
        place: Pairs,
        monitor: Option<Arc<dyn Monitor>>,
    ) -> Process<'_> {
        let (random, machine) = (&self.random, &self.faults.machine);
        if random.one_in(4) {
            self.shards.set(random.between(1..=4) as usize);
        }
        let mut pairs = mix.broker_settings(random);
        pairs.push(("node.id", self.id.to_string()));
        pairs.extend(mix.group_settings(random));
        pairs.extend(place);
        let settings = BrokerSettings::from_pairs(pairs.clone()).expect("valid settings");
        let cpus = vec![None; self.shards.get()];
        let mut resources = Resources::new(&settings, cpus, MEMORY_BYTES, OPEN_FILES);
        resources.store = store_options(random);
        resources.request_bytes = random.pick(&[4 << 10, 128 << 10, resources.request_bytes]);
        resources.logs_per_step = random.pick(&[1, 2, resources.logs_per_step]);
        tracing::debug!("node{} has {pairs:?} and {resources:?}", self.id);
        resources.monitor = monitor;

        let held_at_stop_bytes = Arc::clone(&resources.held_at_stop_bytes);
        let ready = Rc::new(Cell::new(false));
        let (stop, stopped) = oneshot::channel();
        let (host, is_ready) = (machine.host(), Rc::clone(&ready));
        let task = machine.start("control", async move |core| {
            let ready = |_: &[SocketAddr]| is_ready.set(true);
            let stop = async { _ = stopped.await };
            klamm::node::run(host, core, Arc::new(settings), resources, ready, stop).await
        });
        Process {
            node: self,
            task,
            ready,
            stop: Some(stop),
            held_at_stop_bytes,
        }
    }

    /// Runs until a lone node is ready. `None` if a fault has ended its start.
    pub fn start(&self, simulation: &Simulation, mix: &Mix) -> Checked<Option<Process<'_>>> {
        let place = vec![("listeners", format!("PLAINTEXT://{}", self.address()))];
        let process = self.launch(mix, place, None);
        let started = || process.is_ready() || process.has_ended();
        if !self.judge.watch(simulation, FULL_DISK_SPELL, started)? {
            self.faults.free_disk();
        }
        self.judge.expect(simulation, "starting", started)?;
        if !process.is_ready() {
            return process.assess().map(|_| None);
        }
        self.faults.note_started();
        Ok(Some(process))
    }
}

impl Process<'_> {
    pub fn is_ready(&self) -> bool {
        self.ready.get()
    }

    pub fn has_ended(&self) -> bool {
        self.task.has_ended()
    }

    pub fn is_stopping(&self) -> bool {
        self.stop.is_none()
    }

    pub fn ask_to_stop(&mut self) {
        if let Some(stop) = self.stop.take() {
            stop.send(());
        }
    }

    /// A process may end in an error only for a fault of its disk, and never claim damage. Says
    /// whether it has stopped cleanly.
    pub fn assess(&self) -> Checked<bool> {
        let Node {
            id, faults, judge, ..
        } = self.node;
        match self.task.take_output() {
            Some(Err(error)) => {
                require!(
                    !error.to_string().contains("damaged"),
                    FalseDamage,
                    "{error}"
                );
                require!(
                    faults.disk_had_trouble(),
                    WrongAnswer,
                    "node{id} ended: {error}"
                );
                tracing::info!("node{id} ended: {error}");
            }
            Some(Ok(())) => {
                require!(self.is_stopping(), WrongAnswer, "node{id} stopped unasked");
                judge.count("clean stops");
                return Ok(true);
            }
            None => {}
        }
        Ok(false)
    }

    pub fn stop(mut self, simulation: &Simulation) -> Checked {
        self.ask_to_stop();
        (self.node.judge).expect(simulation, "stopping", || self.task.has_ended())?;
        self.assess().map(drop)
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
        self.stop_and_check_files(simulation)?;
        let held_bytes = held_bytes.load(Ordering::Relaxed);
        require!(
            held_bytes == 0,
            Leaked,
            "an idle node held {held_bytes} bytes"
        );
        Ok(())
    }

    /// Checks that a clean stop ends every core and closes every file.
    pub fn stop_and_check_files(self, simulation: &Simulation) -> Checked {
        let Node { faults, judge, .. } = self.node;
        self.stop(simulation)?;
        judge.expect(simulation, "the cores' end", || {
            faults.machine.running_cores() == 0
        })?;
        let open = faults.machine.disk().open_paths();
        require!(
            open.is_empty(),
            Leaked,
            "{open:?} are open after a clean stop"
        );
        Ok(())
    }
}
