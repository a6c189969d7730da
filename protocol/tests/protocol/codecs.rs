use std::io::{Read, Write};

use bytes::Bytes;
use klamm_protocol::ErrorCode;
use klamm_protocol::batch::{self, Builder, HEADER_BYTES, Limits, Validator};
use klamm_protocol::codec::{Codec, Decompressor};
use lz4::liblz4::BlockChecksum;
use lz4::{BlockMode, BlockSize, ContentChecksum, EncoderBuilder};

use crate::batches::{NOW, code, contents, validate, with_payload};

const MIB: usize = 1 << 20;

/// Several blocks in every codec, with records across their edges and one larger than a block.
fn large(codec: Codec) -> Bytes {
    let mut builder = Builder::new().codec(codec);
    let mut state = 1_u32;
    for n in 0..600 {
        let noise = std::iter::repeat_with(|| {
            state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            (state >> 24) as u8
        });
        let value = if n == 300 {
            noise.take(200_000).collect()
        } else {
            vec![n as u8; n]
        };
        builder.push(NOW + n as i64, None, Some(&value));
    }
    builder.finish()
}

fn values(batch: &[u8]) -> Vec<Vec<u8>> {
    let mut decompressor = Decompressor::default();
    let records = batch::records(batch, &mut decompressor).unwrap();
    records
        .map(|record| record.unwrap().value.unwrap().to_vec())
        .collect()
}

fn lz4_frame(options: &EncoderBuilder, plain: &[u8]) -> Vec<u8> {
    let mut encoder = options.build(Vec::new()).unwrap();
    encoder.write_all(plain).unwrap();
    encoder.finish().0
}

fn gzip(plain: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn one_validator_streams_large_batches_of_every_codec() {
    let plain = large(Codec::None);
    let mut validator = Validator::default();
    for codec in Codec::ALL {
        let batch = large(codec);
        let cut = with_payload(&batch, codec, &batch[HEADER_BYTES..batch.len() - 1]);
        assert!(
            validator
                .validate(cut.into(), 13, &Limits::default(), NOW)
                .is_err(),
            "{codec:?}"
        );

        let before = validator.decompressed_bytes();
        let checked = validator
            .validate(batch.clone(), 13, &Limits::default(), NOW)
            .unwrap();
        assert!(
            checked.bytes == batch && values(&batch) == values(&plain),
            "{codec:?}"
        );
        let expected = if codec == Codec::None {
            0
        } else {
            plain.len() - HEADER_BYTES
        };
        assert_eq!(validator.decompressed_bytes() - before, expected as u64);
    }
}

#[test]
fn other_writers_framings_are_read() {
    let batch = large(Codec::None);
    let plain = &batch[HEADER_BYTES..];
    let (front, back) = plain.split_at(1000);
    let mut every_option = EncoderBuilder::new();
    every_option
        .block_mode(BlockMode::Independent)
        .block_size(BlockSize::Max4MB)
        .block_checksum(BlockChecksum::BlockChecksumEnabled)
        .checksum(ContentChecksum::ChecksumEnabled)
        .content_size(plain.len() as u64);
    let zstd = |plain| zstd::encode_all(plain, 1).unwrap();
    let cases = [
        (
            Codec::Snappy,
            snap::raw::Encoder::new().compress_vec(plain).unwrap(),
        ),
        (Codec::Lz4, lz4_frame(&every_option, plain)),
        (Codec::Gzip, [gzip(front), gzip(back)].concat()),
        (Codec::Zstd, [zstd(front), zstd(back)].concat()),
    ];
    for (codec, payload) in cases {
        let checked = validate(with_payload(&batch, codec, &payload), &Limits::default()).unwrap();
        assert!(values(&checked.bytes) == values(&batch), "{codec:?}");
    }
}

#[test]
fn liblz4_reads_our_frames() {
    let mut plain = Vec::new();
    let batch = large(Codec::Lz4);
    lz4::Decoder::new(&batch[HEADER_BYTES..])
        .unwrap()
        .read_to_end(&mut plain)
        .unwrap();
    assert!(plain == large(Codec::None)[HEADER_BYTES..]);
}

#[test]
fn lz4_that_a_consumer_would_refuse_is_refused() {
    let batch = large(Codec::None);
    let plain = &batch[HEADER_BYTES..];
    let refused = |payload: &[u8]| {
        code(
            with_payload(&batch, Codec::Lz4, payload),
            &Limits::default(),
        )
    };
    let linked = lz4_frame(EncoderBuilder::new().block_mode(BlockMode::Linked), plain);
    assert_eq!(refused(&linked), Some(ErrorCode::InvalidRecord));

    let mut options = EncoderBuilder::new();
    options
        .block_mode(BlockMode::Independent)
        .block_checksum(BlockChecksum::BlockChecksumEnabled);
    let frame = lz4_frame(options.checksum(ContentChecksum::ChecksumEnabled), plain);
    assert_eq!(refused(&frame), None);
    let (of_descriptor, of_last_block, of_content) = (6, frame.len() - 9, frame.len() - 1);
    for checksum_at in [of_descriptor, of_last_block, of_content] {
        let mut wrong = frame.clone();
        wrong[checksum_at] ^= 1;
        assert_eq!(
            refused(&wrong),
            Some(ErrorCode::InvalidRecord),
            "{checksum_at}"
        );
    }
}

#[test]
fn snappy_is_written_in_xerials_framing() {
    let build = |codec| {
        Builder::new()
            .codec(codec)
            .push(NOW, None, Some(b"value"))
            .finish()
    };
    let batch = build(Codec::Snappy);
    let (header, rest) = batch[HEADER_BYTES..].split_at(16);
    assert_eq!(
        header,
        [
            0x82, b'S', b'N', b'A', b'P', b'P', b'Y', 0, 0, 0, 0, 1, 0, 0, 0, 1
        ]
    );
    assert_eq!(rest[..4], (rest.len() as u32 - 4).to_be_bytes());
    assert_eq!(contents(&batch), contents(&build(Codec::None)));
}

/// The code for a batch of `count` records, and how much was decompressed to arrive at it.
fn work_for(count: i32, codec: Codec, payload: &[u8]) -> (Option<ErrorCode>, usize) {
    let mut builder = Builder::new();
    for _ in 0..count {
        builder.push(NOW, None, None);
    }
    let mut validator = Validator::default();
    let batch = with_payload(&builder.finish(), codec, payload);
    let outcome = validator.validate(batch.into(), 13, &Limits::default(), NOW);
    (
        outcome.err().map(|rejection| rejection.code()),
        validator.decompressed_bytes() as usize,
    )
}

#[test]
fn bombs_are_refused_at_their_first_piece() {
    let zeros = zstd::bulk::compress(&vec![0; MIB], 1).unwrap().repeat(4096);
    let (code, work) = work_for(1, Codec::Zstd, &zeros);
    assert!(
        code == Some(ErrorCode::InvalidRecord) && work < MIB,
        "{code:?} {work}"
    );

    let record_of_1_gib = zstd::bulk::compress(&[0x80, 0x80, 0x80, 0x80, 0x08], 1).unwrap();
    let (code, work) = work_for(1, Codec::Zstd, &[record_of_1_gib, zeros].concat());
    assert!(
        code == Some(ErrorCode::MessageTooLarge) && work < MIB,
        "{code:?} {work}"
    );

    let claims_4_gib = [0xff, 0xff, 0xff, 0xff, 0x0f, 0, 0];
    assert_eq!(
        work_for(1, Codec::Snappy, &claims_4_gib),
        (Some(ErrorCode::InvalidRecord), 0)
    );
}

#[test]
fn valid_records_stop_at_the_limit() {
    let zeros = zstd::bulk::compress(&vec![0; MIB + 1], 1).unwrap();
    let payload = |count: u8| {
        let records = (0..count).map(|offset| {
            // A record's length and fields, up to a value of 1 MiB; then that, and no headers.
            let start = [
                0x92,
                0x80,
                0x80,
                0x01,
                0,
                0,
                2 * offset,
                1,
                0x80,
                0x80,
                0x80,
                0x01,
            ];
            [zstd::bulk::compress(&start, 1).unwrap(), zeros.clone()].concat()
        });
        Vec::from_iter(records.flatten())
    };
    assert_eq!(
        work_for(63, Codec::Zstd, &payload(63)),
        (None, 63 * (MIB + 13))
    );
    assert_eq!(
        work_for(64, Codec::Zstd, &payload(64)).0,
        Some(ErrorCode::MessageTooLarge)
    );
}

#[test]
fn a_batch_that_recompression_shrank_can_still_be_searched() {
    let limits = Limits {
        max_batch_bytes: 100 << 20,
        codec: Some(Codec::Zstd),
        ..Limits::default()
    };
    let mut builder = Builder::new();
    builder.push(1, None, Some(&vec![0; 65 << 20]));
    builder.push(2, None, None);
    let stored = validate(builder.finish(), &limits).unwrap().bytes;
    assert!(stored.len() < 1 << 20);
    assert_eq!(batch::first_at_or_after(&stored, 2, 0), Ok(Some((1, 2))));
    assert_eq!(batch::max_timestamp_from(&stored, 0), Ok(2));
}
