//! The `settle` command: members join a new group all at once, until each has its share.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use clap::Args;
use kafka_protocol::messages::GroupId;

use super::Report;
use super::member::{Group, Member, Protocol};
use crate::cluster::{Client, Cluster, Target};
use crate::connection::Connection;
use crate::meter::{Amount, Meter};
use crate::poller::{Poller, Token};

#[derive(Args, Debug)]
pub struct Options {
    protocol: Protocol,
    #[command(flatten)]
    target: Target,
    /// Created if it does not exist
    #[arg(long, default_value = "bench-settle")]
    topic: String,
    /// Of the topic, if it is created
    #[arg(long, default_value_t = 5000, value_parser = clap::value_parser!(u16).range(1..=10_000))]
    partitions: u16,
    #[arg(long, default_value_t = 500, value_parser = clap::value_parser!(u16).range(1..))]
    members: u16,
    /// Between a member's heartbeats [default: 3000 for classic; for consumer, what the broker says]
    #[arg(long)]
    heartbeat_ms: Option<u16>,
    /// Show no progress
    #[arg(long, short)]
    quiet: bool,
}

struct Seat {
    member: Member,
    connection: Connection,
    /// When it sends its next request. `None` while one is in flight.
    due: Option<Instant>,
}

/// Which partitions have an owner.
struct Ownership {
    is_owned: Vec<bool>,
    count: usize,
}

impl Ownership {
    fn change(&mut self, before: &[i32], after: &[i32]) -> Result<()> {
        before
            .iter()
            .for_each(|&it| self.is_owned[it as usize] = false);
        for &index in after {
            let is_owned = self.is_owned.get_mut(index as usize);
            let is_owned = is_owned.context("a partition that does not exist was assigned")?;
            ensure!(
                !std::mem::replace(is_owned, true),
                "the check failed: partition {index} has two owners"
            );
        }
        self.count = self.count + after.len() - before.len();
        Ok(())
    }

    fn is_shared_evenly(&self, seats: &[Seat]) -> bool {
        let least = self.is_owned.len() / seats.len();
        let has_share = |seat: &Seat| {
            let partitions = seat.member.partitions.as_ref();
            partitions.is_some_and(|it| (least..=least + 1).contains(&it.len()))
        };
        self.count == self.is_owned.len() && seats.iter().all(has_share)
    }
}

pub fn run(options: &Options) -> Result<Report> {
    let target = &options.target;
    let mut cluster = Cluster::connect(target)?;
    cluster.create_topic(&options.topic, options.partitions.into(), -1, &[])?;
    let now = SystemTime::UNIX_EPOCH.elapsed()?.as_micros();
    let group = Group {
        id: GroupId(format!("{}-{now}", options.topic).into()),
        topic: cluster.await_topic(&options.topic)?.0,
        protocol: options.protocol,
    };
    let mut coordinator = cluster.await_coordinator(&group.id, target)?;
    let address = coordinator.socket.peer_addr()?.to_string();
    let mut poller = Poller::new()?;
    let mut seats = Vec::new();
    for number in 0..options.members.into() {
        let socket = Client::connect(&address, target)?.socket;
        seats.push(Seat {
            member: Member::new(&group, number),
            connection: Connection::new(socket, &poller, Token::Sender(number))?,
            due: Some(Instant::now()),
        });
    }
    let report = measure(options, &group, &mut poller, &mut seats)?;
    for seat in seats {
        seat.member.leave(&group, &mut coordinator)?;
    }
    Ok(report)
}

fn measure(
    options: &Options,
    group: &Group,
    poller: &mut Poller,
    seats: &mut [Seat],
) -> Result<Report> {
    let interval = (options.heartbeat_ms).map(|it| Duration::from_millis(it.into()));
    let mut ownership = Ownership {
        is_owned: vec![false; group.topic.partition_count],
        count: 0,
    };
    let began = poller.start_ticks()?;
    let label = (!options.quiet).then_some("gained");
    let mut meter = Meter::new(label, options.target.timeout(), began);
    let mut ready = Vec::new();
    while !ownership.is_shared_evenly(seats) {
        let now = Instant::now();
        meter.watch(now)?;
        ensure!(
            now - began < options.target.timeout(),
            "the group did not settle"
        );
        for seat in seats.iter_mut() {
            if seat.due.take_if(|due| *due <= now).is_some() {
                (seat.member).write_request(group, &mut seat.connection.outgoing)?;
                seat.connection.flush(poller)?;
            }
        }
        poller.wait(&mut ready)?;
        for &token in &ready {
            let Token::Sender(index) = token else {
                continue;
            };
            let Seat {
                member,
                connection,
                due,
            } = &mut seats[index];
            connection.flush(poller)?;
            connection.receive(|frame| {
                let before = member.partitions.clone().unwrap_or_default();
                member.take_response(group, frame)?;
                let after = member.partitions.as_deref().unwrap_or_default();
                let gained = Amount {
                    requests: 1,
                    records: after.len().saturating_sub(before.len()) as u64,
                    bytes: 0,
                };
                let now = Instant::now();
                meter.count(gained, now);
                *due = Some(now + interval.unwrap_or(member.interval) * member.is_at_rest().into());
                ownership.change(&before, after)
            })?;
        }
    }
    let settled = Instant::now();
    Ok(Report {
        throughput: meter.throughput(),
        latency: None,
        own_cpu_share: meter.own_cpu_share(),
        summary: format!(
            "{} members shared {} partitions after {:.3?}",
            seats.len(),
            ownership.count,
            settled - began
        ),
    })
}
