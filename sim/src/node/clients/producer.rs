//! A producer that pipelines its requests. An idempotent one sends each batch until it is
//! acknowledged, and now and then hangs up with requests in flight; a plain one sends it once.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest, ProduceResponse};
use klamm_protocol::ErrorCode;
use klamm_protocol::batch::Builder;
use klamm_protocol::produce::FIRST_WITH_TOPIC_IDS;

use super::connection::{Client, Connection};
use super::listing::Listing;
use super::{Role, assess};
use crate::node::Moment;
use crate::node::history::{PartitionId, Placed, RecordId, Sent};
use crate::verdict::{Halt, Step, require};

/// A broker remembers this many batches of a producer.
const MAX_IN_FLIGHT: u64 = 5;
const TIMEOUT_MS: i32 = 30_000;

struct Batch {
    bytes: Bytes,
    records: Range<RecordId>,
}

#[derive(Default)]
struct Queue {
    next_sequence: i32,
    /// Not acknowledged yet, oldest first.
    batches: VecDeque<Batch>,
}

/// A request, and the records that it holds for each partition.
struct Flight {
    version: i16,
    request: ProduceRequest,
    records: Vec<(PartitionId, Range<RecordId>)>,
}

pub struct Producer {
    idempotent: bool,
    /// The id and the epoch.
    identity: Option<(i64, i16)>,
    queues: BTreeMap<PartitionId, Queue>,
}

impl Role for Producer {
    async fn step(&mut self, client: &mut Client) -> Step {
        if self.idempotent && self.identity.is_none() {
            self.identity = Some(identify(client).await?);
        }
        let listing = client.listing().await?;
        let cluster = client.cluster.clone();
        let is_kept = |it: &PartitionId| !cluster.history.borrow().may_be_deleted(it.0);
        self.queues.retain(|partition, _| is_kept(partition));
        let mut targets = self.unfinished();
        let is_retry = !targets.is_empty();
        if !is_retry {
            targets = listing.partitions().filter(is_kept).collect();
            for _ in client.random.between(1..=4)..targets.len() as u64 {
                targets.remove(client.random.index(targets.len()));
            }
        }
        let leader = listing.leader(*targets.first().ok_or(Halt::Excused)?)?;
        targets.retain(|&partition| listing.leader(partition).is_ok_and(|it| it == leader));
        let connection = client.connect(leader).await?;
        if is_retry {
            client.count("produce retries");
        } else {
            for &partition in &targets {
                for _ in 0..client.random.between(1..=MAX_IN_FLIGHT) {
                    self.queue_batch(client, &connection, partition);
                }
            }
        }

        let acks = if self.idempotent {
            -1
        } else {
            client.random.pick(&[0, 1, -1])
        };
        let flights = (0..).map_while(|place| self.flight(client, &listing, &targets, place, acks));
        let flights: Vec<Flight> = flights.collect();
        if !self.idempotent {
            self.queues.clear();
        }
        let patience = match client.random.one_in(12) {
            true => client.random.latency(Duration::from_micros(300)),
            false => Duration::MAX,
        };
        let exchange = self.exchange(client, &connection, &flights);
        client
            .core
            .timeout(patience, exchange)
            .await
            .ok_or(Halt::Excused)??;
        self.unfinished()
            .is_empty()
            .then_some(())
            .ok_or(Halt::Excused)
    }
}

pub async fn identify(client: &mut Client) -> Step<(i64, i16)> {
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    let response = client.ask(0, &request).await?;
    assess(&client.cluster, "InitProducerId", response.error_code)?;
    let id = response.producer_id.0;
    let is_new = client.cluster.history.borrow_mut().producer_ids.insert(id);
    require!(is_new, ProducerIdGivenTwice, "{id}");
    Ok((id, response.producer_epoch))
}

impl Producer {
    pub fn new(idempotent: bool) -> Self {
        Self {
            idempotent,
            identity: None,
            queues: BTreeMap::new(),
        }
    }

    fn unfinished(&self) -> Vec<PartitionId> {
        let waiting = self.queues.iter().filter(|(_, it)| !it.batches.is_empty());
        waiting.map(|(partition, _)| *partition).collect()
    }

    fn queue_batch(&mut self, client: &Client, connection: &Connection, partition: PartitionId) {
        let (random, mix) = (&client.random, &client.cluster.mix);
        let queue = self.queues.entry(partition).or_default();
        let mut builder = Builder::new().codec(mix.codec(random));
        if let Some((id, epoch)) = self.identity {
            builder = builder.producer(id, epoch, queue.next_sequence);
        }
        let sent = &mut client.cluster.history.borrow_mut().sent;
        let records = sent.len()..sent.len() + random.between(1..=3) as usize;
        for record in records.clone() {
            let mut value = vec![0; mix.value_bytes(random)];
            // Zeros look like space that was never written.
            if !random.one_in(8) {
                random.fill(&mut value);
            }
            let key = (record as u64).to_be_bytes();
            builder.push(client.core.wall_clock_ms(), Some(&key), Some(&value));
            sent.push(Sent {
                partition,
                stream: self.identity.map_or(connection.id, |(id, _)| id as u64),
                value_checksum: crc32c::crc32c(&value),
            });
        }
        queue.next_sequence += records.len() as i32;
        let bytes = builder.finish();
        queue.batches.push_back(Batch { bytes, records });
    }

    /// The request with the batch at `place` in the queue of each target, if any has one.
    fn flight(
        &self,
        client: &Client,
        listing: &Listing,
        targets: &[PartitionId],
        place: usize,
        acks: i16,
    ) -> Option<Flight> {
        const FIRST_VERSION_WITH_ZSTD: i16 = 7;
        let needs_ids = targets.iter().any(|it| listing.needs_id(it.0));
        let least = if needs_ids {
            FIRST_WITH_TOPIC_IDS
        } else {
            FIRST_VERSION_WITH_ZSTD
        };
        let version = client.version::<ProduceRequest>(least);
        let (mut topics, mut records) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for &partition in targets {
            if let Some(batch) = self.queues[&partition].batches.get(place) {
                let data = PartitionProduceData::default()
                    .with_index(partition.1)
                    .with_records(Some(batch.bytes.clone()));
                topics.entry(partition.0).or_default().push(data);
                records.push((partition, batch.records.clone()));
            }
        }
        let topics = topics.into_iter().map(|(id, partitions)| {
            let topic = TopicProduceData::default().with_partition_data(partitions);
            match version {
                FIRST_WITH_TOPIC_IDS.. => topic.with_topic_id(id),
                _ => topic.with_name(listing.name(id)),
            }
        });
        let request = ProduceRequest::default()
            .with_acks(acks)
            .with_timeout_ms(TIMEOUT_MS)
            .with_topic_data(topics.collect());
        (!records.is_empty()).then_some(Flight {
            version,
            request,
            records,
        })
    }

    async fn exchange(
        &mut self,
        client: &Client,
        connection: &Connection,
        flights: &[Flight],
    ) -> Step {
        let before = client.cluster.moment();
        let send = async {
            for flight in flights {
                tracing::debug!("producing {:?} at node{}", flight.records, connection.node);
                connection.send(flight.version, &flight.request).await?;
                if client.random.one_in(3) {
                    client.pause(Duration::from_micros(50)).await;
                }
            }
            Ok(())
        };
        let receive = async {
            for flight in flights {
                if flight.request.acks == 0 {
                    connection.skip_reply();
                    continue;
                }
                let response = connection.receive::<ProduceRequest>(flight.version).await?;
                self.hear(client, (connection.node, &before), flight, &response)?;
            }
            Ok(())
        };
        try_join(send, receive).await.map(drop)
    }

    fn hear(
        &mut self,
        client: &Client,
        (node, before): (i32, &Moment),
        flight: &Flight,
        response: &ProduceResponse,
    ) -> Step {
        let mut history = client.cluster.history.borrow_mut();
        for (partition, records) in &flight.records {
            let name = &history.topics[&partition.0].name;
            let topics = response.responses.iter();
            let topics = topics.filter(|it| it.topic_id == partition.0 || it.name.as_str() == name);
            let mut answers = topics.flat_map(|topic| &topic.partition_responses);
            let answer = answers.find(|it| it.index == partition.1);
            require!(
                answer.is_some(),
                WrongAnswer,
                "Produce left {partition:?} out"
            );
            let answer = answer.expect("just required");

            let queue = self.queues.get_mut(partition).map(|it| &mut it.batches);
            let oldest_of = queue.filter(|it| it.front().is_some_and(|it| it.records == *records));
            let what = format!("producing {records:?} to {partition:?}");
            let reign = client.cluster.reign(before, *partition, node);
            if answer.error_code == ErrorCode::OutOfOrderSequenceNumber.code() {
                if oldest_of.is_some() && client.cluster.has_forfeited(*partition) {
                    // Its earlier batches are gone, so it gives up what it has and starts afresh.
                    *self = Self::new(self.idempotent);
                    return Err(Halt::Excused);
                }
                require!(
                    oldest_of.is_none() || reign.is_none(),
                    Reordered,
                    "{what}, the next batch, is out of order"
                );
            } else if self.idempotent && answer.error_code == ErrorCode::NotEnoughReplicas.code() {
                // A lone node says so too, of a batch that may have been sent behind a refused one.
                let is_turned_back = answer.error_message.is_some();
                (client.cluster.judge).add("batches turned back", is_turned_back.into());
            } else if (client
                .cluster
                .judge
                .hear(assess(&client.cluster, &what, answer.error_code)))
            .is_some()
            {
                tracing::debug!("{what}: offset {}", answer.base_offset);
                if flight.request.acks == 1 && client.cluster.is_replicated() {
                    // It promises nothing beyond this leader's reign.
                    continue;
                }
                for (offset, record) in (answer.base_offset..).zip(records.clone()) {
                    history.acknowledge(Placed {
                        partition: *partition,
                        offset,
                        record,
                        reign,
                    });
                    client.count("records acknowledged");
                }
                oldest_of.map(VecDeque::pop_front);
            }
        }
        Ok(())
    }
}
