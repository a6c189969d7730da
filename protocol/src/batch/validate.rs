//! What Kafka checks of a partition's records in a Produce request, in Kafka's order.
//!
//! A batch that needs no change, which is nearly every one, is neither copied nor allocated for.

use std::fmt;
use std::ops::{ControlFlow, RangeInclusive};

use bytes::Bytes;

use super::header::{LENGTH_AT, LOG_APPEND_TIME, MAGIC, MAGIC_AT, PREFIX_BYTES};
use super::scan::{Bounds, scan};
use super::{BatchError, Builder, HEADER_BYTES, Header, NO_TIMESTAMP, checksum_holds};
use crate::codec::{Codec, CodecError, Decompressor, Levels};
use crate::{ErrorCode, varint};

const FIRST_VERSION_WITH_ZSTD: i16 = 7;
/// The least that the length of a batch of any magic can be.
const MIN_LENGTH: i32 = 14;
/// A rejection names at most this many records; the walk stops there.
const MAX_RECORD_ERRORS: usize = 1000;

/// The settings of a topic that bear on a batch. The default is Kafka's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// `max.message.bytes`.
    pub max_batch_bytes: usize,
    /// `max.decompressed.message.bytes`.
    pub max_decompressed_record_bytes: usize,
    /// `segment.bytes`.
    pub segment_bytes: usize,
    /// `cleanup.policy` includes `compact`.
    pub compacted: bool,
    /// `message.timestamp.type` is `LogAppendTime`.
    pub log_append_time: bool,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    /// `compression.type`, with `None` for `producer`.
    pub codec: Option<Codec>,
    pub levels: Levels,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_batch_bytes: 1024 * 1024 + PREFIX_BYTES,
            max_decompressed_record_bytes: 2_147_483_639,
            segment_bytes: 1 << 30,
            compacted: false,
            log_append_time: false,
            timestamp_before_max_ms: i64::MAX,
            timestamp_after_max_ms: 60 * 60 * 1000,
            codec: None,
            levels: Levels::default(),
        }
    }
}

/// A batch fit for a log, once that has given it a base offset and a leader epoch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CheckedBatch {
    pub header: Header,
    pub bytes: Bytes,
}

/// Why a batch was refused. Its text is the response's error message.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    #[error("a partition must have exactly one record batch, with magic 2")]
    NotOneBatch,
    #[error("the batch's length, magic or checksum is wrong")]
    Corrupt,
    #[error("zstd needs Produce version {FIRST_VERSION_WITH_ZSTD} or later")]
    ZstdTooEarly,
    #[error("the batch's base offset must be 0")]
    BaseOffset,
    #[error("the batch has {size_bytes} bytes, but max.message.bytes is {limit_bytes}")]
    TooLarge {
        size_bytes: usize,
        limit_bytes: usize,
    },
    #[error("the batch has {size_bytes} bytes, but segment.bytes is {limit_bytes}")]
    LargerThanSegment {
        size_bytes: usize,
        limit_bytes: usize,
    },
    #[error("the batch's record count must be positive and match its range of offsets")]
    Count,
    #[error("clients may not write control batches")]
    Control,
    #[error("a batch with a producer id must not have a negative sequence")]
    Sequence,
    #[error(transparent)]
    Unreadable(#[from] BatchError),
    #[error("one or more records of the batch were rejected")]
    Records(Vec<RecordError>),
}

impl Rejection {
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::Corrupt => ErrorCode::CorruptMessage,
            Self::ZstdTooEarly => ErrorCode::UnsupportedCompressionType,
            Self::TooLarge { .. }
            | Self::Unreadable(BatchError::Codec(CodecError::TooLarge(_))) => {
                ErrorCode::MessageTooLarge
            }
            Self::LargerThanSegment { .. } => ErrorCode::RecordListTooLarge,
            Self::Records(errors)
                if errors.iter().any(|error| error.fault != RecordFault::NoKey) =>
            {
                ErrorCode::InvalidTimestamp
            }
            _ => ErrorCode::InvalidRecord,
        }
    }

    pub fn record_errors(&self) -> &[RecordError] {
        match self {
            Self::Records(errors) => errors,
            _ => &[],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordError {
    /// The record's place in its batch.
    pub index: i32,
    pub fault: RecordFault,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordFault {
    NoKey,
    TimestampOutOfRange {
        timestamp: i64,
        earliest: i64,
        latest: i64,
    },
    TimestampType,
}

impl fmt::Display for RecordFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoKey => f.write_str("a record of a compacted topic must have a key"),
            Self::TimestampOutOfRange {
                timestamp,
                earliest,
                latest,
            } => {
                write!(
                    f,
                    "timestamp {timestamp} is not between {earliest} and {latest}"
                )
            }
            Self::TimestampType => f.write_str("only the broker may set LogAppendTime"),
        }
    }
}

/// Checks batches, reusing its memory. Keep one for each core.
#[derive(Default)]
pub struct Validator {
    decompressor: Decompressor,
}

/// What a walk over valid records learnt.
struct Survey {
    max_timestamp: i64,
    offsets_in_order: bool,
}

impl Validator {
    /// Checks one partition's `records` from a Produce request of this `version`.
    pub fn validate(
        &mut self,
        mut records: Bytes,
        version: i16,
        limits: &Limits,
        now_ms: i64,
    ) -> Result<CheckedBatch, Rejection> {
        records.truncate(sole_batch_bytes(&records)?);
        let sent = check_header(&records, version, limits)?;
        let sent_codec = sent.codec().ok_or(BatchError::UnknownCodec)?;

        // The timestamp type is the topic's to choose, so records are read with their own times.
        let mut header = Header {
            attributes: sent.attributes & !LOG_APPEND_TIME,
            ..sent
        };
        let payload = &records[HEADER_BYTES..];
        let decompressed_before = self.decompressed_bytes();
        let survey = self.survey(&header, payload, sent.is_log_append_time(), limits, now_ms)?;
        let log_append_time = limits.log_append_time.then_some(now_ms);

        let codec = limits.codec.unwrap_or(sent_codec);
        let checked = if codec != sent_codec || !survey.offsets_in_order {
            let plain_bytes = match sent_codec {
                Codec::None => payload.len(),
                _ => (self.decompressed_bytes() - decompressed_before) as usize,
            };
            if codec == Codec::None {
                // Before a copy is made, which could be a thousand times what was sent.
                check_size(HEADER_BYTES + plain_bytes, limits)?;
            }
            let (header, bytes) = self
                .rebuild(&header, payload, plain_bytes, codec, limits)?
                .finish_at(log_append_time);
            check_size(header.size_bytes, limits)?;
            CheckedBatch { header, bytes }
        } else {
            header.max_timestamp = log_append_time.unwrap_or(survey.max_timestamp);
            header.attributes |= if limits.log_append_time {
                LOG_APPEND_TIME
            } else {
                0
            };
            if header != sent {
                let mut copy = records.to_vec();
                header.seal(&mut copy);
                records = copy.into();
            }
            CheckedBatch {
                header,
                bytes: records,
            }
        };
        if checked.header.size_bytes > limits.segment_bytes {
            let size_bytes = checked.header.size_bytes;
            return Err(Rejection::LargerThanSegment {
                size_bytes,
                limit_bytes: limits.segment_bytes,
            });
        }
        Ok(checked)
    }

    /// All the bytes that this has decompressed. Each batch has a limit, but a request can hold
    /// many batches: by this count its caller can tell when to let other work run.
    pub fn decompressed_bytes(&self) -> u64 {
        self.decompressor.total_bytes()
    }

    fn survey(
        &mut self,
        header: &Header,
        payload: &[u8],
        sent_log_append_time: bool,
        limits: &Limits,
        now_ms: i64,
    ) -> Result<Survey, Rejection> {
        let (earliest, latest) = allowed_timestamps(limits, now_ms).into_inner();
        let wrong_type = sent_log_append_time && limits.log_append_time;
        let mut survey = Survey {
            max_timestamp: NO_TIMESTAMP,
            offsets_in_order: true,
        };
        let mut errors = Vec::new();
        let mut next_index = 0;
        scan(
            header,
            payload,
            &mut self.decompressor,
            Bounds::as_sent(header, limits.max_decompressed_record_bytes),
            #[inline(always)]
            |record| {
                let (index, timestamp) = (next_index, record.timestamp);
                next_index += 1;
                survey.max_timestamp = survey.max_timestamp.max(timestamp);
                survey.offsets_in_order &= record.offset == i64::from(index);
                let fault = if limits.compacted && record.key.is_none() {
                    RecordFault::NoKey
                } else if !(earliest..=latest).contains(&timestamp) && timestamp != NO_TIMESTAMP {
                    RecordFault::TimestampOutOfRange {
                        timestamp,
                        earliest,
                        latest,
                    }
                } else if wrong_type {
                    RecordFault::TimestampType
                } else {
                    return ControlFlow::Continue(());
                };
                errors.push(RecordError { index, fault });
                if errors.len() < MAX_RECORD_ERRORS {
                    ControlFlow::Continue(())
                } else {
                    ControlFlow::Break(())
                }
            },
        )?;
        if errors.is_empty() {
            Ok(survey)
        } else {
            Err(Rejection::Records(errors))
        }
    }

    #[cold]
    fn rebuild(
        &mut self,
        header: &Header,
        payload: &[u8],
        plain_bytes: usize,
        codec: Codec,
        limits: &Limits,
    ) -> Result<Builder, Rejection> {
        let mut builder = Builder::new()
            .codec(codec)
            .levels(limits.levels)
            .producer(
                header.producer_id,
                header.producer_epoch,
                header.base_sequence,
            )
            .transactional(header.is_transactional());
        // Growing by doubling would take twice the memory. A corrected offset may be longer.
        builder.reserve(plain_bytes + header.record_count as usize * varint::MAX_32_BYTES);
        scan(
            header,
            payload,
            &mut self.decompressor,
            Bounds::ACCEPTED,
            |record| {
                builder.push_record(&record);
                ControlFlow::Continue(())
            },
        )?;
        Ok(builder)
    }
}

fn allowed_timestamps(limits: &Limits, now_ms: i64) -> RangeInclusive<i64> {
    if limits.log_append_time {
        return i64::MIN..=i64::MAX;
    }
    now_ms.saturating_sub(limits.timestamp_before_max_ms)
        ..=now_ms.saturating_add(limits.timestamp_after_max_ms)
}

/// The size of the one batch in `records`. Like Kafka, ignores a cut batch after it.
fn sole_batch_bytes(records: &[u8]) -> Result<usize, Rejection> {
    match whole_batch_bytes(records)? {
        Some(size_bytes)
            if records[MAGIC_AT] == MAGIC
                && whole_batch_bytes(&records[size_bytes..])?.is_none() =>
        {
            Ok(size_bytes)
        }
        _ => Err(Rejection::NotOneBatch),
    }
}

/// The size of the batch, of any magic, that `bytes` starts with. `None` if it is cut.
fn whole_batch_bytes(bytes: &[u8]) -> Result<Option<usize>, Rejection> {
    let Some(length) = bytes.get(LENGTH_AT..).and_then(<[u8]>::first_chunk) else {
        return Ok(None);
    };
    let length = i32::from_be_bytes(*length);
    if length < MIN_LENGTH || bytes.get(MAGIC_AT).is_some_and(|&magic| magic > MAGIC) {
        return Err(Rejection::Corrupt);
    }
    Ok(Some(PREFIX_BYTES + length as usize).filter(|&size_bytes| size_bytes <= bytes.len()))
}

fn check_header(batch: &[u8], version: i16, limits: &Limits) -> Result<Header, Rejection> {
    let Some(header) = Header::parse(batch) else {
        // A whole batch with magic 2 is unreadable only if short or with a negative offset span.
        return Err(if checksum_holds(batch) {
            Rejection::Count
        } else {
            Rejection::Corrupt
        });
    };
    if version < FIRST_VERSION_WITH_ZSTD && header.codec() == Some(Codec::Zstd) {
        return Err(Rejection::ZstdTooEarly);
    }
    if header.base_offset != 0 {
        return Err(Rejection::BaseOffset);
    }
    check_size(header.size_bytes, limits)?;
    if !checksum_holds(batch) {
        return Err(Rejection::Corrupt);
    }
    if i64::from(header.record_count) != header.last_offset() + 1 {
        return Err(Rejection::Count);
    }
    if header.is_control() {
        return Err(Rejection::Control);
    }
    if header.has_producer_id() && header.base_sequence < 0 {
        return Err(Rejection::Sequence);
    }
    Ok(header)
}

fn check_size(size_bytes: usize, limits: &Limits) -> Result<(), Rejection> {
    let limit_bytes = limits.max_batch_bytes;
    if size_bytes > limit_bytes {
        return Err(Rejection::TooLarge {
            size_bytes,
            limit_bytes,
        });
    }
    Ok(())
}
