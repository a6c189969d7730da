//! The `commit` command: consumers that commit as fast as they are answered, and then a check of each.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use clap::Args;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{GroupId, OffsetCommitRequest, OffsetCommitResponse};
use klamm_protocol::frame;

use super::{Offsets, Report};
use crate::cluster::{CLIENT_ID, Client, Cluster, Target, check};
use crate::connection::Connection;
use crate::meter::{Amount, Latencies, Meter};
use crate::poller::{Poller, Token};
use crate::produce::seconds;

/// For each coordinator. Further groups share them, and take turns.
const MAX_CONNECTIONS: usize = 64;

#[derive(Args, Debug)]
pub struct Options {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    offsets: Offsets,
    /// How long to commit. Each group does so at least once
    #[arg(long = "seconds", value_name = "SECONDS", default_value = "10", value_parser = seconds)]
    duration: Duration,
    /// Commits in flight on each connection. With 1, each waits for the last, as `commitSync` does
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    in_flight: u16,
    /// Show no progress
    #[arg(long, short)]
    quiet: bool,
}

struct Committer {
    connection: Connection,
    version: i16,
    groups: Vec<GroupId>,
    request: OffsetCommitRequest,
    /// The offsets rise from here, so that those of an earlier run cannot pass the check.
    first_offset: i64,
    acknowledged: usize,
    /// Of each commit in flight.
    sent_at: VecDeque<Instant>,
}

impl Committer {
    /// Fills its window. Once the time is up it sends only for groups that have not committed.
    fn send(&mut self, poller: &Poller, in_flight: u16, is_time_up: bool) -> Result<()> {
        let now = Instant::now();
        for number in
            self.acknowledged + self.sent_at.len()..self.acknowledged + usize::from(in_flight)
        {
            if is_time_up && number >= self.groups.len() {
                break;
            }
            self.request.group_id = self.groups[number % self.groups.len()].clone();
            for partition in &mut self.request.topics[0].partitions {
                partition.committed_offset = self.first_offset + number as i64;
            }
            let out = &mut self.connection.outgoing;
            frame::encode_request(out, 0, CLIENT_ID, self.version, &self.request)?;
            self.sent_at.push_back(now);
        }
        self.connection.flush(poller)
    }

    /// Gives the number of commits that have just been acknowledged.
    fn receive(&mut self, poller: &Poller) -> Result<usize> {
        let before = self.acknowledged;
        self.connection.flush(poller)?;
        self.connection.receive(|frame: Bytes| {
            let (_, response): (_, OffsetCommitResponse) =
                frame::decode_response(frame, self.version)?;
            for partition in response.topics.iter().flat_map(|it| &it.partitions) {
                check(partition.error_code).context("committing offsets")?;
            }
            self.acknowledged += 1;
            Ok(())
        })?;
        Ok(self.acknowledged - before)
    }

    /// Each group with the offset that it committed last.
    fn expected(&self) -> impl Iterator<Item = (&GroupId, i64)> {
        (self.acknowledged - self.groups.len()..self.acknowledged).map(|number| {
            let group = &self.groups[number % self.groups.len()];
            (group, self.first_offset + number as i64)
        })
    }
}

pub fn run(options: &Options) -> Result<Report> {
    let Options {
        target, offsets, ..
    } = options;
    let mut cluster = Cluster::connect(target)?;
    cluster.create_topic(&offsets.topic, offsets.partitions as usize, -1, &[])?;
    let (topic, _) = cluster.await_topic(&offsets.topic)?;
    let partitions = (0..offsets.partitions)
        .map(|index| OffsetCommitRequestPartition::default().with_partition_index(index));
    let topic = OffsetCommitRequestTopic::default()
        .with_name(topic.name)
        .with_partitions(partitions.collect());
    let request = OffsetCommitRequest::default().with_topics(vec![topic]);
    let first_offset = SystemTime::UNIX_EPOCH.elapsed()?.as_micros() as i64;

    let mut coordinators = BTreeMap::<_, (Client, Vec<_>)>::new();
    for group in offsets.group_ids() {
        let (_, address) = cluster.coordinator(&group)?;
        let (client, groups) = match coordinators.entry(address) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let client = Client::connect(new.key(), target)?;
                new.insert((client, Vec::new()))
            }
        };
        cluster.retrying(|_| client.committed(&group))?;
        groups.push(group);
    }
    let mut poller = Poller::new()?;
    let mut committers = Vec::new();
    for (address, (client, groups)) in &coordinators {
        for groups in groups.chunks(groups.len().div_ceil(MAX_CONNECTIONS)) {
            let socket = Client::connect(address, target)?.socket;
            let committer = Committer {
                connection: Connection::new(socket, &poller, Token::Sender(committers.len()))?,
                version: client.version::<OffsetCommitRequest>(2..=9)?,
                groups: groups.to_vec(),
                request: request.clone(),
                first_offset,
                acknowledged: 0,
                sent_at: VecDeque::new(),
            };
            committers.push((address.clone(), committer));
        }
    }

    let report = measure(options, &mut poller, &mut committers)?;
    for (address, committer) in &committers {
        let (client, _) = coordinators.get_mut(address).expect("it was connected to");
        for (group, offset) in committer.expected() {
            ensure!(
                client.committed(group)? == vec![offset; offsets.partitions as usize],
                "the check failed: {group:?} does not have the offsets that it committed last"
            );
        }
    }
    Ok(report)
}

fn measure(
    options: &Options,
    poller: &mut Poller,
    committers: &mut [(String, Committer)],
) -> Result<Report> {
    let began = Instant::now();
    let label = (!options.quiet).then_some("committed");
    let mut meter = Meter::new(label, options.target.timeout(), began);
    let mut latencies = Latencies::new();
    let one = Amount {
        requests: 1,
        records: options.offsets.partitions as u64,
        bytes: 0,
    };
    for (_, committer) in committers.iter_mut() {
        committer.send(poller, options.in_flight, options.duration.is_zero())?;
    }
    let (mut busy, mut ready) = (committers.len(), Vec::new());
    while busy > 0 {
        poller.wait(&mut ready)?;
        for &token in &ready {
            let Token::Sender(index) = token else {
                continue;
            };
            let (_, committer) = &mut committers[index];
            let count = committer.receive(poller)?;
            ensure!(
                count <= committer.sent_at.len(),
                "a commit was answered twice"
            );
            let now = Instant::now();
            for sent_at in committer.sent_at.drain(..count) {
                meter.count(one, now);
                latencies.record(now - sent_at, 1);
            }
            committer.send(poller, options.in_flight, now - began >= options.duration)?;
            busy -= usize::from(count > 0 && committer.sent_at.is_empty());
        }
        meter.watch(Instant::now())?;
    }
    Ok(Report {
        throughput: meter.throughput(),
        latency: latencies.percentiles(),
        own_cpu_share: meter.own_cpu_share(),
        summary: format!("committed {}", meter.throughput()),
    })
}
