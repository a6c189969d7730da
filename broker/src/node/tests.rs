//! A stop at any point of a start, on a simulated machine.

use std::cell::Cell;
use std::rc::Rc;

use klamm_runtime::oneshot;
use klamm_sim_machine::{Crash, Effect, Kind, Machine, Request, Simulation, Task};

use super::*;

const PATIENCE: Duration = Duration::from_secs(60);

struct Process {
    task: Task<Result<(), NodeError>>,
    is_ready: Rc<Cell<bool>>,
    stop: Option<oneshot::Sender<()>>,
}

impl Process {
    fn start(machine: &Machine) -> Self {
        let pairs = [("log.dirs", "/a"), ("listeners", "PLAINTEXT://:9092")];
        let settings = Arc::new(BrokerSettings::from_pairs(pairs).unwrap());
        let mut resources = Resources::new(&settings, vec![None; 2], 1 << 30, 1 << 16);
        (
            resources.store.journal_file_bytes,
            resources.store.reserve_bytes,
        ) = (64 << 10, 4096);
        let (stop, stopped) = oneshot::channel();
        let is_ready = Rc::new(Cell::new(false));
        let (host, flag) = (machine.host(), Rc::clone(&is_ready));
        let task = machine.start("control", async move |core| {
            let (ready, stop) = (|_: &[_]| flag.set(true), async { _ = stopped.await });
            run(host, core, settings, resources, ready, stop).await
        });
        Self {
            task,
            is_ready,
            stop: Some(stop),
        }
    }

    #[track_caller]
    fn assert_stops(mut self, simulation: &Simulation, machine: &Machine) {
        self.stop.take();
        assert!(simulation.run_until(PATIENCE, || machine.running_cores() == 0));
        self.task.take_output().unwrap().unwrap();
        machine.crash(Crash::Kill);
    }
}

#[track_caller]
fn assert_starts(simulation: &Simulation, machine: &Machine) {
    let process = Process::start(machine);
    assert!(simulation.run_until(PATIENCE, || process.is_ready.get()));
    process.assert_stops(simulation, machine);
}

#[test]
fn a_first_start_can_be_stopped_at_any_operation_on_the_disk() {
    for operations in 1.. {
        let simulation = Simulation::new(operations);
        let machine = simulation.machine("node");
        let counter = machine.disk().rule(Effect::None, |_: &Request| true);
        let process = Process::start(&machine);
        let is_time = || counter.hits() >= operations || process.is_ready.get();
        assert!(simulation.run_until(PATIENCE, is_time));
        if process.is_ready.get() {
            assert!(operations > 20);
            return;
        }
        process.assert_stops(&simulation, &machine);
        assert_starts(&simulation, &machine);
    }
}

#[test]
fn a_stop_does_not_wait_for_recovery() {
    let simulation = Simulation::new(1);
    let machine = simulation.machine("node");
    assert_starts(&simulation, &machine);
    let is_recovery = |request: &Request| {
        request.kind == Kind::Read && request.path.to_string_lossy().starts_with("/a/klamm-")
    };
    let held = machine.disk().rule(Effect::Hold, is_recovery);
    let process = Process::start(&machine);
    assert!(!simulation.run_until(PATIENCE, || process.is_ready.get()));
    assert!(held.hits() > 0);
    process.assert_stops(&simulation, &machine);
    held.lift();
    assert_starts(&simulation, &machine);
}
