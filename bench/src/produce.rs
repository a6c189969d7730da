//! The `produce` command: set up, send the load, read it back.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use serde::Serialize;
use signal_hook::consts::SIGINT;
use signal_hook::flag;

use crate::cluster::{Client, Cluster, End, Target, Topic};
use crate::ledger::Ledger;
use crate::load::{Changes, Load, Name};
use crate::meter::{Amount, Latencies, Meter, Percentiles, Throughput};
use crate::pace::Pace;
use crate::poller::{Poller, Token};
use crate::readers::{self, Readers};
use crate::sender::{Sender, Shared};

const DEFAULT_DURATION: Duration = Duration::from_secs(10);
const MAX_SECONDS: f64 = 1e6;

#[derive(Args, Debug)]
pub struct Options {
    load: Name,
    #[command(flatten)]
    target: Target,
    /// Created if it does not exist [default: bench-LOAD]
    #[arg(long)]
    topic: Option<String>,
    /// A setting of the topic, if it is created
    #[arg(long = "config", value_name = "KEY=VALUE", value_parser = setting)]
    settings: Vec<(String, String)>,
    /// Of the topic, if it is created [default: the broker's]
    #[arg(long)]
    replication_factor: Option<i16>,
    /// How long to measure [default: 10, or no limit with --requests]
    #[arg(long = "seconds", value_name = "SECONDS", value_parser = seconds)]
    duration: Option<Duration>,
    /// Send the load for this long first, without measuring it
    #[arg(long = "warm-up-seconds", value_name = "SECONDS", default_value = "0", value_parser = seconds)]
    warm_up: Duration,
    /// Stop after this many requests
    #[arg(long, conflicts_with = "warm_up")]
    requests: Option<u64>,
    /// Requests a second, over all producers [default: flat out]
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..=100_000_000))]
    rate: Option<u64>,
    #[arg(long, default_value = "all")]
    acks: Acks,
    /// Give each request its own system call, also when several are ready at once
    #[arg(long)]
    separate_writes: bool,
    /// Read the records as they arrive, and report end-to-end latency
    #[arg(long)]
    tail: bool,
    /// Do not read the records back, as when retention deletes them during the run
    #[arg(long, conflicts_with = "tail")]
    no_check: bool,
    #[command(flatten)]
    reading: readers::Options,
    /// Show no progress
    #[arg(long, short)]
    quiet: bool,
    #[command(flatten)]
    changes: Changes,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Acks {
    #[value(name = "1")]
    Leader = 1,
    All = -1,
}

fn setting(text: &str) -> Result<(String, String)> {
    let (key, value) = text.split_once('=').context("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

pub fn seconds(text: &str) -> Result<Duration> {
    let seconds: f64 = text.parse()?;
    ensure!(
        (0.0..=MAX_SECONDS).contains(&seconds),
        "expected a number from 0 to {MAX_SECONDS}"
    );
    Ok(Duration::from_secs_f64(seconds))
}

#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    throughput: Throughput,
    latency: Option<Percentiles>,
    end_to_end: Option<Percentiles>,
    /// Those of the warm-up too.
    checked_records: Option<u64>,
    own_cpu_share: f64,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "acknowledged  {}", self.throughput)?;
        if let Some(latency) = self.latency {
            writeln!(f, "latency       {latency}")?;
        }
        if let Some(latency) = self.end_to_end {
            writeln!(f, "end to end    {latency}")?;
        }
        if let Some(records) = self.checked_records {
            writeln!(
                f,
                "checked       {records} records came back, once each and in order"
            )?;
        }
        write!(
            f,
            "own CPU       {:.0}% of a core",
            self.own_cpu_share * 100.0
        )
    }
}

pub fn run(options: &Options) -> Result<Report> {
    let load = Load::named(options.load).with(&options.changes)?;
    let target = &options.target;
    let mut cluster = Cluster::connect(target)?;
    let (topic, starts) = prepare_topic(&mut cluster, options, &load)?;
    let identities = (0..load.producers)
        .map(|_| cluster.new_producer())
        .collect::<Result<_>>()?;
    let mut ledger = Ledger::new(load, identities, options.tail)?;
    let (mut report, tail_positions) =
        Run::start(options, load, &topic, &starts, &mut ledger)?.finish()?;
    if options.no_check {
        return Ok(report);
    }

    // After a tail reader this goes on from where that stopped, in case more follows the last record acknowledged.
    let mut poller = Poller::new()?;
    let positions = tail_positions.unwrap_or(starts);
    let mut readers = Readers::start(target, options.reading, &topic, positions, &poller)?;
    let mut meter = Meter::new(
        (!options.quiet).then_some("checked"),
        target.timeout(),
        Instant::now(),
    );
    let ends = cluster.offsets(&topic, End::Latest)?;
    let read = readers.read_to(
        &ends,
        &mut poller,
        &mut meter,
        |partition, header, batch| ledger.read(partition, header, batch).map(drop),
    );
    report.checked_records = Some(
        read.and_then(|()| ledger.settle())
            .context("the check failed")?,
    );
    Ok(report)
}

/// The topic, and where its partitions end before the run.
fn prepare_topic(
    cluster: &mut Cluster,
    options: &Options,
    load: &Load,
) -> Result<(Topic, Vec<i64>)> {
    let name = options
        .topic
        .clone()
        .unwrap_or_else(|| format!("bench-{:?}", options.load).to_lowercase());
    cluster.create_topic(
        &name,
        load.partitions,
        options.replication_factor.unwrap_or(-1),
        &options.settings,
    )?;
    let (topic, ends) = cluster.await_topic(&name)?;
    ensure!(
        topic.partition_count == load.partitions,
        "topic {name:?} has {} partitions, not {}: choose another --topic, or give --partitions",
        topic.partition_count,
        load.partitions
    );
    Ok((topic, ends))
}

/// The load while it is being sent.
struct Run<'a> {
    poller: Poller,
    senders: Vec<Sender<'a>>,
    tail: Option<Readers<'a>>,
    ledger: &'a mut Ledger,
    pace: Pace,
    separate_writes: bool,
    records_per_batch: u64,
    measured_from: Instant,
    meter: Meter,
    latencies: Latencies,
    end_to_end: Latencies,
}

impl<'a> Run<'a> {
    fn start(
        options: &Options,
        load: Load,
        topic: &'a Topic,
        starts: &[i64],
        ledger: &'a mut Ledger,
    ) -> Result<Self> {
        let (target, poller) = (&options.target, Poller::new()?);
        let shared = Shared {
            topic,
            load,
            acks: options.acks as i16,
            timeout_ms: target.timeout_ms(),
        };
        let mut senders = Vec::new();
        for producer in 0..load.producers {
            for (address, partitions) in &topic.leaders {
                let (leader, token) = (
                    Client::connect(address, target)?,
                    Token::Sender(senders.len()),
                );
                senders.push(Sender::new(
                    &shared, producer, leader, partitions, &poller, token,
                )?);
            }
        }
        let tail = options
            .tail
            .then(|| Readers::start(target, options.reading, topic, starts.to_vec(), &poller));
        let (tail, latencies, end_to_end) = (tail.transpose()?, Latencies::new(), Latencies::new());

        let start = if options.rate.is_some() {
            poller.start_ticks()?
        } else {
            Instant::now()
        };
        let duration = options
            .duration
            .or(options.requests.is_none().then_some(DEFAULT_DURATION));
        let with_warm_up = duration.map(|duration| duration + options.warm_up);
        let measured_from = start + options.warm_up;
        Ok(Self {
            pace: Pace::new(
                start,
                with_warm_up,
                options.requests,
                options.rate,
                senders.len(),
            ),
            poller,
            senders,
            tail,
            ledger,
            separate_writes: options.separate_writes,
            records_per_batch: load.records_per_batch as u64,
            measured_from,
            meter: Meter::new(
                (!options.quiet).then_some("acknowledged"),
                target.timeout(),
                measured_from,
            ),
            latencies,
            end_to_end,
        })
    }

    /// Gives the report so far, and how far a tail reader came.
    fn finish(mut self) -> Result<(Report, Option<Vec<i64>>)> {
        // While the load runs, Ctrl-C ends it early. Once it is ending, Ctrl-C ends the process.
        let ending = Arc::new(AtomicBool::new(false));
        flag::register_conditional_default(SIGINT, ending.clone())?;
        flag::register(SIGINT, ending.clone())?;
        let mut ready = vec![Token::Tick];
        loop {
            for &token in &ready {
                match token {
                    Token::Tick => {
                        (0..self.senders.len()).try_for_each(|index| self.send(index))?
                    }
                    Token::Sender(index) => self.receive(index).and_then(|()| self.send(index))?,
                    Token::Reader(index) => self.read(index)?,
                }
            }
            let now = Instant::now();
            if ending.load(Ordering::Relaxed) {
                self.pace.end_by(now);
            }
            if self.is_over(now) {
                ending.store(true, Ordering::Relaxed);
                break;
            }
            self.meter.watch(now)?;
            self.poller.wait(&mut ready)?;
        }
        let report = Report {
            throughput: self.meter.throughput(),
            latency: self.latencies.percentiles(),
            end_to_end: self.end_to_end.percentiles(),
            checked_records: None,
            own_cpu_share: self.meter.own_cpu_share(),
        };
        Ok((report, self.tail.map(Readers::into_positions)))
    }

    fn is_over(&self, now: Instant) -> bool {
        self.pace.is_over(now)
            && self.senders.iter().all(Sender::is_idle)
            && self
                .tail
                .as_ref()
                .is_none_or(|tail| tail.have_reached(self.ledger.acknowledged_ends()))
    }

    /// Sends what is due and has room, together; nothing is held back to join a later request.
    fn send(&mut self, index: usize) -> Result<()> {
        let (sender, now) = (&mut self.senders[index], Instant::now());
        while sender.has_room()
            && let Some(due) = self.pace.take(index, now)
        {
            sender.send(
                self.ledger,
                due,
                SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as i64,
            )?;
            if self.separate_writes {
                sender.connection.flush(&self.poller)?;
            }
        }
        sender.connection.flush(&self.poller)
    }

    fn receive(&mut self, index: usize) -> Result<()> {
        let mut arrived = None;
        self.senders[index].receive(self.ledger, |flight| {
            let now = *arrived.get_or_insert_with(Instant::now);
            let records = flight.batches as u64 * self.records_per_batch;
            self.meter.count_due(
                Amount {
                    requests: 1,
                    records,
                    bytes: flight.batch_bytes as u64,
                },
                flight.due,
                now,
            );
            if flight.due >= self.measured_from {
                self.latencies.record(now - flight.due, 1);
            }
        })
    }

    fn read(&mut self, index: usize) -> Result<()> {
        let tail = self.tail.as_mut().expect("only a tail has readers");
        let mut arrived = None;
        let served = tail.serve(index, &self.poller, |partition, header, batch| {
            let now = *arrived.get_or_insert_with(Instant::now);
            let due = self
                .ledger
                .read(partition, header, batch)
                .context("the check failed")?;
            if let Some(due) = due.filter(|&due| due >= self.measured_from) {
                self.end_to_end.record(now - due, self.records_per_batch);
            }
            Ok(())
        });
        served?;
        if let Some(now) = arrived {
            self.meter.extend_patience(now);
        }
        Ok(())
    }
}
