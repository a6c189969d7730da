//! The `consume` command.

use std::fmt;
use std::time::Instant;

use anyhow::Result;
use clap::Args;
use serde::Serialize;

use crate::cluster::{Cluster, End, Target};
use crate::meter::{Meter, Throughput};
use crate::poller::Poller;
use crate::readers::{self, Readers};

#[derive(Args, Debug)]
pub struct Options {
    #[command(flatten)]
    target: Target,
    #[arg(long)]
    topic: String,
    #[command(flatten)]
    reading: readers::Options,
    /// Show no progress
    #[arg(long, short)]
    quiet: bool,
}

#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    throughput: Throughput,
    own_cpu_share: f64,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "read     {}", self.throughput)?;
        write!(f, "own CPU  {:.0}% of a core", self.own_cpu_share * 100.0)
    }
}

pub fn run(options: &Options) -> Result<Report> {
    let mut cluster = Cluster::connect(&options.target)?;
    let topic = cluster.describe(&options.topic)?;
    let starts = cluster.offsets(&topic, End::Earliest)?;
    let ends = cluster.offsets(&topic, End::Latest)?;
    let mut poller = Poller::new()?;
    let mut meter = Meter::new(
        (!options.quiet).then_some("read"),
        options.target.timeout(),
        Instant::now(),
    );
    let mut readers = Readers::start(&options.target, options.reading, &topic, starts, &poller)?;
    readers.read_to(&ends, &mut poller, &mut meter, |_, _, _| Ok(()))?;
    Ok(Report {
        throughput: meter.throughput(),
        own_cpu_share: meter.own_cpu_share(),
    })
}
