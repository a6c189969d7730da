//! `klamm-bench`: a load generator for any Kafka broker. Its manual is docs/bench.md.
//!
//! One thread drives every connection and sleeps in the kernel whenever it has nothing to do.

mod cluster;
mod connection;
mod consume;
mod disk;
mod groups;
mod ledger;
mod load;
mod meter;
mod pace;
mod payloads;
mod poller;
mod produce;
mod readers;
mod sender;

use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use serde::Serialize;

/// A load generator for any Kafka broker
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Send a load, then check that every acknowledged record comes back once and in order
    Produce(Box<produce::Options>),
    /// Read a topic from its start to its end
    Consume(consume::Options),
    /// Commit offsets for many groups, then check that each has its last
    Commit(groups::commit::Options),
    /// Have members join a new group at once, and time until each has its share of a topic
    Settle(groups::settle::Options),
    /// Wait for another broker to take over the offsets that `commit` left, and time its loading
    Load(groups::load::Options),
    /// Delete a topic
    Delete {
        #[command(flatten)]
        target: cluster::Target,
        #[arg(long)]
        topic: String,
    },
    /// Measure a disk's own rate of synchronous, direct writes
    Disk(disk::Options),
}

fn main() -> ExitCode {
    match run(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("klamm-bench: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(Arguments { command, json }: Arguments) -> Result<()> {
    match command {
        Command::Produce(options) => print(&produce::run(&options)?, json),
        Command::Consume(options) => print(&consume::run(&options)?, json),
        Command::Commit(options) => print(&groups::commit::run(&options)?, json),
        Command::Settle(options) => print(&groups::settle::run(&options)?, json),
        Command::Load(options) => print(&groups::load::run(&options)?, json),
        Command::Delete { target, topic } => {
            cluster::Cluster::connect(&target)?.delete_topic(&topic)
        }
        Command::Disk(options) => print(&disk::run(&options)?, json),
    }
}

fn print(report: &(impl Serialize + Display), json: bool) -> Result<()> {
    let text = if json {
        serde_json::to_string_pretty(report)?
    } else {
        report.to_string()
    };
    Ok(writeln!(std::io::stdout(), "{text}")?)
}
