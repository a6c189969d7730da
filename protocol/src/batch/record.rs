//! Records, read in place from a batch's uncompressed bytes.

use super::Header;
use crate::codec::CodecError;
use crate::varint;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error("the batch is cut or its header is not valid")]
    Header,
    #[error("the batch names a codec that does not exist")]
    UnknownCodec,
    #[error(transparent)]
    Codec(#[from] CodecError),
    #[error("record {0} of the batch is malformed or missing")]
    Record(i32),
    #[error(
        "record {index} decompresses to more than max.decompressed.message.bytes, {limit_bytes}"
    )]
    RecordTooLarge { index: i32, limit_bytes: usize },
    #[error("the batch holds more than the records that it declares")]
    Surplus,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub offset: i64,
    /// As a consumer sees it: the batch's own under log append time.
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: RecordHeaders<'a>,
    /// The key, value and headers as encoded, which a rewrite keeps.
    pub(super) content: &'a [u8],
}

impl<'a> Record<'a> {
    /// Reads a record from exactly the bytes that its length covers.
    #[inline(always)]
    pub(super) fn parse(body: &'a [u8], batch: &Header) -> Option<Self> {
        let (_unused_attributes, mut input) = body.split_first()?;
        let timestamp_delta = varint::take_i64(&mut input)?;
        let offset_delta = varint::take_i32(&mut input)?;
        let content = input;
        let key = take_nullable(&mut input)?;
        let value = take_nullable(&mut input)?;
        let header_count = u32::try_from(varint::take_i32(&mut input)?).ok()?;
        let headers = RecordHeaders(input);
        let mut rest = headers;
        for _ in 0..header_count {
            rest.next()?;
        }
        rest.0.is_empty().then_some(Self {
            offset: batch.base_offset.wrapping_add(offset_delta.into()),
            timestamp: if batch.is_log_append_time() {
                batch.max_timestamp
            } else {
                batch.base_timestamp.wrapping_add(timestamp_delta)
            },
            key,
            value,
            headers,
            content,
        })
    }
}

/// A record's headers in order, as key and value. A key may repeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordHeaders<'a>(&'a [u8]);

impl<'a> Iterator for RecordHeaders<'a> {
    type Item = (&'a [u8], Option<&'a [u8]>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        Some((take_sized(&mut self.0)?, take_nullable(&mut self.0)?))
    }
}

/// The records of one batch. Ends after its first error.
#[derive(Clone)]
pub struct Records<'a> {
    batch: Header,
    input: &'a [u8],
    index: i32,
}

impl<'a> Records<'a> {
    pub(super) fn new(batch: Header, input: &'a [u8]) -> Self {
        Self {
            batch,
            input,
            index: 0,
        }
    }

    fn fail(&mut self, error: BatchError) -> BatchError {
        (self.input, self.index) = (&[], i32::MAX);
        error
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, BatchError>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.index >= self.batch.record_count {
            return (!self.input.is_empty()).then(|| Err(self.fail(BatchError::Surplus)));
        }
        let index = self.index;
        self.index += 1;
        let record = take_sized(&mut self.input).and_then(|body| Record::parse(body, &self.batch));
        Some(record.ok_or_else(|| self.fail(BatchError::Record(index))))
    }
}

/// Writes what comes before a record's key, value and headers.
#[inline]
pub(super) fn put_record_start(
    out: &mut Vec<u8>,
    timestamp_delta: i64,
    offset_delta: i64,
    content_bytes: usize,
) {
    let deltas = [timestamp_delta, offset_delta];
    let length = 1 + deltas.map(varint::signed_bytes).iter().sum::<usize>() + content_bytes;
    varint::put_signed(out, length as i64);
    out.push(0);
    for delta in deltas {
        varint::put_signed(out, delta);
    }
}

/// Bytes after their length, which must not be negative.
#[inline(always)]
pub(super) fn take_sized<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    take_nullable(input)?
}

#[inline(always)]
fn take_nullable<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let Ok(length) = usize::try_from(varint::take_i32(input)?) else {
        return Some(None);
    };
    let (bytes, rest) = input.split_at_checked(length)?;
    *input = rest;
    Some(Some(bytes))
}
