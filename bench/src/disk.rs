//! The `disk` command: the most that a broker which syncs could acknowledge on a disk.

use std::fmt;
use std::fs::{File, OpenOptions};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde::Serialize;

use crate::load::count;
use crate::meter::{Latencies, Percentiles};
use crate::payloads::random_bytes;
use crate::produce::seconds;

/// Direct writes must be aligned to this in memory, in the file and in length.
const ALIGNMENT: usize = 4096;
const MIB: usize = 1024 * 1024;
/// Each writer goes round a region of this size.
const REGION_BYTES: usize = 64 * MIB;

#[derive(Args, Debug)]
pub struct Options {
    /// A directory on the disk. The file that is written there has no name, and is gone afterwards
    directory: PathBuf,
    /// The size of each write, a multiple of 4096
    #[arg(long, default_value_t = MIB, value_parser = count(REGION_BYTES as u64))]
    write_bytes: usize,
    /// Writes in flight
    #[arg(long, default_value_t = 1, value_parser = count(64))]
    writers: usize,
    #[arg(long = "seconds", value_name = "SECONDS", default_value = "3", value_parser = seconds)]
    duration: Duration,
}

#[derive(Serialize)]
pub struct Report {
    bytes: u64,
    seconds: f64,
    latency: Option<Percentiles>,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "written  {} bytes in {:.2} s: {:.1} MB/s",
            self.bytes,
            self.seconds,
            self.bytes as f64 / self.seconds / 1e6
        )?;
        self.latency
            .map_or(Ok(()), |latency| write!(f, "\nlatency  {latency}"))
    }
}

pub fn run(options: &Options) -> Result<Report> {
    ensure!(
        options.write_bytes.is_multiple_of(ALIGNMENT),
        "--write-bytes must be a multiple of {ALIGNMENT}"
    );
    let file = OpenOptions::new()
        .write(true)
        .custom_flags(libc::O_TMPFILE | libc::O_DIRECT | libc::O_DSYNC)
        .open(&options.directory)
        .with_context(|| {
            format!(
                "opening a file for direct writes in {:?}",
                options.directory
            )
        })?;
    let memory = random_bytes(
        &mut fastrand::Rng::with_seed(1),
        options.write_bytes.max(MIB) + ALIGNMENT,
    );
    let aligned = &memory[memory.as_ptr().align_offset(ALIGNMENT)..];

    // Blocks written once need no change to the file system's own records when written again.
    for position in (0..options.writers * REGION_BYTES).step_by(MIB) {
        file.write_all_at(&aligned[..MIB], position as u64)
            .context("preparing the file")?;
    }

    let (file, block) = (&file, &aligned[..options.write_bytes]);
    let start = Instant::now();
    let mut latencies = Latencies::new();
    std::thread::scope(|scope| {
        let writers = Vec::from_iter((0..options.writers).map(|writer| {
            scope.spawn(move || {
                write_until(file, block, writer * REGION_BYTES, start + options.duration)
            })
        }));
        writers.into_iter().try_for_each(|writer| {
            latencies.merge(&writer.join().expect("a writer does not panic")?);
            anyhow::Ok(())
        })
    })?;
    Ok(Report {
        bytes: latencies.count() * block.len() as u64,
        seconds: start.elapsed().as_secs_f64(),
        latency: latencies.percentiles(),
    })
}

fn write_until(file: &File, block: &[u8], region_start: usize, end: Instant) -> Result<Latencies> {
    let mut latencies = Latencies::new();
    for slot in (0..REGION_BYTES / block.len()).cycle() {
        let before = Instant::now();
        if before >= end {
            break;
        }
        file.write_all_at(block, (region_start + slot * block.len()) as u64)
            .context("writing")?;
        latencies.record(before.elapsed(), 1);
    }
    Ok(latencies)
}
