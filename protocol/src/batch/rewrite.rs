//! Makes a stored batch again with some of its records, as compaction does.
//!
//! Its range of offsets, its leader epoch and its producer stay as they are, so the sequences that
//! it stands for do too.

use super::header::{CODEC_MASK, DELETE_HORIZON};
use super::record::put_record_start;
use super::{HEADER_BYTES, Header, NO_TIMESTAMP, Record};
use crate::codec::{self, Codec, Levels};

/// Reuses its memory from batch to batch.
#[derive(Default)]
pub struct Rewriter {
    plain: Vec<u8>,
    batch: Vec<u8>,
}

impl Rewriter {
    /// The batch of `original` with only `records`, which are its own and in order, and with
    /// `delete_horizon_ms` in place of any that it had.
    pub fn rewrite<'a>(
        &mut self,
        original: &Header,
        records: impl IntoIterator<Item = Record<'a>>,
        delete_horizon_ms: Option<i64>,
    ) -> (Header, &[u8]) {
        let mut header = Header {
            attributes: original.attributes & !DELETE_HORIZON,
            base_timestamp: NO_TIMESTAMP,
            record_count: 0,
            ..*original
        };
        let codec = original.codec().unwrap_or_default();
        self.plain.clear();
        self.batch.clear();
        self.batch.resize(HEADER_BYTES, 0);
        let out = match codec {
            Codec::None => &mut self.batch,
            _ => &mut self.plain,
        };
        for record in records {
            if header.record_count == 0 {
                header.attributes |= delete_horizon_ms.map_or(0, |_| DELETE_HORIZON);
                header.base_timestamp = delete_horizon_ms.unwrap_or(record.timestamp);
                header.max_timestamp = NO_TIMESTAMP;
            }
            header.max_timestamp = header.max_timestamp.max(record.timestamp);
            header.record_count += 1;
            let timestamp_delta = record.timestamp.wrapping_sub(header.base_timestamp);
            let offset_delta = record.offset.wrapping_sub(header.base_offset);
            put_record_start(out, timestamp_delta, offset_delta, record.content.len());
            out.extend_from_slice(record.content);
        }
        if header.is_log_append_time() {
            header.max_timestamp = original.max_timestamp;
        }
        if header.record_count == 0 {
            header.attributes &= !CODEC_MASK;
        } else if codec != Codec::None {
            codec::compress(codec, Levels::default(), &self.plain, &mut self.batch);
        }
        header.size_bytes = self.batch.len();
        header.seal(&mut self.batch);
        (header, &self.batch)
    }
}
