//! The commands that load a group coordinator, and the offsets that two of them share.

pub mod commit;
pub mod load;
mod member;
pub mod settle;

use std::fmt;

use anyhow::{Context, Result};
use clap::Args;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::{FindCoordinatorRequest, GroupId, OffsetFetchRequest};
use serde::Serialize;

use crate::cluster::{Client, Cluster, Target, check};
use crate::meter::{Percentiles, Throughput};

/// Groups that each have an offset for every partition of one topic.
#[derive(Args, Debug)]
pub struct Offsets {
    /// Created if it does not exist. The groups are named after it
    #[arg(long, default_value = "bench-offsets")]
    topic: String,
    #[arg(long, default_value_t = 64, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    groups: u32,
    /// The offsets in each commit
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(i32).range(1..=10_000))]
    partitions: i32,
}

impl Offsets {
    fn group_ids(&self) -> impl Iterator<Item = GroupId> {
        (0..self.groups).map(|number| GroupId(format!("{}-{number}", self.topic).into()))
    }
}

#[derive(Serialize)]
pub struct Report {
    /// An offset, or a partition that a member gained, counts as a record.
    #[serde(flatten)]
    throughput: Throughput,
    latency: Option<Percentiles>,
    own_cpu_share: f64,
    #[serde(skip)]
    summary: String,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.summary)?;
        if let Some(latency) = self.latency {
            writeln!(f, "latency  {latency}")?;
        }
        write!(f, "own CPU  {:.0}% of a core", self.own_cpu_share * 100.0)
    }
}

impl Cluster {
    /// The id and the address of a group's coordinator.
    fn coordinator(&mut self, group: &GroupId) -> Result<(i32, String)> {
        self.retrying(|cluster| {
            let request = FindCoordinatorRequest::default().with_key(group.0.clone());
            let found = cluster.bootstrap.call(&request, 0..=3)?;
            check(found.error_code).context("looking for a coordinator")?;
            Ok((found.node_id.0, format!("{}:{}", found.host, found.port)))
        })
    }

    /// Waits until the group's coordinator has loaded, and connects to it.
    fn await_coordinator(&mut self, group: &GroupId, target: &Target) -> Result<Client> {
        self.retrying(|cluster| {
            let mut client = Client::connect(&cluster.coordinator(group)?.1, target)?;
            client.committed(group)?;
            Ok(client)
        })
    }
}

impl Client {
    /// All of a group's offsets.
    fn committed(&mut self, group: &GroupId) -> Result<Vec<i64>> {
        let asked = OffsetFetchRequestGroup::default()
            .with_group_id(group.clone())
            .with_topics(None);
        let request = OffsetFetchRequest::default().with_groups(vec![asked]);
        let response = self.call(&request, 8..=9)?;
        let answer = response.groups.first();
        let answer = answer.context("OffsetFetch left out the group")?;
        check(answer.error_code).with_context(|| format!("fetching the offsets of {group:?}"))?;
        let partitions = answer.topics.iter().flat_map(|topic| &topic.partitions);
        Ok(partitions.map(|it| it.committed_offset).collect())
    }
}
