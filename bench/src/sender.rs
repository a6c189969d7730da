//! One producer's connection to one leader.

use std::collections::VecDeque;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};
use klamm_protocol::batch::HEADER_BYTES;
use klamm_protocol::produce::{FIRST_WITH_TOPIC_IDS, RequestHead, RequestWriter};
use klamm_protocol::{TopicRef, frame};

use crate::cluster::{CLIENT_ID, Client, Topic, check};
use crate::connection::Connection;
use crate::ledger::Ledger;
use crate::load::Load;
use crate::poller::{Poller, Token};

/// Records from this size up are sent from where they are. Smaller ones are cheaper to copy.
const SPLICE_BYTES: usize = 4096;

/// A request on its way.
#[derive(Clone, Copy)]
pub struct Flight {
    correlation_id: i32,
    pub due: Instant,
    pub batches: usize,
    pub batch_bytes: usize,
}

pub struct Sender<'a> {
    pub connection: Connection,
    topic: TopicRef<'a>,
    head: RequestHead<'static>,
    producer: usize,
    /// The leader's partitions, which requests take in rotation.
    partitions: &'a [usize],
    next_partition: usize,
    batches_per_request: usize,
    max_flights: usize,
    flights: VecDeque<Flight>,
    splices: Vec<(usize, Bytes)>,
}

/// What all of a run's senders have in common.
pub struct Shared<'a> {
    pub topic: &'a Topic,
    pub load: Load,
    pub acks: i16,
    pub timeout_ms: i32,
}

impl<'a> Sender<'a> {
    pub fn new(
        shared: &Shared<'a>,
        producer: usize,
        leader: Client,
        partitions: &'a [usize],
        poller: &Poller,
        token: Token,
    ) -> Result<Self> {
        let Shared {
            topic,
            load,
            acks,
            timeout_ms,
        } = *shared;
        let version = leader.version::<ProduceRequest>(topic.usable(3..=13))?;
        let batches_per_request = load.batches_per_request.min(partitions.len());
        Ok(Self {
            connection: Connection::new(leader.socket, poller, token)?,
            topic: if version >= FIRST_WITH_TOPIC_IDS {
                TopicRef::Id(topic.id)
            } else {
                TopicRef::Name(&topic.name)
            },
            head: RequestHead {
                version,
                correlation_id: 0,
                client_id: CLIENT_ID,
                acks,
                timeout_ms,
            },
            producer,
            partitions,
            next_partition: producer * batches_per_request % partitions.len(),
            batches_per_request,
            max_flights: load.in_flight,
            flights: VecDeque::new(),
            splices: Vec::new(),
        })
    }

    pub fn has_room(&self) -> bool {
        self.flights.len() < self.max_flights
    }

    pub fn is_idle(&self) -> bool {
        self.flights.is_empty()
    }

    /// Queues one request on the connection.
    pub fn send(&mut self, ledger: &mut Ledger, due: Instant, now_ms: i64) -> Result<()> {
        self.head.correlation_id = self.head.correlation_id.wrapping_add(1);
        let batches = self.batches_per_request;
        let mut writer = RequestWriter::begin(
            &mut self.connection.outgoing,
            self.head,
            self.topic,
            batches,
        );
        let mut batch_bytes = 0;
        for _ in 0..batches {
            let partition = self.partitions[self.next_partition];
            self.next_partition = (self.next_partition + 1) % self.partitions.len();
            let (header, payload) = ledger.send(self.producer, partition, due, now_ms);
            let records = &payload.records;
            if records.len() < SPLICE_BYTES {
                writer.partition(partition as i32, &[&header, records], 0);
            } else {
                let position = writer.partition(partition as i32, &[&header], records.len());
                self.splices.push((position, records.clone()));
            }
            batch_bytes += HEADER_BYTES + records.len();
        }
        writer.finish()?;
        self.connection.splice(self.splices.drain(..));
        self.flights.push_back(Flight {
            correlation_id: self.head.correlation_id,
            due,
            batches,
            batch_bytes,
        });
        Ok(())
    }

    /// Takes in the responses that have come, and shows `acknowledged` each one's request.
    pub fn receive(
        &mut self,
        ledger: &mut Ledger,
        mut acknowledged: impl FnMut(Flight),
    ) -> Result<()> {
        self.connection.receive(|bytes| {
            let (correlation_id, response) =
                frame::decode_response::<ProduceResponse>(bytes, self.head.version)?;
            let flight = self
                .flights
                .pop_front()
                .filter(|flight| flight.correlation_id == correlation_id);
            let flight = flight.context("a Produce response came out of turn")?;
            let mut answered = 0;
            for partition in response
                .responses
                .iter()
                .flat_map(|topic| &topic.partition_responses)
            {
                let index = partition.index as usize;
                check(partition.error_code).with_context(|| match &partition.error_message {
                    Some(message) => format!("producing to partition {index}: {message:?}"),
                    None => format!("producing to partition {index}"),
                })?;
                ensure!(
                    self.partitions.binary_search(&index).is_ok(),
                    "a Produce response named a partition not asked for"
                );
                ledger.acknowledge(self.producer, index, partition.base_offset);
                answered += 1;
            }
            ensure!(
                answered == flight.batches,
                "a Produce response had {answered} partitions, not {}",
                flight.batches
            );
            acknowledged(flight);
            Ok(())
        })
    }
}
