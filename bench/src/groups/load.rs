//! The `load` command: times a broker that takes over as a coordinator.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use kafka_protocol::messages::{GroupId, MetadataRequest};
use klamm_protocol::ErrorCode;

use super::{Offsets, Report};
use crate::cluster::{Client, Cluster, Target};
use crate::meter::{Amount, Meter};

/// Asking more often would take the CPU that the broker loads with.
const POLL_INTERVAL: Duration = Duration::from_millis(4);

#[derive(Args, Debug)]
pub struct Options {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    offsets: Offsets,
}

pub fn run(Options { target, offsets }: &Options) -> Result<Report> {
    let groups = Vec::from_iter(offsets.group_ids());
    let mut cluster = Cluster::connect(target)?;
    let (present, _) = cluster.coordinator(&groups[0])?;
    let request = MetadataRequest::default().with_topics(Some(Vec::new()));
    let brokers = cluster.bootstrap.call(&request, 1..=13)?.brokers;
    let others = (brokers.iter().filter(|it| it.node_id != present))
        .map(|it| Client::connect(&format!("{}:{}", it.host, it.port), target));
    let others: Vec<_> = others.collect::<Result<_>>()?;
    ensure!(!others.is_empty(), "no other broker could take over");
    eprintln!("node {present} is the coordinator; waiting for another to take over");

    let (mut client, began) = await_successor(others, &groups[0], target)?;
    let mut meter = Meter::new(None, target.timeout(), began);
    let all = Amount {
        records: u64::from(offsets.groups) * offsets.partitions as u64,
        ..Amount::default()
    };
    let loaded = Instant::now();
    meter.count(all, loaded);
    for group in &groups {
        let count = (client.committed(group))
            .context("every group must be in one partition: set offsets.topic.num.partitions=1")?
            .len();
        ensure!(
            count == offsets.partitions as usize,
            "the check failed: {group:?} has {count} offsets"
        );
    }
    Ok(Report {
        throughput: meter.throughput(),
        latency: None,
        own_cpu_share: meter.own_cpu_share(),
        summary: format!("loaded {} offsets in {:.3?}", all.records, loaded - began),
    })
}

/// Gives the first broker that serves the group, and when it was last asked and did not coordinate.
fn await_successor(
    clients: Vec<Client>,
    group: &GroupId,
    target: &Target,
) -> Result<(Client, Instant)> {
    let began = Instant::now();
    let mut candidates = Vec::from_iter(clients.into_iter().map(|client| (client, began)));
    loop {
        for (index, (client, uninvolved_at)) in candidates.iter_mut().enumerate() {
            let asked_at = Instant::now();
            let Err(error) = client.committed(group) else {
                return Ok(candidates.swap_remove(index));
            };
            match error.downcast_ref() {
                Some(ErrorCode::NotCoordinator) => *uninvolved_at = asked_at,
                Some(ErrorCode::CoordinatorLoadInProgress) => {}
                _ => return Err(error),
            }
        }
        ensure!(began.elapsed() < target.timeout(), "no broker took over");
        std::thread::sleep(POLL_INTERVAL);
    }
}
