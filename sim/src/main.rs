//! The simulator's command line.

use std::ops::ControlFlow;
use std::process::ExitCode;

use clap::{Parser, ValueEnum};
use indicatif::ProgressBar;
use klamm_sim::{Run, Scenario, SyncClass, Tally, sweep};
use tracing::Level;

/// Where there is no terminal for a bar.
const RUNS_PER_PROGRESS_LINE: u64 = 1000;

/// Runs Klamm under simulated faults. A seed always gives the same run.
#[derive(Parser)]
struct Arguments {
    /// The first seed.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// How many seeds to run.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    seeds: u64,
    /// Runs only this scenario for each seed.
    #[arg(long)]
    scenario: Option<Scenario>,
    /// Has the disk ignore a class of syncs, which should make some seed fail.
    #[arg(long)]
    without_sync: Option<SyncClass>,
    /// Goes on after a failure.
    #[arg(long)]
    keep_going: bool,
    /// Prints the log: info has the faults, debug the workload, trace every disk operation.
    #[arg(
        long,
        value_name = "LEVEL",
        requires = "scenario",
        conflicts_with = "seeds"
    )]
    log: Option<Level>,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let scenarios = match &arguments.scenario {
        Some(scenario) => std::slice::from_ref(scenario),
        None => Scenario::value_variants(),
    };
    let count = arguments.seeds.saturating_mul(scenarios.len() as u64);
    let progress = match arguments.log {
        Some(level) => {
            let log = tracing_subscriber::fmt().with_max_level(level);
            log.without_time().with_target(false).init();
            ProgressBar::hidden()
        }
        None => ProgressBar::new(count),
    };
    let runs = (0..arguments.seeds).flat_map(|index| {
        scenarios.iter().map(move |&scenario| Run {
            scenario,
            seed: arguments.seed.wrapping_add(index),
            without_sync: arguments.without_sync,
        })
    });
    let (mut total, mut ended, mut failures) = (Tally::default(), 0, 0);
    let _ = sweep(runs, |run, outcome| {
        ended += 1;
        progress.inc(1);
        match outcome {
            Ok(report) => {
                if arguments.seeds == 1 {
                    progress.suspend(|| println!("{:?} trace {:016x}", run.scenario, report.trace));
                }
                total.merge(&report.tally);
            }
            Err(violation) => {
                failures += 1;
                progress.suspend(|| println!("{violation}\n  replay: {run} --log debug"));
            }
        }
        if progress.is_hidden() && ended % RUNS_PER_PROGRESS_LINE == 0 {
            eprintln!("{ended} of {count} runs, {failures} failed");
        }
        match failures == 0 || arguments.keep_going {
            true => ControlFlow::Continue(()),
            false => ControlFlow::Break(()),
        }
    });
    progress.finish_and_clear();
    println!("{total}{ended} runs, {failures} failed");
    ExitCode::from(u8::from(failures > 0))
}
