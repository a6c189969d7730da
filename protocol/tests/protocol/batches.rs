use bytes::Bytes;
use klamm_protocol::ErrorCode;
use klamm_protocol::batch::{
    self, Builder, CheckedBatch, HEADER_BYTES, Header, Limits, RecordFault, Rejection, Validator,
};
use klamm_protocol::codec::{Codec, Decompressor, Levels};
use proptest::prelude::*;

use crate::{Damage, seeded};

pub const NOW: i64 = 1_700_000_000_000;
const HOUR: i64 = 3_600_000;

pub fn validate(batch: impl Into<Bytes>, limits: &Limits) -> Result<CheckedBatch, Rejection> {
    let checked = Validator::default().validate(batch.into(), 13, limits, NOW)?;
    assert_eq!(Header::parse(&checked.bytes), Some(checked.header));
    assert_eq!(checked.header.size_bytes, checked.bytes.len());
    assert!(batch::checksum_holds(&checked.bytes));
    Ok(checked)
}

pub fn code(batch: impl Into<Bytes>, limits: &Limits) -> Option<ErrorCode> {
    validate(batch, limits)
        .err()
        .map(|rejection| rejection.code())
}

/// `batch` with other bytes after its header, and the length and checksum to match.
pub fn with_payload(batch: &[u8], codec: Codec, payload: &[u8]) -> Vec<u8> {
    let mut header = Header::parse(batch).unwrap();
    let mut bytes = [&batch[..HEADER_BYTES], payload].concat();
    header.size_bytes = bytes.len();
    header.attributes = codec as i16;
    header.seal(&mut bytes);
    bytes
}

fn edited(batch: &[u8], edit: impl FnOnce(&mut Header)) -> Vec<u8> {
    let (mut header, mut bytes) = (Header::parse(batch).unwrap(), batch.to_vec());
    edit(&mut header);
    header.seal(&mut bytes);
    bytes
}

fn sample(codec: Codec) -> Bytes {
    Builder::new()
        .codec(codec)
        .producer(7, 1, 40)
        .push(NOW, Some(b"a"), Some(b"first"))
        .push_with_headers(
            NOW + 9,
            None,
            Some(&[b'x'; 300]),
            &[(b"h", Some(b"1")), (b"h", None)],
        )
        .push(NOW - 5, Some(b""), None)
        .finish()
}

/// Every field of every record, in a form that compares and prints.
pub fn contents(batch: &[u8]) -> Vec<String> {
    batch::records(batch, &mut Decompressor::default())
        .unwrap()
        .map(Result::unwrap)
        .map(|r| {
            format!(
                "{:?}",
                (
                    r.offset,
                    r.timestamp,
                    r.key,
                    r.value,
                    Vec::from_iter(r.headers)
                )
            )
        })
        .collect()
}

#[test]
fn records_are_laid_out_as_kafka_documents() {
    let batch = Builder::new()
        .push(1000, None, Some(b"v"))
        .push_with_headers(999, Some(b"k"), None, &[(b"h", Some(b"x"))])
        .finish();
    let first = [14, 0, 0, 0, 1, 2, b'v', 0];
    let second = [22, 0, 1, 2, 2, b'k', 1, 2, 2, b'h', 2, b'x'];
    assert_eq!(batch[HEADER_BYTES..], [&first[..], &second].concat());
    let header = Header::parse(&batch).unwrap();
    assert_eq!((header.base_timestamp, header.max_timestamp), (1000, 1000));
    assert_eq!((header.last_offset(), header.record_count), (1, 2));
}

#[test]
fn a_good_batch_is_accepted_without_a_copy() {
    for codec in Codec::ALL {
        let batch = sample(codec);
        let checked = validate(batch.clone(), &Limits::default()).unwrap();
        assert_eq!(checked.bytes.as_ptr(), batch.as_ptr());
        assert_eq!(contents(&batch), contents(&sample(Codec::None)));
    }
}

#[test]
fn bad_headers_get_kafkas_codes() {
    use ErrorCode::{CorruptMessage, InvalidRecord};
    let good = sample(Codec::None);
    let with_byte = |at: usize, byte| {
        let mut bytes = good.to_vec();
        bytes[at] = byte;
        bytes
    };
    let cases = [
        ("empty", Vec::new(), InvalidRecord),
        ("cut", good[..good.len() - 1].to_vec(), InvalidRecord),
        ("two batches", good.repeat(2), InvalidRecord),
        ("magic 1", with_byte(16, 1), InvalidRecord),
        ("magic 3", with_byte(16, 3), CorruptMessage),
        ("negative length", with_byte(8, 0x80), CorruptMessage),
        ("flipped byte", with_byte(100, 0), CorruptMessage),
        (
            "base offset",
            edited(&good, |h| h.base_offset = 1),
            InvalidRecord,
        ),
        (
            "count against span",
            edited(&good, |h| h.record_count = 2),
            InvalidRecord,
        ),
        (
            "no records",
            edited(&good, |h| (h.record_count, h.last_offset_delta) = (0, -1)),
            InvalidRecord,
        ),
        (
            "fewer than held",
            edited(&good, |h| (h.record_count, h.last_offset_delta) = (2, 1)),
            InvalidRecord,
        ),
        (
            "more than held",
            edited(&good, |h| (h.record_count, h.last_offset_delta) = (4, 3)),
            InvalidRecord,
        ),
        (
            "control",
            edited(&good, |h| h.attributes |= 0x20),
            InvalidRecord,
        ),
        (
            "codec 5",
            edited(&good, |h| h.attributes = 5),
            InvalidRecord,
        ),
        (
            "sequence",
            edited(&good, |h| h.base_sequence = -1),
            InvalidRecord,
        ),
    ];
    for (name, batch, expected) in cases {
        assert_eq!(code(batch, &Limits::default()), Some(expected), "{name}");
    }
}

#[test]
fn a_leader_epoch_and_a_cut_second_batch_are_ignored() {
    let good = edited(&sample(Codec::None), |header| header.leader_epoch = 0);
    let checked = validate([&good[..], &good[..30]].concat(), &Limits::default()).unwrap();
    assert_eq!(checked.bytes, good);
}

#[test]
fn zstd_needs_version_7() {
    let at = |version| {
        Validator::default().validate(sample(Codec::Zstd), version, &Limits::default(), NOW)
    };
    assert_eq!(
        at(6).unwrap_err().code(),
        ErrorCode::UnsupportedCompressionType
    );
    assert!(at(7).is_ok());
}

#[test]
fn size_limits_apply_as_sent_and_as_stored() {
    let batch = sample(Codec::Gzip);
    let exact = Limits {
        max_batch_bytes: batch.len(),
        ..Limits::default()
    };
    let too_large = Some(ErrorCode::MessageTooLarge);
    assert_eq!(code(batch.clone(), &exact), None);
    assert_eq!(
        code(
            batch.clone(),
            &Limits {
                max_batch_bytes: batch.len() - 1,
                ..exact
            }
        ),
        too_large
    );
    assert_eq!(
        code(
            batch.clone(),
            &Limits {
                codec: Some(Codec::None),
                ..exact
            }
        ),
        too_large
    );
    let small_segments = Limits {
        segment_bytes: batch.len() - 1,
        ..exact
    };
    assert_eq!(
        code(batch, &small_segments),
        Some(ErrorCode::RecordListTooLarge)
    );
}

#[test]
fn record_errors_name_their_records() {
    let limits = Limits {
        compacted: true,
        timestamp_before_max_ms: 10,
        ..Limits::default()
    };
    for codec in Codec::ALL {
        let keyless = validate(sample(codec), &limits).unwrap_err();
        assert_eq!(keyless.code(), ErrorCode::InvalidRecord);
        let [error] = keyless.record_errors() else {
            panic!("{keyless:?}")
        };
        assert_eq!((error.index, error.fault), (1, RecordFault::NoKey));

        let mut builder = Builder::new().codec(codec);
        for timestamp in [NOW + HOUR, NOW + HOUR + 1, -1, NOW - 10, NOW - 11, i64::MIN] {
            builder.push(timestamp, Some(b"k"), None);
        }
        let mixed = validate(builder.push(NOW, None, None).finish(), &limits).unwrap_err();
        assert_eq!(mixed.code(), ErrorCode::InvalidTimestamp);
        assert_eq!(
            Vec::from_iter(mixed.record_errors().iter().map(|error| error.index)),
            [1, 4, 5, 6]
        );
    }
}

#[test]
fn record_errors_are_limited() {
    let mut builder = Builder::new();
    for _ in 0..5000 {
        builder.push(NOW, None, None);
    }
    let rejection = validate(
        builder.finish(),
        &Limits {
            compacted: true,
            ..Limits::default()
        },
    );
    assert_eq!(rejection.unwrap_err().record_errors().len(), 1000);
}

#[test]
fn the_max_timestamp_is_recomputed() {
    for codec in Codec::ALL {
        let sent = edited(&sample(codec), |header| header.max_timestamp = -1);
        assert_eq!(
            validate(sent, &Limits::default()).unwrap().bytes,
            sample(codec)
        );
    }
}

#[test]
fn log_append_time_is_the_brokers_to_set() {
    let future = Builder::new().push(NOW + 9 * HOUR, None, None).finish();
    for codec in [None, Some(Codec::Lz4)] {
        let limits = Limits {
            log_append_time: true,
            codec,
            ..Limits::default()
        };
        let stamped = validate(future.clone(), &limits).unwrap();
        assert!(stamped.header.is_log_append_time());
        assert_eq!(
            batch::first_at_or_after(&stamped.bytes, 0, 0),
            Ok(Some((0, NOW)))
        );
        assert_eq!(
            code(stamped.bytes, &limits),
            Some(ErrorCode::InvalidTimestamp)
        );
    }
    let marked = edited(&sample(Codec::None), |header| header.attributes |= 0x08);
    assert_eq!(
        validate(marked, &Limits::default()).unwrap().bytes,
        sample(Codec::None)
    );
}

#[test]
fn inner_offsets_are_repaired() {
    let good = Builder::new()
        .push(NOW, None, None)
        .push(NOW, None, None)
        .finish();
    let both_at_5 = [12, 0, 0, 10, 1, 1, 0].repeat(2);
    let compressed = zstd::bulk::compress(&both_at_5, 1).unwrap();
    for (codec, payload) in [(Codec::None, both_at_5), (Codec::Zstd, compressed)] {
        let checked = validate(with_payload(&good, codec, &payload), &Limits::default()).unwrap();
        assert_eq!(checked.header.codec(), Some(codec));
        assert_eq!(contents(&checked.bytes), contents(&good));
    }
}

#[test]
fn any_codec_is_recompressed_to_any_other() {
    for from in Codec::ALL {
        for to in Codec::ALL {
            let transactional = |codec| edited(&sample(codec), |header| header.attributes |= 0x10);
            let limits = Limits {
                codec: Some(to),
                ..Limits::default()
            };
            assert_eq!(
                validate(transactional(from), &limits).unwrap().bytes,
                transactional(to)
            );
        }
    }
}

#[test]
fn recompression_follows_the_topics_levels() {
    let mut builder = Builder::new();
    for n in 0..1000_u64 {
        let value = format!("user {} saw page {}", n * n % 977, n * n * n % 89);
        builder.push(NOW, None, Some(value.as_bytes()));
    }
    for codec in [Codec::Gzip, Codec::Lz4, Codec::Zstd] {
        let size = |levels| {
            let limits = Limits {
                codec: Some(codec),
                levels,
                ..Limits::default()
            };
            validate(builder.finish(), &limits).unwrap().bytes.len()
        };
        let (quick, thorough) = (
            Levels {
                gzip: 1,
                lz4: 9,
                zstd: -5,
            },
            Levels {
                gzip: 9,
                lz4: 17,
                zstd: 12,
            },
        );
        assert!(size(thorough) < size(quick), "{codec:?}");
    }
}

#[test]
fn records_are_found_by_time() {
    for codec in Codec::ALL {
        let batch = edited(&sample(codec), |header| header.base_offset = 100);
        let find = |timestamp, min_offset| {
            batch::first_at_or_after(&batch, timestamp, min_offset).unwrap()
        };
        assert_eq!(find(NOW - 5, 0), Some((100, NOW)));
        assert_eq!(find(NOW + 1, 0), Some((101, NOW + 9)));
        assert_eq!(find(0, 102), Some((102, NOW - 5)));
        assert_eq!(find(NOW + 10, 0), None);
    }
}

#[test]
fn split_stops_before_a_cut_batch() {
    let batch = sample(Codec::None);
    let three = batch.repeat(3);
    let whole = Vec::from_iter(batch::split(&three[..three.len() - 1]).map(|(_, bytes)| bytes));
    assert_eq!(whole, [&batch[..], &batch[..]]);
}

#[test]
fn sequences_wrap_to_zero() {
    let header = Header::parse(&sample(Codec::None)).unwrap();
    assert_eq!(header.last_sequence(), 42);
    assert_eq!(
        Header {
            base_sequence: i32::MAX,
            ..header
        }
        .last_sequence(),
        1
    );
}

proptest! {
    #![proptest_config(seeded(3000))]

    /// The streaming walk and the plain iterator must agree, whatever the bytes.
    #[test]
    fn damaged_records_are_accepted_only_if_readable(codec in 0..5_usize, damage in Damage::any()) {
        let good = sample(Codec::ALL[codec]);
        let batch = with_payload(&good, Codec::ALL[codec], &damage.apply(&good[HEADER_BYTES..]));
        let mut decompressor = Decompressor::default();
        let readable = batch::records(&batch, &mut decompressor).is_ok_and(|mut records| records.all(|r| r.is_ok()));
        let limits = Limits { timestamp_after_max_ms: i64::MAX, ..Limits::default() };
        prop_assert_eq!(validate(batch, &limits).is_ok(), readable);
    }

    #[test]
    fn a_damaged_header_is_refused_or_gives_a_sound_batch(damage in Damage::any()) {
        let good = sample(Codec::None);
        let mut batch = [&damage.apply(&good[..HEADER_BYTES]), &good[HEADER_BYTES..]].concat();
        let checksum = crc32c::crc32c(&batch[batch::CHECKSUM_FROM..]);
        batch[batch::CHECKSUM_AT..batch::CHECKSUM_FROM].copy_from_slice(&checksum.to_be_bytes());
        if let Ok(checked) = validate(batch, &Limits::default()) {
            prop_assert_eq!(contents(&checked.bytes).len(), 3);
            prop_assert_eq!((checked.header.base_offset, checked.header.last_offset()), (0, 2));
        }
    }
}
