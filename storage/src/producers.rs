//! What a log remembers of each idempotent producer, to spot a repeated or a missing batch.

use bytes::{Buf, BufMut, Bytes};
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use klamm_protocol::batch::Header;

use crate::codec::{Decoded, Malformed, get_list, put_list};
use crate::error::AppendError;

/// A client has at most this many batches in flight, and may send any of them again.
const REMEMBERED_BATCHES: usize = 5;

const SNAPSHOT_VERSION: i16 = 1;
/// The version and the checksum.
const SNAPSHOT_PREFIX_BYTES: usize = 6;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Written {
    pub base_offset: i64,
    pub max_timestamp: i64,
    pub last_offset_delta: i32,
    base_sequence: i32,
}

impl Written {
    fn sequence_at(&self, delta: i32) -> i32 {
        self.base_sequence.wrapping_add(delta) & i32::MAX
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Producer {
    epoch: i16,
    count: u8,
    /// By this node's clock, so that records with old timestamps do not expire their producer.
    seen_ms: i64,
    /// Newest first.
    batches: [Written; REMEMBERED_BATCHES],
}

impl Producer {
    fn batches(&self) -> &[Written] {
        &self.batches[..usize::from(self.count)]
    }

    fn push(&mut self, written: Written) {
        self.batches.copy_within(..REMEMBERED_BATCHES - 1, 1);
        self.batches[0] = written;
        self.count = (self.count + 1).min(REMEMBERED_BATCHES as u8);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Producers {
    by_id: IndexMap<i64, Producer, RandomState>,
    /// No producer was last seen before this, so most looks for expired ones need no walk.
    seen_since_ms: i64,
}

impl Producers {
    /// `None` for a batch that may be appended, or where it already is.
    pub fn check(&self, header: &Header) -> Result<Option<Written>, AppendError> {
        // A producer that is unknown here may have expired, so it starts at any sequence.
        let Some(producer) = self.by_id.get(&header.producer_id) else {
            return Ok(None);
        };
        if header.producer_epoch < producer.epoch {
            return Err(AppendError::StaleProducerEpoch {
                current: producer.epoch,
                got: header.producer_epoch,
            });
        }
        let mut expected = 0;
        if header.producer_epoch == producer.epoch {
            let same = |written: &&Written| {
                written.base_sequence == header.base_sequence
                    && written.last_offset_delta == header.last_offset_delta
            };
            if let Some(written) = producer.batches().iter().find(same) {
                return Ok(Some(*written));
            }
            let newest = &producer.batches[0];
            expected = newest.sequence_at(newest.last_offset_delta.wrapping_add(1));
        }
        if header.base_sequence != expected {
            return Err(AppendError::OutOfOrderSequence {
                expected,
                got: header.base_sequence,
            });
        }
        Ok(None)
    }

    pub fn knows(&self, producer_id: i64) -> bool {
        self.by_id.contains_key(&producer_id)
    }

    /// Where the batches are that it remembers.
    pub fn base_offsets(&self) -> impl Iterator<Item = i64> {
        let batches = self.by_id.values().flat_map(Producer::batches);
        batches.map(|written| written.base_offset)
    }

    /// Notes a batch that is in the log, at the offsets in its header.
    pub fn record(&mut self, header: &Header, now_ms: i64) {
        if header.producer_id < 0 {
            return;
        }
        let producer = self.by_id.entry(header.producer_id).or_default();
        if producer.epoch != header.producer_epoch {
            *producer = Producer::default();
            producer.epoch = header.producer_epoch;
        }
        producer.seen_ms = now_ms;
        self.seen_since_ms = self.seen_since_ms.min(now_ms);
        producer.push(Written {
            base_offset: header.base_offset,
            max_timestamp: header.max_timestamp,
            last_offset_delta: header.last_offset_delta,
            base_sequence: header.base_sequence,
        });
    }

    pub fn forget_unseen_since(&mut self, time_ms: i64) {
        if time_ms < self.seen_since_ms {
            return;
        }
        self.by_id.retain(|_, producer| producer.seen_ms > time_ms);
        self.by_id.shrink_to(2 * self.by_id.len());
        let times = self.by_id.values().map(|producer| producer.seen_ms);
        self.seen_since_ms = times.min().unwrap_or(i64::MAX);
    }

    /// Keeps the batches below `end_offset`, and takes from `rebuilt`, the state at that offset,
    /// each producer of which it knows more.
    pub fn truncate_to(&mut self, end_offset: i64, rebuilt: Self) {
        for producer in self.by_id.values_mut() {
            let batches = producer.batches();
            let cut = batches.partition_point(|written| written.base_offset >= end_offset);
            producer.batches.rotate_left(cut);
            producer.count -= cut as u8;
        }
        for (id, older) in rebuilt.by_id {
            if let Some(producer) = self
                .by_id
                .get_mut(&id)
                .filter(|kept| kept.count < older.count)
            {
                *producer = older;
            }
        }
        self.by_id.retain(|_, producer| producer.count > 0);
        self.seen_since_ms = 0;
    }

    /// What is known of the batches that lie wholly below `offset`.
    pub fn below(&self, offset: i64) -> Self {
        let mut below = Self::default();
        for (id, producer) in &self.by_id {
            let mut kept = Producer {
                count: 0,
                ..producer.clone()
            };
            for written in producer.batches().iter().rev() {
                if written.base_offset + i64::from(written.last_offset_delta) < offset {
                    kept.push(*written);
                }
            }
            below.by_id.extend((kept.count > 0).then_some((*id, kept)));
        }
        below
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        put_list(out, self.by_id.iter(), |out, (id, producer)| {
            out.put_i64(*id);
            out.put_i16(producer.epoch);
            out.put_i64(producer.seen_ms);
            put_list(out, producer.batches().iter().rev(), |out, written| {
                out.put_i64(written.base_offset);
                out.put_i64(written.max_timestamp);
                out.put_i32(written.last_offset_delta);
                out.put_i32(written.base_sequence);
            });
        });
    }

    pub fn decode(input: &mut &[u8]) -> Decoded<Self> {
        let producer = |input: &mut &[u8]| {
            let id = input.try_get_i64()?;
            let mut producer = Producer {
                epoch: input.try_get_i16()?,
                seen_ms: input.try_get_i64()?,
                ..Producer::default()
            };
            for _ in 0..input.try_get_u32()? {
                producer.push(Written {
                    base_offset: input.try_get_i64()?,
                    max_timestamp: input.try_get_i64()?,
                    last_offset_delta: input.try_get_i32()?,
                    base_sequence: input.try_get_i32()?,
                });
            }
            Ok((id, producer))
        };
        get_list(input, producer).map(|by_id| Self {
            by_id,
            seen_since_ms: 0,
        })
    }

    /// Kafka's `.snapshot` file, which holds only each producer's newest batch.
    pub fn to_snapshot(&self) -> Bytes {
        let mut out = vec![0; SNAPSHOT_PREFIX_BYTES];
        put_list(&mut out, self.by_id.iter(), |out, (id, producer)| {
            let newest = &producer.batches[0];
            out.put_i64(*id);
            out.put_i16(producer.epoch);
            out.put_i32(newest.sequence_at(newest.last_offset_delta));
            out.put_i64(newest.base_offset + i64::from(newest.last_offset_delta));
            out.put_i32(newest.last_offset_delta);
            out.put_i64(newest.max_timestamp);
            // No coordinator epoch, and no open transaction.
            out.put_i32(-1);
            out.put_i64(-1);
        });
        let (mut prefix, body) = out.split_at_mut(SNAPSHOT_PREFIX_BYTES);
        prefix.put_i16(SNAPSHOT_VERSION);
        prefix.put_u32(crc32c::crc32c(body));
        out.into()
    }

    pub fn from_snapshot(mut input: &[u8], now_ms: i64) -> Decoded<Self> {
        if input.try_get_i16()? != SNAPSHOT_VERSION || input.try_get_u32()? != crc32c::crc32c(input)
        {
            return Err(Malformed);
        }
        let producer = |input: &mut &[u8]| {
            let id = input.try_get_i64()?;
            let mut producer = Producer {
                epoch: input.try_get_i16()?,
                seen_ms: now_ms,
                ..Producer::default()
            };
            let (last_sequence, last_offset) = (input.try_get_i32()?, input.try_get_i64()?);
            let last_offset_delta = input.try_get_i32()?;
            producer.push(Written {
                base_offset: last_offset.wrapping_sub(last_offset_delta.into()),
                max_timestamp: input.try_get_i64()?,
                last_offset_delta,
                base_sequence: last_sequence.wrapping_sub(last_offset_delta) & i32::MAX,
            });
            let _transaction = (input.try_get_i32()?, input.try_get_i64()?);
            Ok((id, producer))
        };
        get_list(&mut input, producer).map(|by_id| Self {
            by_id,
            seen_since_ms: 0,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn header(epoch: i16, base_sequence: i32, base_offset: i64) -> Header {
        Header {
            base_offset,
            size_bytes: 100,
            leader_epoch: 0,
            attributes: 0,
            last_offset_delta: 1,
            base_timestamp: 5,
            max_timestamp: 5,
            producer_id: 7,
            producer_epoch: epoch,
            base_sequence,
            record_count: 2,
        }
    }

    fn repeated_at(producers: &Producers, sequence: i32) -> Option<i64> {
        let written = producers.check(&header(1, sequence, 0)).ok()?;
        Some(written?.base_offset)
    }

    #[test]
    fn five_batches_are_remembered_across_encoding() {
        let mut producers = Producers::default();
        (0..6).for_each(|index| producers.record(&header(1, 2 * index, 20 * i64::from(index)), 0));
        let mut encoded = Vec::new();
        producers.encode(&mut encoded);
        let producers = Producers::decode(&mut &encoded[..]).unwrap();
        let found = [0, 2, 10].map(|sequence| repeated_at(&producers, sequence));
        assert_eq!(found, [None, Some(20), Some(100)]);
        assert_eq!(producers.check(&header(1, 12, 0)), Ok(None));
        assert_eq!(producers.check(&header(2, 0, 0)), Ok(None));
        let gap = AppendError::OutOfOrderSequence {
            expected: 0,
            got: 12,
        };
        assert_eq!(producers.check(&header(2, 12, 0)), Err(gap));
        let stale = AppendError::StaleProducerEpoch { current: 1, got: 0 };
        assert_eq!(producers.check(&header(0, 12, 0)), Err(stale));
    }

    #[test]
    fn sequences_wrap_also_through_a_snapshot() {
        let mut producers = Producers::default();
        producers.record(&header(1, i32::MAX, 40), 0);
        let producers = Producers::from_snapshot(&producers.to_snapshot(), 0).unwrap();
        assert_eq!(repeated_at(&producers, i32::MAX), Some(40));
        assert_eq!(producers.check(&header(1, 1, 0)), Ok(None));
    }
}
