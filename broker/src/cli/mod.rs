//! The command line: its arguments, the log, and the exit status.

#![allow(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "the command line never runs in the simulator"
)]

mod check;
mod checksums;
mod cluster;
mod environment;
mod placement;
mod properties;
mod providers;
mod repair;
mod serve;
mod sources;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tracing::Level;

use sources::Sources;

/// A Kafka-compatible broker that has every record on disk before it acknowledges
#[derive(Parser)]
#[command(name = "klamm", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// The least that is logged: error, warn, info, debug or trace
    #[arg(long, global = true, value_name = "LEVEL", default_value = "info")]
    log_level: Level,
}

#[derive(Subcommand)]
enum Command {
    /// Run a node until SIGTERM or SIGINT
    Serve(serve::Arguments),
    /// Run three nodes on this machine's loopback until SIGTERM or SIGINT
    Cluster(cluster::Arguments),
    /// Say of each setting whether it is used, ignored or refused, and where it weakens durability
    Check(Sources),
    /// Check every batch of a stopped node, and give up those that are damaged
    Repair(Sources),
    /// Show the checksum of each running node's metadata, and fail if any differs
    Checksums(checksums::Arguments),
}

pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_max_level(arguments.log_level)
        .with_target(false)
        // Complaining about a closed standard error, on standard error, would panic.
        .log_internal_errors(false)
        .init();
    abort_on_panic();
    let outcome = match arguments.command {
        Command::Serve(serve) => serve::run(&serve),
        Command::Cluster(cluster) => cluster::run(&cluster, arguments.log_level),
        Command::Check(sources) => check::run(&sources),
        Command::Repair(sources) => repair::run(&sources),
        Command::Checksums(checksums) => checksums::run(checksums),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // There is nowhere left to report a failure of this write.
            let _ = writeln!(io::stderr(), "klamm: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// In a build that unwinds, a panic would end only its own core and leave the node half alive.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}
