//! The simulation and its machines: what a test holds.

use std::cell::{Cell, RefCell};
use std::io;
use std::mem::take;
use std::net::{IpAddr, Ipv4Addr};
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use klamm_runtime::backend::{CoreMain, HostBackend};
use klamm_runtime::{Core, CoreOptions, Host, Instant, Priority};

use crate::core::SimulatedCore;
use crate::network::Network;
use crate::scheduler::{Scheduler, Thread};
use crate::{Cut, Disk, Effect, Random, Resolution, Rule, locked};

/// What wall clocks show when a simulation starts.
const START_MS: i64 = 1_750_000_000_000;
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 1);
/// How much virtual time [`Machine::run`] allows before it calls the work stuck.
const RUN_LIMIT: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Crash {
    /// The process dies. Completed writes stay visible but are no more durable than they were,
    /// and operations in flight happen wholly, partly or not at all.
    Kill,
    /// A kill, after which the seed decides the fate of each thing that was not synced.
    PowerLoss,
    /// A power loss that nothing unsynced survives.
    WorstPowerLoss,
}

pub(crate) struct World {
    seed: u64,
    pub scheduler: Rc<Scheduler>,
    pub network: Rc<Network>,
    machines: RefCell<Vec<Machine>>,
    addresses_given: Cell<u32>,
}

/// Owns the run. Dropping it drops every task.
pub struct Simulation(Rc<World>);

impl Simulation {
    pub fn new(seed: u64) -> Self {
        let scheduler = Rc::new(Scheduler::new(Random::new(seed, "scheduler")));
        let network = Network::new(Rc::clone(&scheduler), Random::new(seed, "network"));
        Self(Rc::new(World {
            seed,
            scheduler,
            network: Rc::new(network),
            machines: RefCell::default(),
            addresses_given: Cell::default(),
        }))
    }

    /// Adds a machine with an empty disk. Its name resolves to its address on every machine.
    pub fn machine(&self, name: &str) -> Machine {
        let world = &self.0;
        let address = world.new_address();
        let earlier = world.network.set_name(name, Resolution::Address(address));
        assert!(earlier.is_none(), "two machines are called {name}");
        let disk_random = Random::new(world.seed, ("disk", name));
        let machine = Machine(Rc::new(State {
            world: Rc::clone(world),
            name: name.to_owned(),
            address: Cell::new(address),
            paused: Rc::default(),
            disk: Disk::new(Rc::clone(&world.scheduler), disk_random),
            random: Random::new(world.seed, ("cores", name)),
            clock_offset_ms: Cell::new(START_MS),
            crashes: Cell::default(),
            process: RefCell::default(),
            threads: RefCell::default(),
            sent_from_files_bytes: Cell::default(),
        }));
        world.machines.borrow_mut().push(machine.clone());
        machine
    }

    /// A random stream that nothing else draws from.
    pub fn random(&self, stream: &str) -> Random {
        Random::new(self.0.seed, ("test", stream))
    }

    pub fn now(&self) -> Instant {
        self.0.scheduler.now()
    }

    pub fn elapsed(&self) -> Duration {
        self.0.scheduler.elapsed()
    }

    /// Runs until `done` holds, which gives true, or until `limit` has passed.
    pub fn run_until(&self, limit: Duration, done: impl FnMut() -> bool) -> bool {
        self.0.run_until(limit, done)
    }

    pub fn run_for(&self, duration: Duration) {
        self.run_until(duration, || false);
    }

    /// How many connections have been made, and how many of them are still held at an end.
    pub fn connections(&self) -> (u64, usize) {
        self.0.network.connections()
    }

    /// Resets one open connection, if there is any.
    pub fn reset_a_connection(&self) {
        self.0.network.reset_one();
    }

    /// Lasts until [`Self::mend`] is given an equal one.
    pub fn cut(&self, cut: Cut) {
        self.0.network.cut(cut);
    }

    pub fn mend(&self, cut: Cut) {
        self.0.network.mend(cut);
    }

    /// Changes what every machine finds under a name.
    pub fn set_name(&self, name: &str, resolution: Resolution) {
        self.0.network.set_name(name, resolution);
    }

    /// A hash of every poll, disk operation and byte sent so far, with their times.
    pub fn trace(&self) -> u64 {
        self.0.scheduler.trace()
    }
}

impl Drop for Simulation {
    fn drop(&mut self) {
        self.0.scheduler.clear();
        for machine in self.0.machines.take() {
            machine.disk().clear();
        }
    }
}

impl World {
    fn new_address(&self) -> IpAddr {
        let number = self.addresses_given.replace(self.addresses_given.get() + 1);
        IpAddr::V4(Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + number))
    }

    fn run_until(&self, limit: Duration, mut done: impl FnMut() -> bool) -> bool {
        let limit = self.scheduler.now() + limit;
        loop {
            self.machines.borrow().iter().for_each(Machine::attend);
            self.scheduler.drop_ended_threads();
            if done() {
                return true;
            }
            if !self.scheduler.step(limit) {
                return false;
            }
        }
    }
}

/// One life of a machine's process. Cores asked for after its death never start.
#[derive(Default)]
struct Process {
    starting: Mutex<Vec<(CoreOptions, CoreMain)>>,
}

impl HostBackend for Process {
    fn name(&self) -> &'static str {
        "simulated"
    }

    fn start_core(&self, options: CoreOptions, main: CoreMain) -> io::Result<()> {
        locked(&self.starting).push((options, main));
        Ok(())
    }
}

struct State {
    world: Rc<World>,
    name: String,
    address: Cell<IpAddr>,
    paused: Rc<Cell<bool>>,
    disk: Disk,
    random: Random,
    clock_offset_ms: Cell<i64>,
    crashes: Cell<u64>,
    process: RefCell<Arc<Process>>,
    threads: RefCell<Vec<Rc<Thread>>>,
    sent_from_files_bytes: Cell<u64>,
}

/// A disk, an address, a wall clock and one process at a time. Apart from [`Self::run`], every
/// method may also be called from a task.
#[derive(Clone)]
pub struct Machine(Rc<State>);

/// The outcome of [`Machine::start`].
pub struct Task<T> {
    thread: Rc<Thread>,
    output: Rc<Cell<Option<T>>>,
}

impl<T> Task<T> {
    /// Whether it finished or its machine crashed.
    pub fn has_ended(&self) -> bool {
        self.thread.has_ended()
    }

    pub fn take_output(&self) -> Option<T> {
        self.output.take()
    }
}

impl Machine {
    /// The handle of the present process. Take a new one after a crash.
    pub fn host(&self) -> Host {
        Host::new(self.0.process.borrow().clone())
    }

    pub fn disk(&self) -> &Disk {
        &self.0.disk
    }

    pub fn address(&self) -> IpAddr {
        self.0.address.get()
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Gives a machine that runs nothing another address. Its name still resolves as before.
    pub fn change_address(&self) {
        assert_eq!(self.running_cores(), 0, "{} is in use", self.name());
        self.0.address.set(self.world().new_address());
    }

    /// Stops or continues the process, as `SIGSTOP` and `SIGCONT` do: its kernel still accepts
    /// connections, takes bytes and finishes disk operations. A crash ends a pause.
    pub fn set_paused(&self, paused: bool) {
        self.0.paused.set(paused);
    }

    /// Starts a core, which runs whenever the simulation does and ends with `main`.
    pub fn start<T: 'static>(
        &self,
        name: &str,
        main: impl AsyncFnOnce(Core) -> T + 'static,
    ) -> Task<T> {
        let scheduler = &self.world().scheduler;
        let thread =
            scheduler.start_thread(format!("{}/{name}", self.0.name), Rc::clone(&self.0.paused));
        self.0.threads.borrow_mut().push(Rc::clone(&thread));
        let core = SimulatedCore::new(self.clone(), Rc::clone(&thread), self.0.random.fork());
        let output = Rc::new(Cell::new(None));
        let first_task = {
            let (scheduler, thread, output) = (scheduler.clone(), thread.clone(), output.clone());
            async move {
                output.set(Some(main(Core::new(Rc::new(core))).await));
                scheduler.end_thread(&thread);
            }
        };
        scheduler.spawn(&thread, Priority::Foreground, Box::pin(first_task));
        Task { thread, output }
    }

    /// Runs the simulation until `main` ends on a new core. `None` if the machine crashes first.
    ///
    /// # Panics
    /// If an hour of virtual time is not enough.
    pub fn run<T: 'static>(&self, main: impl AsyncFnOnce(Core) -> T + 'static) -> Option<T> {
        let task = self.start("main", main);
        let ended = self.world().run_until(RUN_LIMIT, || task.has_ended());
        assert!(ended, "stuck for {RUN_LIMIT:?} of virtual time");
        task.take_output()
    }

    /// Ends every core, lock and socket of the process. The machine can be used again at once.
    pub fn crash(&self, crash: Crash) {
        let scheduler = &self.world().scheduler;
        tracing::info!(machine = self.0.name, at = ?scheduler.elapsed(), "{crash:?}");
        scheduler.record(crash);
        self.0.crashes.set(self.crashes() + 1);
        for thread in self.0.threads.take() {
            scheduler.end_thread(&thread);
        }
        self.0.process.take();
        self.set_paused(false);
        self.disk().crash(crash);
        self.world().network.crash(self.address(), crash);
    }

    /// Crashes while a later operation that changes the disk is in flight: the next one if
    /// `operations` is 0. Any crash lifts the rule.
    pub fn crash_after(&self, mut operations: u64, crash: Crash) -> Rule {
        self.disk().rule(Effect::Crash(crash), move |request| {
            let due = request.kind.changes_disk() && operations == 0;
            operations = operations.saturating_sub(request.kind.changes_disk().into());
            due
        })
    }

    pub fn crashes(&self) -> u64 {
        self.0.crashes.get()
    }

    /// How many cores of the present process have yet to end.
    pub fn running_cores(&self) -> usize {
        let threads = self.0.threads.borrow();
        threads.iter().filter(|thread| !thread.has_ended()).count()
    }

    pub fn wall_clock_ms(&self) -> i64 {
        self.0.clock_offset_ms.get() + self.world().scheduler.elapsed().as_millis() as i64
    }

    pub fn jump_wall_clock(&self, by_ms: i64) {
        self.0.clock_offset_ms.update(|offset| offset + by_ms);
    }

    /// The bytes that have left by `Socket::send_file`.
    pub fn sent_from_files_bytes(&self) -> u64 {
        self.0.sent_from_files_bytes.get()
    }

    pub(crate) fn count_sent_from_file(&self, bytes: usize) {
        let total = &self.0.sent_from_files_bytes;
        total.update(|total| total + bytes as u64);
    }

    pub(crate) fn world(&self) -> &World {
        &self.0.world
    }

    /// Does what the last poll asked for but could not do itself.
    fn attend(&self) {
        if let Some(crash) = self.disk().take_due_crash() {
            self.crash(crash);
        }
        let starting = take(&mut *locked(&self.0.process.borrow().starting));
        for (options, main) in starting {
            self.start(&options.name, async |core| main(core).await);
        }
    }
}
