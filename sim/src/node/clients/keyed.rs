//! The one client of a compacted topic, which the other clients do not see.
//!
//! It sends each batch until that is acknowledged, so it knows every record that the log has had. It
//! reads the log back from one replica at a time, and once the faults are over from all of them.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    CreateTopicsRequest, FetchRequest, MetadataRequest, ProduceRequest, TopicName,
};
use klamm_protocol::ErrorCode;
use klamm_protocol::batch::{Builder, records, split};
use klamm_protocol::codec::Decompressor;

use super::connection::Client;
use super::producer::identify;
use super::{Role, assess};
use crate::node::{Cluster, pick};
use crate::verdict::{Halt, Step, require};

pub const TOPIC: &str = "keyed";
const KEYS: u64 = 6;
const TIMEOUT_MS: i32 = 30_000;
/// It names topics, and carries zstd.
const PRODUCE_VERSION: i16 = 9;
/// It names topics, and followers serve it.
const FETCH_VERSION: i16 = 12;
/// Lets the cleaners have their turn.
const TYPICAL_PAUSE: Duration = Duration::from_millis(15);

/// A key, and the checksum of its value unless it is a tombstone.
type Record = (u8, Option<u32>);

#[derive(Default)]
pub struct Keyed {
    is_created: bool,
    identity: Option<(i64, i16)>,
    /// By offset, with those of the pending batch.
    written: Vec<Record>,
    acknowledged: usize,
    pending: Option<Bytes>,
    /// A step that is tried again only reads, once it has written.
    has_written: bool,
}

fn name() -> TopicName {
    TopicName(TOPIC.into())
}

impl Role for Keyed {
    /// After an unclean election it no longer knows what the log holds, and has nothing more to do.
    async fn step(&mut self, client: &mut Client) -> Step {
        if has_forfeited(&client.cluster) {
            return Ok(());
        }
        let step = self.write_and_check(client).await;
        match has_forfeited(&client.cluster) {
            true => Ok(()),
            false => step,
        }
    }
}

fn has_forfeited(cluster: &Cluster) -> bool {
    let image = cluster.witness.newest();
    let id = image.and_then(|image| Some(image.topic(TOPIC)?.id));
    id.is_some_and(|id| cluster.has_forfeited((id, 0)))
}

async fn create(client: &mut Client) -> Step {
    let random = &client.random;
    let settings = [
        pick(random, "cleanup.policy", &["compact", "compact,delete"]),
        pick(random, "internal.segment.bytes", &["1024", "4096"]),
        pick(random, "segment.ms", &["5", "1000000"]),
        pick(random, "delete.retention.ms", &["0", "0", "100"]),
        pick(random, "min.cleanable.dirty.ratio", &["0", "0.5"]),
        pick(random, "max.compaction.lag.ms", &["50", "1000000"]),
    ];
    let configs = settings.map(|(name, value)| {
        CreatableTopicConfig::default()
            .with_name(name.into())
            .with_value(Some(value.into()))
    });
    let topic = CreatableTopic::default()
        .with_name(name())
        .with_num_partitions(1)
        .with_replication_factor(-1)
        .with_configs(configs.into());
    let request = CreateTopicsRequest::default()
        .with_topics(vec![topic])
        .with_timeout_ms(TIMEOUT_MS);
    match client.ask(4, &request).await?.topics[0].error_code {
        code if code == ErrorCode::TopicAlreadyExists.code() => Ok(()),
        code => assess(&client.cluster, "CreateTopics", code),
    }
}

/// The partition's leader and replicas.
async fn locate(client: &mut Client) -> Step<(i32, Vec<i32>)> {
    let topic = MetadataRequestTopic::default().with_name(Some(name()));
    let request = MetadataRequest::default()
        .with_topics(Some(vec![topic]))
        .with_allow_auto_topic_creation(false);
    let topic = &client.ask(4, &request).await?.topics[0];
    assess(&client.cluster, "Metadata", topic.error_code)?;
    let partition = &topic.partitions[0];
    let leader = Some(partition.leader_id.0).filter(|&id| id > 0);
    let replicas = partition.replica_nodes.iter().map(|id| id.0);
    Ok((leader.ok_or(Halt::Excused)?, replicas.collect()))
}

impl Keyed {
    async fn write_and_check(&mut self, client: &mut Client) -> Step {
        if !self.is_created {
            create(client).await?;
            self.is_created = true;
        }
        let (leader, mut replicas) = locate(client).await?;
        if !self.has_written {
            for _ in 0..client.random.between(1..=4) {
                self.write(client, leader).await?;
            }
            self.has_written = true;
            client.pause(TYPICAL_PAUSE).await;
        }
        let is_healed = client.cluster.healed_at.get().is_some();
        if !is_healed {
            replicas = vec![client.random.pick(&replicas)];
            self.has_written = false;
        }
        for node in replicas {
            let reached = self.check(client, node).await?;
            if is_healed && reached < self.acknowledged {
                return Err(Halt::Excused);
            }
        }
        self.has_written = false;
        Ok(())
    }

    fn new_batch(&mut self, client: &Client, (id, epoch): (i64, i16)) -> Bytes {
        let random = &client.random;
        let builder = Builder::new().codec(client.cluster.mix.codec(random));
        let mut builder = builder.producer(id, epoch, self.written.len() as i32);
        for _ in 0..random.between(1..=3) {
            // Some keys are seldom written, so that what became of them stays to be seen.
            let key = random.magnitude(KEYS * KEYS).isqrt() as u8 * random.pick(&[1, 1, 1, 7]);
            let mut value = vec![0; random.between(4..=250) as usize];
            random.fill(&mut value);
            let value = (!random.one_in(3)).then_some(&value[..]);
            builder.push(client.core.wall_clock_ms(), Some(&[key]), value);
            self.written.push((key, value.map(crc32c::crc32c)));
        }
        builder.finish()
    }

    async fn write(&mut self, client: &mut Client, leader: i32) -> Step {
        let identity = match self.identity {
            Some(identity) => identity,
            None => *self.identity.insert(identify(client).await?),
        };
        if self.pending.is_none() {
            self.pending = Some(self.new_batch(client, identity));
        }
        let data = PartitionProduceData::default().with_records(self.pending.clone());
        let topic = TopicProduceData::default()
            .with_name(name())
            .with_partition_data(vec![data]);
        let request = ProduceRequest::default()
            .with_acks(-1)
            .with_timeout_ms(TIMEOUT_MS)
            .with_topic_data(vec![topic]);
        let response = client.ask_at(leader, PRODUCE_VERSION, &request).await?;
        let answer = &response.responses[0].partition_responses[0];
        // A deposed leader may say so. If the true one does, the client makes no progress.
        if answer.error_code == ErrorCode::OutOfOrderSequenceNumber.code() {
            return Err(Halt::Excused);
        }
        assess(&client.cluster, "Produce", answer.error_code)?;
        let (given, expected) = (answer.base_offset, self.acknowledged as i64);
        require!(
            given >= expected,
            Lost,
            "{TOPIC} ended at {given}, not {expected}"
        );
        require!(
            given == expected,
            Doubled,
            "{TOPIC} has {expected} at {given}"
        );
        (self.acknowledged, self.pending) = (self.written.len(), None);
        Ok(())
    }

    /// Judges the log at `node`, and gives its high watermark.
    async fn check(&self, client: &mut Client, node: i32) -> Step<usize> {
        let (mut suspect, mut end) = (None, 0);
        // Between two fetches a value and then its tombstone may go, so a second read must agree.
        for _ in 0..2 {
            let present = self.read(client, node).await?;
            end = present.len();
            let last = BTreeMap::from_iter(self.written.iter().map(|it| it.0).zip(0..));
            let mut returned = None;
            for (key, offset) in last.into_iter().filter(|&(_, offset)| offset < end) {
                if present[offset] {
                    continue;
                }
                let is_tombstone = self.written[offset].1.is_none();
                require!(is_tombstone, Lost, "{TOPIC} lacks {offset} at node{node}");
                client.count("tombstones found dropped");
                let is_earlier = |&at: &usize| present[at] && self.written[at].0 == key;
                returned = returned.or((0..offset).rfind(is_earlier));
            }
            let Some(offset) = returned else {
                break;
            };
            require!(
                suspect.replace(offset) != Some(offset),
                Resurrected,
                "{TOPIC} has {offset} at node{node}, whose key was deleted"
            );
        }
        Ok(end)
    }

    /// Whether each offset below the high watermark has its record.
    async fn read(&self, client: &mut Client, node: i32) -> Step<Vec<bool>> {
        let (mut present, mut decompressor) = (Vec::new(), Decompressor::default());
        let max_bytes = client.random.pick(&[1, 1_000, i32::MAX]);
        loop {
            let asked = FetchPartition::default()
                .with_fetch_offset(present.len() as i64)
                .with_partition_max_bytes(max_bytes);
            let topic = FetchTopic::default()
                .with_topic(name())
                .with_partitions(vec![asked]);
            let request = FetchRequest::default().with_topics(vec![topic]);
            let response = client.ask_at(node, FETCH_VERSION, &request).await?;
            assess(&client.cluster, "Fetch", response.error_code)?;
            let data = &response.responses[0].partitions[0];
            assess(&client.cluster, "Fetch", data.error_code)?;
            let batches = data.records.as_deref().unwrap_or_default();
            if batches.is_empty() {
                return Ok(present);
            }
            for (header, batch) in split(batches) {
                let end = header.last_offset() as usize + 1;
                let is_known = (present.len() + 1..=self.written.len()).contains(&end);
                require!(is_known, Altered, "{TOPIC} gave {header:?} at node{node}");
                present.resize(end, false);
                let mut found = 0;
                for record in records(batch, &mut decompressor)
                    .into_iter()
                    .flatten()
                    .flatten()
                {
                    let offset = record.offset as usize;
                    let read = (record.key, record.value.map(crc32c::crc32c));
                    let written = self.written[..end].get(offset);
                    let is_same = written.is_some_and(|it| read == (Some(&[it.0]), it.1));
                    require!(
                        is_same,
                        Altered,
                        "{TOPIC} differs at {offset} at node{node}"
                    );
                    present[offset] = true;
                    found += 1;
                }
                require!(
                    found == header.record_count,
                    Altered,
                    "{TOPIC} gave {header:?}"
                );
                let is_compacted = found <= header.last_offset_delta;
                (client.cluster.judge).add("compacted batches read", is_compacted.into());
            }
        }
    }
}
