//! Runs the real storage and broker code on simulated machines, under faults chosen by a seed, and
//! checks what became of every record. `docs/simulator.md` describes the scenarios.

mod cluster;
mod faults;
mod node;
mod operations;
mod storage;
mod sweep;
mod verdict;

use std::fmt;
use std::rc::Rc;
use std::thread;

use clap::ValueEnum;
use klamm_sim_machine::Simulation;

pub use operations::SyncClass;
pub use sweep::sweep;
use verdict::Judge;
pub use verdict::{Finding, Tally, Violation};

/// Unoptimised futures of the broker's size overflow the default.
const STACK_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Scenario {
    /// Stores and logs, driven directly and compared with a model.
    Storage,
    /// A whole node, driven by clients over the wire protocol.
    Node,
    /// A replicated cluster, driven by the same clients.
    Cluster,
}

/// Everything that decides a run. It displays as the command that replays it.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub scenario: Scenario,
    pub seed: u64,
    /// Syncs that the disk only pretends to do, to show that the run would notice.
    pub without_sync: Option<SyncClass>,
}

/// What a run that passed did.
#[derive(Debug, PartialEq, Eq)]
pub struct Report {
    pub trace: u64,
    pub tally: Tally,
}

impl Run {
    pub fn execute(self) -> Result<Report, Violation> {
        // A panic prints its thread's name, even where it then aborts the process.
        let thread = thread::Builder::new().name(self.to_string());
        let thread = thread
            .stack_size(STACK_BYTES)
            .spawn(move || self.simulate());
        let outcome = thread.expect("a thread for the run").join();
        outcome.unwrap_or_else(|_| Err(Finding::Panic.because("see the message above")))
    }

    fn simulate(self) -> Result<Report, Violation> {
        let simulation = Simulation::new(self.seed);
        let judge = Rc::new(Judge::default());
        match self.scenario {
            Scenario::Storage => storage::run(&simulation, &judge, self.without_sync)?,
            Scenario::Node => node::alone::run(&simulation, &judge, self.without_sync)?,
            Scenario::Cluster => cluster::run(&simulation, &judge, self.without_sync)?,
        }
        judge.verdict()?;
        Ok(Report {
            trace: simulation.trace(),
            tally: judge.tally(),
        })
    }
}

impl fmt::Display for Run {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn name(value: impl ValueEnum) -> String {
            let value = value.to_possible_value().expect("no value is hidden");
            value.get_name().to_owned()
        }
        let (scenario, seed) = (name(self.scenario), self.seed);
        write!(
            out,
            "cargo run --release -p klamm-sim -- --scenario {scenario} --seed {seed}"
        )?;
        if let Some(class) = self.without_sync {
            write!(out, " --without-sync {}", name(class))?;
        }
        Ok(())
    }
}
