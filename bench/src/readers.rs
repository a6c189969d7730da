//! Consumers without a group. Each has a share of one leader's partitions and, like Kafka's own,
//! a fetch session and one fetch in flight.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Args;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use klamm_protocol::batch::{self, Header};
use klamm_protocol::frame;

use crate::cluster::{CLIENT_ID, Client, Target, Topic, check};
use crate::connection::Connection;
use crate::load::count;
use crate::meter::{Amount, Meter};
use crate::poller::{Poller, Token};

/// The default of Kafka's `fetch.max.wait.ms`.
const MAX_WAIT_MS: i32 = 500;

#[derive(Args, Clone, Copy, Debug)]
#[group(id = "reading")]
pub struct Options {
    /// Connections that read from each leader
    #[arg(long, default_value_t = 1, value_parser = count(10_000))]
    consumers: usize,
    /// The most that one fetch asks for
    #[arg(long, default_value_t = 1024 * 1024, value_parser = count(100 * 1024 * 1024))]
    fetch_bytes: usize,
}

pub struct Readers<'a> {
    topic: &'a Topic,
    fetch_bytes: i32,
    readers: Vec<Reader>,
    /// The next offset to read in each partition.
    positions: Vec<i64>,
}

struct Reader {
    connection: Connection,
    version: i16,
    /// Those that come first are served first, so without a session the order rotates.
    partitions: Vec<usize>,
    /// The partitions whose position has changed since the last fetch.
    moved: Vec<usize>,
    session_id: i32,
    session_epoch: i32,
}

impl<'a> Readers<'a> {
    /// Connects, and sends the first fetches.
    pub fn start(
        target: &Target,
        options: Options,
        topic: &'a Topic,
        positions: Vec<i64>,
        poller: &Poller,
    ) -> Result<Self> {
        let mut all = Self {
            topic,
            fetch_bytes: options.fetch_bytes as i32,
            readers: Vec::new(),
            positions,
        };
        for (address, partitions) in &topic.leaders {
            for first in 0..options.consumers.min(partitions.len()) {
                let (leader, index) = (Client::connect(address, target)?, all.readers.len());
                all.readers.push(Reader {
                    version: leader.version::<FetchRequest>(topic.usable(7..=18))?,
                    connection: Connection::new(leader.socket, poller, Token::Reader(index))?,
                    partitions: partitions[first..]
                        .iter()
                        .step_by(options.consumers)
                        .copied()
                        .collect(),
                    moved: Vec::new(),
                    session_id: 0,
                    session_epoch: 0,
                });
                all.fetch(index)?;
                all.readers[index].connection.flush(poller)?;
            }
        }
        Ok(all)
    }

    pub fn into_positions(self) -> Vec<i64> {
        self.positions
    }

    pub fn have_reached(&self, ends: &[i64]) -> bool {
        self.positions
            .iter()
            .zip(ends)
            .all(|(position, end)| position >= end)
    }

    /// Reads every partition at least up to its offset in `ends`.
    pub fn read_to(
        &mut self,
        ends: &[i64],
        poller: &mut Poller,
        meter: &mut Meter,
        mut visit: impl FnMut(usize, &Header, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut ready = Vec::new();
        while !self.have_reached(ends) {
            poller.wait(&mut ready)?;
            for &token in &ready {
                if let Token::Reader(index) = token {
                    let amount = self.serve(index, poller, &mut visit)?;
                    meter.count(amount, Instant::now());
                }
            }
            meter.watch(Instant::now())?;
        }
        Ok(())
    }

    /// Serves a reader that is ready. Shows `visit` each batch that came, with its partition.
    pub fn serve(
        &mut self,
        index: usize,
        poller: &Poller,
        mut visit: impl FnMut(usize, &Header, &[u8]) -> Result<()>,
    ) -> Result<Amount> {
        let Reader {
            connection,
            version,
            moved,
            session_id,
            session_epoch,
            ..
        } = &mut self.readers[index];
        let mut amount = Amount::default();
        connection.receive(|bytes| {
            let (_, response) = frame::decode_response::<FetchResponse>(bytes, *version)?;
            check(response.error_code).context("fetching")?;
            *session_id = response.session_id;
            *session_epoch = if *session_id == 0 {
                0
            } else {
                session_epoch.checked_add(1).unwrap_or(1)
            };
            amount.requests += 1;
            for data in response
                .responses
                .iter()
                .flat_map(|topic| &topic.partitions)
            {
                let partition = data.partition_index as usize;
                let position = self
                    .positions
                    .get_mut(partition)
                    .context("a Fetch response named an unknown partition")?;
                let before = *position;
                check(data.error_code).with_context(|| {
                    format!("fetching partition {partition} from offset {before}")
                })?;
                for (header, batch) in batch::split(data.records.as_deref().unwrap_or_default()) {
                    let offset = header.base_offset;
                    ensure!(
                        batch::checksum_holds(batch),
                        "partition {partition}, offset {offset}: the checksum is wrong"
                    );
                    ensure!(
                        header.last_offset() >= *position,
                        "partition {partition}: offset {offset} came in place of {position}"
                    );
                    visit(partition, &header, batch)?;
                    *position = header.last_offset().saturating_add(1);
                    amount.records += u64::from(header.record_count.unsigned_abs());
                    amount.bytes += batch.len() as u64;
                }
                if *position != before {
                    moved.push(partition);
                }
            }
            Ok(())
        })?;
        if amount.requests > 0 {
            self.fetch(index)?;
        }
        self.readers[index].connection.flush(poller)?;
        Ok(amount)
    }

    fn fetch(&mut self, index: usize) -> Result<()> {
        let reader = &mut self.readers[index];
        reader.partitions.rotate_left(1);
        let listed = if reader.session_id == 0 {
            &reader.partitions
        } else {
            &reader.moved
        };
        let partitions = listed.iter().map(|&partition| {
            FetchPartition::default()
                .with_partition(partition as i32)
                .with_fetch_offset(self.positions[partition])
                .with_partition_max_bytes(self.fetch_bytes)
        });
        let topic = FetchTopic::default()
            .with_topic(self.topic.name.clone())
            .with_topic_id(self.topic.id)
            .with_partitions(partitions.collect());
        let request = FetchRequest::default()
            .with_max_wait_ms(MAX_WAIT_MS)
            .with_min_bytes(1)
            .with_max_bytes(self.fetch_bytes)
            .with_session_id(reader.session_id)
            .with_session_epoch(reader.session_epoch)
            .with_topics(if listed.is_empty() {
                Vec::new()
            } else {
                vec![topic]
            });
        reader.moved.clear();
        let correlation_id = reader.session_epoch;
        Ok(frame::encode_request(
            &mut reader.connection.outgoing,
            correlation_id,
            CLIENT_ID,
            reader.version,
            &request,
        )?)
    }
}
