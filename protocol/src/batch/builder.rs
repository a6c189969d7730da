//! Makes batches.

use bytes::{BufMut, Bytes};

use super::header::{CODEC_MASK, LOG_APPEND_TIME, TRANSACTIONAL};
use super::record::put_record_start;
use super::{HEADER_BYTES, Header, NO_TIMESTAMP, Record};
use crate::codec::{self, Codec, Levels};
use crate::varint;

/// Collects records with consecutive offsets into one batch. As made by [`Builder::new`] it is
/// what a plain producer sends: base offset 0, no producer id, no compression.
#[derive(Clone, Debug)]
pub struct Builder {
    header: Header,
    codec: Codec,
    levels: Levels,
    /// Room for the header, then the uncompressed records.
    bytes: Vec<u8>,
}

impl Default for Builder {
    fn default() -> Self {
        Self::new()
    }
}

impl Builder {
    pub fn new() -> Self {
        Self {
            header: Header {
                base_offset: 0,
                size_bytes: HEADER_BYTES,
                leader_epoch: -1,
                attributes: 0,
                last_offset_delta: 0,
                base_timestamp: NO_TIMESTAMP,
                max_timestamp: NO_TIMESTAMP,
                producer_id: -1,
                producer_epoch: -1,
                base_sequence: -1,
                record_count: 0,
            },
            codec: Codec::None,
            levels: Levels::default(),
            bytes: vec![0; HEADER_BYTES],
        }
    }

    pub fn codec(mut self, codec: Codec) -> Self {
        self.codec = codec;
        self
    }

    pub fn levels(mut self, levels: Levels) -> Self {
        self.levels = levels;
        self
    }

    pub fn producer(mut self, id: i64, epoch: i16, base_sequence: i32) -> Self {
        self.header.producer_id = id;
        self.header.producer_epoch = epoch;
        self.header.base_sequence = base_sequence;
        self
    }

    pub fn transactional(mut self, transactional: bool) -> Self {
        self.header.attributes &= !TRANSACTIONAL;
        self.header.attributes |= if transactional { TRANSACTIONAL } else { 0 };
        self
    }

    pub fn base_offset(mut self, base_offset: i64) -> Self {
        self.header.base_offset = base_offset;
        self
    }

    pub fn leader_epoch(mut self, leader_epoch: i32) -> Self {
        self.header.leader_epoch = leader_epoch;
        self
    }

    pub fn push(&mut self, timestamp: i64, key: Option<&[u8]>, value: Option<&[u8]>) -> &mut Self {
        self.push_with_headers(timestamp, key, value, &[])
    }

    pub fn push_with_headers(
        &mut self,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[(&[u8], Option<&[u8]>)],
    ) -> &mut Self {
        let header_fields = || headers.iter().flat_map(|&(key, value)| [Some(key), value]);
        let field_bytes = |field: Option<&[u8]>| {
            varint::signed_bytes(length_of(field)) + field.map_or(0, <[u8]>::len)
        };
        let fields_bytes: usize = header_fields().chain([key, value]).map(field_bytes).sum();
        self.start_record(
            timestamp,
            fields_bytes + varint::signed_bytes(headers.len() as i64),
        );
        self.put_field(key);
        self.put_field(value);
        varint::put_signed(&mut self.bytes, headers.len() as i64);
        header_fields().for_each(|field| self.put_field(field));
        self
    }

    pub(super) fn reserve(&mut self, records_bytes: usize) {
        self.bytes.reserve_exact(records_bytes);
    }

    /// Adds a record of another batch, with the next offset of this one.
    pub(super) fn push_record(&mut self, record: &Record<'_>) {
        self.start_record(record.timestamp, record.content.len());
        self.bytes.put_slice(record.content);
    }

    pub fn finish(&self) -> Bytes {
        self.finish_at(None).1
    }

    /// With `log_append_time`, the batch is marked as carrying that time of the broker's.
    pub(super) fn finish_at(&self, log_append_time: Option<i64>) -> (Header, Bytes) {
        let (header_room, plain) = self.bytes.split_at(HEADER_BYTES);
        let mut batch = header_room.to_vec();
        codec::compress(self.codec, self.levels, plain, &mut batch);
        batch.shrink_to_fit();
        let mut header = self.header;
        header.size_bytes = batch.len();
        header.attributes = header.attributes & !CODEC_MASK | self.codec as i16;
        if let Some(now_ms) = log_append_time {
            header.attributes |= LOG_APPEND_TIME;
            header.max_timestamp = now_ms;
        }
        header.seal(&mut batch);
        (header, batch.into())
    }

    fn start_record(&mut self, timestamp: i64, content_bytes: usize) {
        let header = &mut self.header;
        if header.record_count == 0 {
            header.base_timestamp = timestamp;
        }
        header.max_timestamp = header.max_timestamp.max(timestamp);
        header.last_offset_delta = header.record_count;
        header.record_count += 1;
        put_record_start(
            &mut self.bytes,
            timestamp.wrapping_sub(header.base_timestamp),
            header.last_offset_delta.into(),
            content_bytes,
        );
    }

    fn put_field(&mut self, field: Option<&[u8]>) {
        varint::put_signed(&mut self.bytes, length_of(field));
        self.bytes.put_slice(field.unwrap_or_default());
    }
}

fn length_of(field: Option<&[u8]>) -> i64 {
    field.map_or(-1, |bytes| bytes.len() as i64)
}
