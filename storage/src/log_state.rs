//! All that has to be known of a log to open it, as checkpoints and the journal record it.
//!
//! Every segment byte that a recorded state describes has been synced.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut};
use klamm_protocol::batch::Header;
use uuid::Uuid;

use crate::codec::{Decoded, Malformed, get_list, get_text, put_list, put_text};
use crate::compaction::Cleaning;
use crate::epochs::Epochs;
use crate::names::LogName;
use crate::producers::Producers;
use crate::segment::Summary;

/// The part of a log's state that is the same in memory and on disk.
#[derive(Clone, Debug)]
pub(crate) struct Facts {
    /// Rises with each truncation and with deletion. Journal entries of an earlier one are void.
    pub generation: u32,
    pub deleted: bool,
    pub start_offset: i64,
    /// A log that recovers to less than this has lost acknowledged records.
    pub promised_offset: i64,
    /// At or below the partition's high watermark.
    pub high_watermark: i64,
    /// Records may have been acknowledged that are not synced.
    pub relaxed: bool,
    /// A crash while relaxed, or a repair, may have taken acknowledged records.
    pub suspect: bool,
    /// A repair may have left holes that other replicas do not have.
    pub repaired: bool,
    /// It is damaged, and may have gone on beyond the end that is recorded.
    pub end_unknown: bool,
    /// During recovery only: where the journal says that offsets jump, and to what.
    pub gaps: BTreeMap<i64, i64>,
    /// During recovery only: the serial and base offset of the last compacted segment in the journal.
    pub last_swap: Option<(u64, i64)>,
    pub cleaning: Cleaning,
    /// The file that recovery found damaged, and how. It stays until a repair.
    pub damage: Option<(String, String)>,
    pub epochs: Epochs,
    pub producers: Producers,
}

#[derive(Clone, Debug)]
pub(crate) struct LogState {
    /// This incarnation of the partition; never used again in its store.
    pub id: u64,
    pub name: LogName,
    pub facts: Facts,
    /// Never empty.
    pub segments: Vec<Summary>,
}

impl Facts {
    /// Notes a batch at the end of the log.
    pub fn record(&mut self, header: &Header, now_ms: i64) {
        self.epochs.record(header.leader_epoch, header.base_offset);
        self.producers.record(header, now_ms);
    }
}

impl LogState {
    pub fn empty(id: u64, name: LogName, now_ms: i64) -> Self {
        Self {
            id,
            name,
            facts: Facts {
                generation: 0,
                deleted: false,
                start_offset: 0,
                promised_offset: 0,
                high_watermark: 0,
                relaxed: false,
                suspect: false,
                repaired: false,
                end_unknown: false,
                gaps: BTreeMap::new(),
                last_swap: None,
                cleaning: Cleaning::default(),
                damage: None,
                epochs: Epochs::default(),
                producers: Producers::default(),
            },
            segments: vec![Summary::empty(0, now_ms)],
        }
    }

    pub fn active(&mut self) -> &mut Summary {
        self.segments.last_mut().expect("a log has a segment")
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        let segments = self.segments.iter().copied();
        Self::encode_parts(out, self.id, &self.name, &self.facts, segments);
    }

    pub fn encode_parts(
        out: &mut Vec<u8>,
        id: u64,
        name: &LogName,
        facts: &Facts,
        segments: impl ExactSizeIterator<Item = Summary>,
    ) {
        out.put_u64(id);
        put_text(out, &name.topic);
        out.put_i32(name.partition);
        out.put_u128(name.topic_id.as_u128());
        out.put_u32(facts.generation);
        out.put_u8(facts.deleted.into());
        out.put_i64(facts.start_offset);
        out.put_i64(facts.promised_offset);
        out.put_i64(facts.high_watermark);
        out.put_u8(facts.relaxed.into());
        let doubts = [facts.suspect, facts.repaired, facts.end_unknown].map(u8::from);
        out.put_u8(doubts[0] | doubts[1] << 1 | doubts[2] << 2);
        facts.cleaning.encode(out);
        put_list(out, facts.damage.iter(), |out, (file, detail)| {
            put_text(out, file);
            put_text(out, detail);
        });
        facts.epochs.encode(out);
        facts.producers.encode(out);
        put_list(out, segments, |out, summary| summary.encode(out));
    }

    pub fn decode(input: &mut &[u8]) -> Decoded<Self> {
        let damage = |input: &mut &[u8]| Ok((get_text(input)?, get_text(input)?));
        let doubts;
        let state = Self {
            id: input.try_get_u64()?,
            name: LogName {
                topic: get_text(input)?,
                partition: input.try_get_i32()?,
                topic_id: Uuid::from_u128(input.try_get_u128()?),
            },
            facts: Facts {
                generation: input.try_get_u32()?,
                deleted: input.try_get_u8()? != 0,
                start_offset: input.try_get_i64()?,
                promised_offset: input.try_get_i64()?,
                high_watermark: input.try_get_i64()?,
                relaxed: input.try_get_u8()? != 0,
                suspect: {
                    doubts = input.try_get_u8()?;
                    doubts & 1 != 0
                },
                repaired: doubts & 2 != 0,
                end_unknown: doubts & 4 != 0,
                gaps: BTreeMap::new(),
                last_swap: None,
                cleaning: Cleaning::decode(input)?,
                damage: get_list::<_, Vec<_>>(input, damage)?.pop(),
                epochs: Epochs::decode(input)?,
                producers: Producers::decode(input)?,
            },
            segments: get_list(input, Summary::decode)?,
        };
        if state.segments.is_empty() {
            return Err(Malformed);
        }
        Ok(state)
    }
}
