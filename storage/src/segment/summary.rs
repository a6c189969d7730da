//! What is known of a segment without reading it.

use bytes::{Buf, BufMut};
use klamm_protocol::batch::Header;

use super::index::SavedIndex;
use super::scan::Place;
use crate::codec::Decoded;

/// A run of batches from the start of a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Extent {
    pub size: u64,
    pub end_offset: i64,
    pub max_timestamp: i64,
    /// The last offset of the first batch that has `max_timestamp`.
    pub max_timestamp_offset: i64,
    /// The base offset of the last batch that follows a gap. Later ones continue exactly.
    pub last_gap_end: i64,
    /// The latest of any batch, or `NO_HORIZON`.
    delete_horizon_ms: i64,
}

const NO_HORIZON: i64 = i64::MIN;

impl Extent {
    pub fn empty(base_offset: i64) -> Self {
        Self {
            size: 0,
            end_offset: base_offset,
            max_timestamp: -1,
            max_timestamp_offset: base_offset,
            last_gap_end: base_offset,
            delete_horizon_ms: NO_HORIZON,
        }
    }

    pub fn add(&mut self, header: &Header) {
        self.size += header.size_bytes as u64;
        if header.base_offset > self.end_offset {
            self.last_gap_end = header.base_offset;
        }
        self.end_offset = header.last_offset() + 1;
        if let Some(horizon_ms) = header.delete_horizon_ms() {
            self.delete_horizon_ms = self.delete_horizon_ms.max(horizon_ms);
        }
        // A batch that compaction has emptied keeps a time that no record has.
        if header.max_timestamp > self.max_timestamp && header.record_count > 0 {
            self.max_timestamp = header.max_timestamp;
            self.max_timestamp_offset = header.last_offset();
        }
    }

    /// When all of its tombstones that have a delete horizon may go, if there are any.
    pub fn delete_horizon_ms(&self) -> Option<i64> {
        Some(self.delete_horizon_ms).filter(|&horizon_ms| horizon_ms != NO_HORIZON)
    }

    pub fn end(&self) -> Place {
        Place {
            position: self.size,
            offset: Some(self.end_offset),
        }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_u64(self.size);
        out.put_i64(self.end_offset);
        out.put_i64(self.max_timestamp);
        out.put_i64(self.max_timestamp_offset);
        out.put_i64(self.last_gap_end);
        out.put_i64(self.delete_horizon_ms);
    }

    pub fn decode(input: &mut &[u8]) -> Decoded<Self> {
        Ok(Self {
            size: input.try_get_u64()?,
            end_offset: input.try_get_i64()?,
            max_timestamp: input.try_get_i64()?,
            max_timestamp_offset: input.try_get_i64()?,
            last_gap_end: input.try_get_i64()?,
            delete_horizon_ms: input.try_get_i64()?,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Summary {
    pub base_offset: i64,
    pub extent: Extent,
    /// The first batch's largest timestamp, from which the segment's age counts.
    pub first_timestamp: i64,
    /// By the clock, for batches that have no timestamps.
    pub created_ms: i64,
    pub modified_ms: i64,
    pub index: SavedIndex,
}

impl Summary {
    pub fn empty(base_offset: i64, now_ms: i64) -> Self {
        Self {
            base_offset,
            extent: Extent::empty(base_offset),
            first_timestamp: -1,
            created_ms: now_ms,
            modified_ms: now_ms,
            index: SavedIndex::empty(base_offset),
        }
    }

    pub fn add(&mut self, header: &Header, now_ms: i64) {
        if self.extent.size == 0 {
            self.first_timestamp = header.max_timestamp;
        }
        self.extent.add(header);
        self.modified_ms = now_ms;
    }

    /// The time that retention counts from.
    pub fn newest_ms(&self) -> i64 {
        match self.extent.max_timestamp {
            ..0 => self.modified_ms,
            timestamp => timestamp,
        }
    }

    /// The time that `max.compaction.lag.ms` counts from.
    pub fn oldest_ms(&self) -> i64 {
        match self.first_timestamp {
            ..0 => self.created_ms,
            timestamp => timestamp,
        }
    }

    /// Whether the index files are as Kafka leaves them when it closes a segment.
    pub fn is_indexed(&self) -> bool {
        self.index.complete && self.index.progress.extent.size == self.extent.size
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_i64(self.base_offset);
        self.extent.encode(out);
        out.put_i64(self.first_timestamp);
        out.put_i64(self.created_ms);
        out.put_i64(self.modified_ms);
        self.index.encode(out);
    }

    pub fn decode(input: &mut &[u8]) -> Decoded<Self> {
        Ok(Self {
            base_offset: input.try_get_i64()?,
            extent: Extent::decode(input)?,
            first_timestamp: input.try_get_i64()?,
            created_ms: input.try_get_i64()?,
            modified_ms: input.try_get_i64()?,
            index: SavedIndex::decode(input)?,
        })
    }
}
