//! Walks over the records of a batch, compressed or not.

use std::ops::ControlFlow;

use super::record::take_sized;
use super::{BatchError, HEADER_BYTES, Header, NO_TIMESTAMP, Record, Records, split};
use crate::codec::{Codec, Decompressor, Stream};
use crate::varint;

/// Any batch may decompress to this much, whatever its size.
const BASE_INFLATED_BYTES: usize = 64 * 1024 * 1024;
/// A larger batch may decompress to this many times its size.
const MAX_RATIO: usize = 16;
/// The records must fit in a batch once decompressed, with room for a rewrite to lengthen them.
const MAX_INFLATED_BYTES: usize = 512 * 1024 * 1024;

/// How far a compressed batch, and each of its records, may inflate.
#[derive(Clone, Copy)]
pub(super) struct Bounds {
    inflated_bytes: usize,
    record_bytes: usize,
}

impl Bounds {
    /// For a batch that was accepted. Rewriting it may have made it smaller and its records longer,
    /// so the bounds that it came in under cannot be worked out again.
    pub const ACCEPTED: Self = Self {
        inflated_bytes: i32::MAX as usize,
        record_bytes: usize::MAX,
    };

    pub fn as_sent(header: &Header, record_bytes: usize) -> Self {
        let inflated_bytes = header.size_bytes.saturating_mul(MAX_RATIO);
        Self {
            inflated_bytes: inflated_bytes.clamp(BASE_INFLATED_BYTES, MAX_INFLATED_BYTES),
            record_bytes,
        }
    }
}

/// The records of the batch that `bytes` starts with, all decompressed at once if they need it.
/// The checksum is not checked.
pub fn records<'a>(
    bytes: &'a [u8],
    decompressor: &'a mut Decompressor,
) -> Result<Records<'a>, BatchError> {
    let (header, batch) = split(bytes).next().ok_or(BatchError::Header)?;
    let payload = &batch[HEADER_BYTES..];
    let plain = match header.codec().ok_or(BatchError::UnknownCodec)? {
        Codec::None => payload,
        codec => decompressor
            .open(codec, payload, Bounds::ACCEPTED.inflated_bytes)?
            .read_to_end()?,
    };
    Ok(Records::new(header, plain))
}

/// The offset and timestamp of the first record of `batch` with at least this `timestamp` and at
/// least `min_offset`.
pub fn first_at_or_after(
    batch: &[u8],
    timestamp: i64,
    min_offset: i64,
) -> Result<Option<(i64, i64)>, BatchError> {
    let mut found = None;
    scan_accepted(batch, |record| {
        if record.timestamp < timestamp || record.offset < min_offset {
            return ControlFlow::Continue(());
        }
        found = Some((record.offset, record.timestamp));
        ControlFlow::Break(())
    })?;
    Ok(found)
}

/// The largest timestamp among the records of `batch` with at least `min_offset`.
pub fn max_timestamp_from(batch: &[u8], min_offset: i64) -> Result<i64, BatchError> {
    let mut largest = NO_TIMESTAMP;
    scan_accepted(batch, |record| {
        if record.offset >= min_offset {
            largest = largest.max(record.timestamp);
        }
        ControlFlow::Continue(())
    })?;
    Ok(largest)
}

/// Shows `visit` each record of a batch from a log.
fn scan_accepted(
    batch: &[u8],
    visit: impl FnMut(Record<'_>) -> ControlFlow<()>,
) -> Result<(), BatchError> {
    let (header, batch) = split(batch).next().ok_or(BatchError::Header)?;
    let (payload, decompressor) = (&batch[HEADER_BYTES..], &mut Decompressor::default());
    scan(&header, payload, decompressor, Bounds::ACCEPTED, visit)
}

/// Shows `visit` each record in `payload`, the bytes after `header`. Only a piece of a compressed
/// batch, or one record if that is larger, is in memory at a time.
#[inline]
pub(super) fn scan(
    header: &Header,
    payload: &[u8],
    decompressor: &mut Decompressor,
    bounds: Bounds,
    mut visit: impl FnMut(Record<'_>) -> ControlFlow<()>,
) -> Result<(), BatchError> {
    match header.codec().ok_or(BatchError::UnknownCodec)? {
        Codec::None => {
            for record in Records::new(*header, payload) {
                if visit(record?).is_break() {
                    break;
                }
            }
            Ok(())
        }
        codec => {
            let stream = decompressor.open(codec, payload, bounds.inflated_bytes)?;
            let outcome = scan_stream(header, stream, bounds.record_bytes, visit);
            decompressor.trim();
            outcome
        }
    }
}

fn scan_stream(
    header: &Header,
    mut stream: Stream<'_>,
    max_record_bytes: usize,
    mut visit: impl FnMut(Record<'_>) -> ControlFlow<()>,
) -> Result<(), BatchError> {
    let check_size = |index, size_bytes| match size_bytes > max_record_bytes {
        true => Err(BatchError::RecordTooLarge {
            index,
            limit_bytes: max_record_bytes,
        }),
        false => Ok(()),
    };
    let mut index = 0;
    while stream.fill()? {
        let mut input = stream.unread();
        while index < header.record_count {
            let mut rest = input;
            let Some(body) = take_sized(&mut rest) else {
                let (size_bytes, missing_bytes) =
                    measure(input).ok_or(BatchError::Record(index))?;
                check_size(index, size_bytes)?;
                stream.allow(missing_bytes)?;
                break;
            };
            check_size(index, body.len())?;
            let record = Record::parse(body, header).ok_or(BatchError::Record(index))?;
            if visit(record).is_break() {
                return Ok(());
            }
            input = rest;
            index += 1;
        }
        if index >= header.record_count && !input.is_empty() {
            return Err(BatchError::Surplus);
        }
        stream.consume(stream.unread().len() - input.len());
    }
    if index < header.record_count {
        return Err(BatchError::Record(index));
    }
    Ok(())
}

/// What is known of a cut record's size, and of the bytes that it still needs. `None` if its length
/// is not valid.
fn measure(mut cut: &[u8]) -> Option<(usize, usize)> {
    match varint::take_i32(&mut cut) {
        Some(length) => {
            let size_bytes = usize::try_from(length).ok()?;
            Some((size_bytes, size_bytes.checked_sub(cut.len())?))
        }
        None => (cut.len() < varint::MAX_32_BYTES).then_some((0, 0)),
    }
}
