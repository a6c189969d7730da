//! Record batches, sound and tampered with.

use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use klamm_protocol::batch::{self, Builder, HEADER_BYTES, Header};
pub use klamm_protocol::codec::Codec;
use klamm_protocol::codec::Decompressor;

pub const CODECS: [Codec; 5] = Codec::ALL;
/// Starts a snappy stream from a Java client or a broker: magic, then two big-endian versions.
pub const SNAPPY_FRAMING: &[u8; 16] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";

// Where the header's fields are.
pub const BASE_OFFSET: usize = 0;
pub const LENGTH: usize = 8;
pub const LEADER_EPOCH: usize = 12;
pub const MAGIC: usize = 16;
const CHECKSUM: usize = 17;
pub const ATTRIBUTES: usize = 21;
pub const LAST_OFFSET_DELTA: usize = 23;
pub const MAX_TIMESTAMP: usize = 35;
pub const BASE_SEQUENCE: usize = 53;
pub const RECORD_COUNT: usize = 57;

// Attributes.
pub const LOG_APPEND_TIME: i16 = 0x08;
pub const TRANSACTIONAL: i16 = 0x10;
pub const CONTROL: i16 = 0x20;

#[derive(Debug, PartialEq)]
pub struct Record {
    pub offset: i64,
    pub timestamp: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

pub fn now_ms() -> i64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_millis() as i64
}

pub fn of(values: &[&str]) -> Bytes {
    of_in(Codec::None, values)
}

pub fn of_in(codec: Codec, values: &[&str]) -> Bytes {
    let mut builder = Builder::new().codec(codec);
    for value in values {
        builder.push(now_ms(), Some(b"key"), Some(value.as_bytes()));
    }
    builder.finish()
}

pub fn timed(timestamps: &[i64]) -> Bytes {
    timed_in(Codec::None, timestamps)
}

pub fn timed_in(codec: Codec, timestamps: &[i64]) -> Bytes {
    let mut builder = Builder::new().codec(codec);
    for &timestamp in timestamps {
        builder.push(timestamp, None, Some(b"value"));
    }
    builder.finish()
}

pub fn keyed(codec: Codec, keys: &[Option<&str>]) -> Bytes {
    let mut builder = Builder::new().codec(codec);
    for key in keys {
        builder.push(now_ms(), key.map(str::as_bytes), Some(b"value"));
    }
    builder.finish()
}

/// One record whose value has this many bytes.
pub fn sized(value_bytes: usize) -> Bytes {
    sized_at(value_bytes, now_ms())
}

pub fn sized_at(value_bytes: usize, timestamp: i64) -> Bytes {
    // A prime period, so that bytes from the wrong block of a file do not look right.
    let period: Vec<u8> = (0..251).collect();
    let value = &period.repeat(value_bytes.div_ceil(period.len()))[..value_bytes];
    Builder::new().push(timestamp, None, Some(value)).finish()
}

/// From an idempotent producer. Each value is its record's sequence number.
pub fn sequenced(producer: i64, epoch: i16, sequence: i32, count: usize) -> Bytes {
    let mut builder = Builder::new().producer(producer, epoch, sequence);
    for number in (i64::from(sequence)..).take(count) {
        builder.push(now_ms(), None, Some(number.to_string().as_bytes()));
    }
    builder.finish()
}

/// Null and empty fields, a repeated header, times out of order, and a value longer than a codec's block.
pub fn varied(codec: Codec) -> Bytes {
    let now = now_ms();
    let headers: [(&[u8], Option<&[u8]>); 3] = [(b"h", Some(b"1")), (b"h", None), (b"", Some(b""))];
    Builder::new()
        .codec(codec)
        .push(now, None, None)
        .push(now - 5, Some(b""), Some(b""))
        .push_with_headers(
            now + 5,
            Some(b"key"),
            Some(&b"long".repeat(20_000)),
            &headers,
        )
        .finish()
}

/// Overwrites a field and makes the checksum hold again.
pub fn patched(batch: &[u8], at: usize, field: &[u8]) -> Bytes {
    let mut batch = batch.to_vec();
    batch[at..at + field.len()].copy_from_slice(field);
    let checksum = crc32c::crc32c(&batch[ATTRIBUTES..]);
    batch[CHECKSUM..ATTRIBUTES].copy_from_slice(&checksum.to_be_bytes());
    batch.into()
}

/// Flips a bit under the checksum.
pub fn damaged(batch: &[u8]) -> Bytes {
    let mut batch = batch.to_vec();
    *batch.last_mut().unwrap() ^= 1;
    batch.into()
}

/// What follows the header.
pub fn payload(batch: &[u8]) -> &[u8] {
    &batch[HEADER_BYTES..]
}

/// The header of `batch` before other bytes, which are said to be in `codec`.
pub fn with_payload(batch: &[u8], codec: Codec, payload: &[u8]) -> Bytes {
    let batch = [&batch[..HEADER_BYTES], payload].concat();
    let length = i32::try_from(batch.len() - LEADER_EPOCH).unwrap();
    patched(
        &patched(&batch, LENGTH, &length.to_be_bytes()),
        ATTRIBUTES,
        &(codec as i16).to_be_bytes(),
    )
}

pub fn header(batch: &[u8]) -> Header {
    Header::parse(batch).unwrap()
}

pub fn codec(batch: &[u8]) -> Codec {
    header(batch).codec().unwrap()
}

/// The whole batches of a fetch, which may end in part of one. Each must match its checksum.
pub fn split(fetched: Bytes) -> Vec<Bytes> {
    let batches = batch::split(&fetched).map(|(_, batch)| fetched.slice_ref(batch));
    batches
        .inspect(|batch| assert!(batch::checksum_holds(batch)))
        .collect()
}

pub fn records(batch: &[u8]) -> Vec<Record> {
    let mut decompressor = Decompressor::default();
    let records = batch::records(batch, &mut decompressor)
        .unwrap()
        .map(Result::unwrap);
    let owned = records.map(|record| Record {
        offset: record.offset,
        timestamp: record.timestamp,
        key: record.key.map(Vec::from),
        value: record.value.map(Vec::from),
        headers: record
            .headers
            .map(|(key, value)| (key.into(), value.map(Vec::from)))
            .collect(),
    });
    owned.collect()
}
