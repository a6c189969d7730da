//! What was sent, acknowledged and read back, and the check that these agree.
//!
//! A *stream* is the batches of one producer for one partition. A batch's place in its stream
//! decides its sequence and its records, so the ledger needs no memory for each batch.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use klamm_protocol::batch::{HEADER_BYTES, Header};

use crate::load::Load;
use crate::payloads::{Identity, Payload, Payloads};

pub struct Ledger {
    load: Load,
    payloads: Payloads,
    identities: Vec<Identity>,
    producers_by_id: BTreeMap<i64, usize>,
    streams: Vec<Stream>,
    /// When each batch that has not been read yet was due, by stream. Empty without a tail reader.
    due_times: Vec<VecDeque<Instant>>,
    /// For each partition, the offset after the last record acknowledged.
    acknowledged_ends: Vec<i64>,
}

#[derive(Clone, Default)]
struct Stream {
    sent: u64,
    acknowledged: Offsets,
    read: Offsets,
}

/// A list of base offsets, of which only enough is kept to compare it with another.
#[derive(Clone, Default, PartialEq, Eq)]
struct Offsets {
    count: u64,
    digest: u64,
}

impl Offsets {
    fn push(&mut self, offset: i64) {
        self.count += 1;
        self.digest =
            (self.digest.rotate_left(23) ^ offset as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }
}

impl Ledger {
    pub fn new(load: Load, identities: Vec<Identity>, keep_due_times: bool) -> Result<Self> {
        let producers_by_id: BTreeMap<_, _> = identities
            .iter()
            .map(|identity| identity.id)
            .zip(0..)
            .collect();
        ensure!(
            producers_by_id.len() == identities.len(),
            "the broker gave two producers the same id"
        );
        let stream_count = identities.len() * load.partitions;
        Ok(Self {
            load,
            payloads: Payloads::new(&load),
            identities,
            producers_by_id,
            streams: vec![Stream::default(); stream_count],
            due_times: vec![VecDeque::new(); if keep_due_times { stream_count } else { 0 }],
            acknowledged_ends: vec![0; load.partitions],
        })
    }

    /// The next batch of a stream: its header, and the records that follow.
    pub fn send(
        &mut self,
        producer: usize,
        partition: usize,
        due: Instant,
        now_ms: i64,
    ) -> ([u8; HEADER_BYTES], &Payload) {
        let stream = self.stream(producer, partition);
        let place = self.streams[stream].sent;
        self.streams[stream].sent += 1;
        if let Some(due_times) = self.due_times.get_mut(stream) {
            due_times.push_back(due);
        }
        let payload = self.payload(stream, place);
        (
            payload.header(self.identities[producer], self.sequence(place), now_ms),
            payload,
        )
    }

    pub fn acknowledge(&mut self, producer: usize, partition: usize, base_offset: i64) {
        let stream = self.stream(producer, partition);
        self.streams[stream].acknowledged.push(base_offset);
        let end = &mut self.acknowledged_ends[partition];
        *end = base_offset
            .saturating_add(self.load.records_per_batch as i64)
            .max(*end);
    }

    pub fn acknowledged_ends(&self) -> &[i64] {
        &self.acknowledged_ends
    }

    /// Checks a batch that came back, and says when it was due if that is kept. Passes over the
    /// batches of producers outside this run.
    pub fn read(
        &mut self,
        partition: usize,
        header: &Header,
        batch: &[u8],
    ) -> Result<Option<Instant>> {
        let Some(&producer) = self.producers_by_id.get(&header.producer_id) else {
            return Ok(None);
        };
        let stream = self.stream(producer, partition);
        self.check_next(stream, header, batch).with_context(|| {
            format!(
                "partition {partition}, offset {}, producer id {}",
                header.base_offset, header.producer_id
            )
        })?;
        self.streams[stream].read.push(header.base_offset);
        Ok(self.due_times.get_mut(stream).and_then(VecDeque::pop_front))
    }

    fn check_next(&self, stream: usize, header: &Header, batch: &[u8]) -> Result<()> {
        let place = self.streams[stream].read.count;
        let (found, expected) = (header.base_sequence, self.sequence(place));
        ensure!(
            found == expected,
            "records are lost, doubled or out of order: sequence {found} came in place of {expected}"
        );
        ensure!(
            place < self.streams[stream].sent,
            "a batch came back that was never sent"
        );
        ensure!(
            self.payload(stream, place).matches(header, batch)?,
            "the records are not those that were sent"
        );
        Ok(())
    }

    /// Once all is acknowledged and the topic is read to its end: how many records came back.
    pub fn settle(&self) -> Result<u64> {
        for (
            index,
            Stream {
                acknowledged, read, ..
            },
        ) in self.streams.iter().enumerate()
        {
            let (id, partition) = (
                self.identities[index / self.load.partitions].id,
                index % self.load.partitions,
            );
            ensure!(
                acknowledged.count == read.count,
                "partition {partition}, producer id {id}: {} batches were acknowledged, but {} came back",
                acknowledged.count,
                read.count
            );
            ensure!(
                acknowledged == read,
                "partition {partition}, producer id {id}: records are not at the offsets acknowledged"
            );
        }
        let batches: u64 = self.streams.iter().map(|stream| stream.read.count).sum();
        Ok(batches * self.load.records_per_batch as u64)
    }

    fn stream(&self, producer: usize, partition: usize) -> usize {
        producer * self.load.partitions + partition
    }

    fn payload(&self, stream: usize, place: u64) -> &Payload {
        self.payloads.get(stream.wrapping_add(place as usize))
    }

    fn sequence(&self, place: u64) -> i32 {
        (place * self.load.records_per_batch as u64) as i32 & i32::MAX
    }
}

#[cfg(test)]
mod tests {
    use klamm_protocol::batch::{Limits, Validator};
    use klamm_protocol::codec::Codec;

    use super::*;
    use crate::load::Name;

    /// Sends three batches of two records, lets `broker` change the log, and reads it back.
    fn check(broker: impl FnOnce(&mut Vec<(i64, Vec<u8>)>)) -> Result<u64, String> {
        let load = Load {
            records_per_batch: 2,
            value_bytes: 8,
            ..Load::named(Name::Single)
        };
        let mut ledger = Ledger::new(load, vec![Identity { id: 7, epoch: 0 }], false).unwrap();
        let mut log = Vec::new();
        for offset in [10, 12, 14] {
            let (header, payload) = ledger.send(0, 0, Instant::now(), 0);
            log.push((offset, [&header[..], &payload.records].concat()));
            ledger.acknowledge(0, 0, offset);
        }
        broker(&mut log);
        let read = log.iter().try_for_each(|(base_offset, batch)| {
            let header = Header {
                base_offset: *base_offset,
                ..Header::parse(batch).unwrap()
            };
            ledger.read(0, &header, batch).map(drop)
        });
        read.and_then(|()| ledger.settle())
            .map_err(|error| error.root_cause().to_string())
    }

    #[test]
    fn a_faithful_log_passes_also_when_recompressed() {
        assert_eq!(check(|_| {}), Ok(6));
        let recompressed = check(|log| {
            let limits = Limits {
                codec: Some(Codec::Gzip),
                ..Limits::default()
            };
            log[1].1 = Validator::default()
                .validate(log[1].1.clone().into(), 13, &limits, 0)
                .unwrap()
                .bytes
                .into();
        });
        assert_eq!(recompressed, Ok(6));
    }

    #[test]
    fn each_kind_of_fault_is_caught() {
        let cases = [
            (
                check(|log| drop(log.remove(1))),
                "sequence 4 came in place of 2",
            ),
            (
                check(|log| drop(log.pop())),
                "3 batches were acknowledged, but 2 came back",
            ),
            (
                check(|log| log.push(log[2].clone())),
                "sequence 4 came in place of 6",
            ),
            (check(|log| log.swap(0, 1)), "sequence 2 came in place of 0"),
            (
                check(|log| log[2].0 += 1),
                "not at the offsets acknowledged",
            ),
            (
                check(|log| log[1].1[HEADER_BYTES + 8] ^= 1),
                "not those that were sent",
            ),
        ];
        for (outcome, expected) in cases {
            assert!(
                outcome
                    .as_ref()
                    .is_err_and(|error| error.contains(expected)),
                "{outcome:?}"
            );
        }
    }
}
