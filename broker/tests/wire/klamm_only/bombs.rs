//! Small requests that stand for a great deal of data.

use std::io::Write;

use kafka_protocol::protocol::Request;
use lz4::liblz4::{BlockChecksum, BlockMode, ContentChecksum};

use super::{MIB, Target};
use crate::batches::{CODECS, Codec, LAST_OFFSET_DELTA, RECORD_COUNT, patched};
use crate::describe_configs::TOPIC;
use crate::prelude::*;
use crate::support::wait_for;
use crate::{create_topics, describe_configs, fetch, list_offsets, metadata, produce};

/// Compresses `first` and then `rest` many times over, at the cost of compressing each once.
fn repeated(codec: Codec, first: &[u8], rest: &[u8], times: usize) -> Vec<u8> {
    const LZ4_HEADER_BYTES: usize = 7;
    const LZ4_END: [u8; 4] = [0; 4];
    let [first, rest] = [first, rest].map(|plain| match codec {
        Codec::None => unreachable!(),
        Codec::Gzip => {
            let mut encoder =
                flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
            encoder.write_all(plain).unwrap();
            encoder.finish().unwrap()
        }
        Codec::Snappy => {
            let block = snap::raw::Encoder::new().compress_vec(plain).unwrap();
            [
                &batches::SNAPPY_FRAMING[..],
                &(block.len() as u32).to_be_bytes(),
                &block,
            ]
            .concat()
        }
        Codec::Lz4 => {
            let mut encoder = lz4::EncoderBuilder::new()
                .block_mode(BlockMode::Independent)
                .block_checksum(BlockChecksum::NoBlockChecksum)
                .checksum(ContentChecksum::NoChecksum)
                .build(Vec::new())
                .unwrap();
            encoder.write_all(plain).unwrap();
            let (frame, finished) = encoder.finish();
            finished.map(|()| frame).unwrap()
        }
        Codec::Zstd => zstd::encode_all(plain, 0).unwrap(),
    });
    match codec {
        // Only one frame is read, so its blocks are repeated. The others allow one stream after another.
        Codec::Lz4 => {
            let blocks = rest[LZ4_HEADER_BYTES..]
                .strip_suffix(&LZ4_END)
                .unwrap()
                .repeat(times);
            [first.strip_suffix(&LZ4_END).unwrap(), &blocks, &LZ4_END].concat()
        }
        _ => [first, rest.repeat(times)].concat(),
    }
}

/// A non-negative zigzag varint.
fn varint(value: usize) -> Vec<u8> {
    match value << 1 {
        small @ ..0x80 => vec![small as u8],
        zigzag => {
            let mut bytes: Vec<u8> = (0..=zigzag.ilog2() / 7)
                .map(|group| (zigzag >> (7 * group)) as u8 | 0x80)
                .collect();
            *bytes.last_mut().unwrap() &= 0x7f;
            bytes
        }
    }
}

/// A record up to its value. The rest, the count of headers included, is `zeros` zero bytes.
fn record_start(zeros: usize) -> Vec<u8> {
    let fields = [&[0, 0, 0, 1][..], &varint(zeros - 1)].concat();
    [varint(fields.len() + zeros), fields].concat()
}

/// Two batches of this many MiB: one giant record, and many of 1 MiB, whose offsets the broker has to correct.
fn bombs(codec: Codec, mebibytes: usize) -> [Bytes; 2] {
    let (one, zeros) = (batches::of(&["a"]), vec![0; MIB]);
    let giant = repeated(codec, &record_start(mebibytes * MIB), &zeros, mebibytes);
    let record = [record_start(MIB), zeros].concat();
    let many = batches::with_payload(
        &one,
        codec,
        &repeated(codec, &record, &record, mebibytes - 1),
    );
    let count = i32::try_from(mebibytes).unwrap();
    let many = patched(
        &patched(&many, RECORD_COUNT, &count.to_be_bytes()),
        LAST_OFFSET_DELTA,
        &(count - 1).to_be_bytes(),
    );
    [batches::with_payload(&one, codec, &giant), many]
}

#[test]
fn a_decompression_bomb_costs_only_its_own_batch() {
    let mut target = Target::start(&["num.shards=1"]);
    let topic = target
        .client
        .create_topic("topic", 3, &[("max.message.bytes", "8000000")]);
    let mut client = target.broker.connect();
    for (codec, round) in CODECS.into_iter().skip(1).zip(0..) {
        // The same construction is accepted when it is small.
        for (partition, batch) in (0..).zip(bombs(codec, 2)) {
            assert_eq!(
                client.produce(&topic, partition, batch),
                Ok(round * i64::from(partition + 1)),
                "{codec:?}"
            );
        }
        // Snappy shrinks nothing more than about twenty times.
        let [giant, many] = bombs(codec, if codec == Codec::Snappy { 100 } else { 900 });
        let pending = client.send(&produce::request(
            &topic,
            [(0, giant), (1, many), (2, batches::of(&["a"]))],
        ));
        target.assert_serving();
        assert_eq!(
            produce::offsets(&client.receive(pending)),
            [Err(MessageTooLarge), Err(MessageTooLarge), Ok(round)],
            "{codec:?}"
        );
    }
    target.assert_unharmed(160 * MIB);
}

#[test]
fn a_batch_that_would_be_too_large_uncompressed_is_not_copied() {
    let mut target = Target::start(&[]);
    let topic = target
        .client
        .create_topic("topic", 1, &[("compression.type", "uncompressed")]);
    let [_, many] = bombs(Codec::Zstd, 60);
    assert_eq!(target.client.produce(&topic, 0, many), Err(MessageTooLarge));
    target.assert_unharmed(32 * MIB);
}

#[test]
fn batches_just_under_the_limit_are_converted_one_at_a_time() {
    const BATCHES: i32 = 10;
    let mut target = Target::start(&["num.shards=1"]);
    let topic = target.client.create_topic(
        "topic",
        BATCHES,
        &[("compression.type", "lz4"), ("compression.lz4.level", "1")],
    );
    let request = produce::request(
        &topic,
        (0..BATCHES).zip(bombs(Codec::Zstd, 60).into_iter().cycle()),
    );
    assert_eq!(
        produce::offsets(&target.client.call(&request)),
        [Ok(0); BATCHES as usize]
    );
    // Together they are 600 MiB. One takes three times its size, and the allocator lags by a second.
    target.assert_unharmed(500 * MIB);
}

#[test]
fn a_request_full_of_bombs_holds_up_neither_others_nor_a_stop() {
    // Nearly 300 GB to decompress.
    const BATCHES: usize = 5000;
    let mut target = Target::start(&["num.shards=1"]);
    let topic = target.client.create_topic("topic", 2, &[]);
    let [_, many] = bombs(Codec::Zstd, 60);
    let mut batches = vec![(0, many); BATCHES];
    batches.push((1, batches::of(&["last"])));
    let mut client = target.broker.connect();
    client.send(&produce::request(&topic, batches));
    wait_for("the first batch", || {
        (target.client.end_offset(&topic, 0) != Ok(0)).then_some(())
    });
    target.assert_serving();
    assert_eq!(target.client.end_offset(&topic, 1), Ok(0));
    target.assert_unharmed(160 * MIB);
}

#[test]
fn a_codecs_header_cannot_claim_memory() {
    let mut target = Target::start(&[]);
    let topic = target.client.create_topic("topic", 1, &[]);
    let cases: [(Codec, &[u8]); 2] = [
        // A block of 4 GiB.
        (Codec::Snappy, &[0xff, 0xff, 0xff, 0xff, 0x0f, 0, 0]),
        // A window of 2 GiB, and one run of bytes.
        (
            Codec::Zstd,
            &[0x28, 0xb5, 0x2f, 0xfd, 0, 21 << 3, 0x0b, 0, 0, 0],
        ),
    ];
    for (codec, payload) in cases {
        let batch = batches::with_payload(&batches::of(&["a"]), codec, payload);
        assert_eq!(
            target.client.produce(&topic, 0, batch),
            Err(InvalidRecord),
            "{codec:?}"
        );
    }
    target.assert_unharmed(32 * MIB);
}

/// The response may be an error or a closed connection, but it must not be built at any price.
fn survives<R: Request>(version: i16, request: impl FnOnce(&mut Client) -> R) {
    let mut target = Target::start(&[]);
    let mut client = target.broker.connect();
    let request = request(&mut client);
    client.send_at(version, &request);
    target.assert_serving();
    let size_bytes = client.read_frame().map_or(0, |response| response.len());
    assert!(size_bytes < 64 * MIB, "a response of {size_bytes} bytes");
    target.assert_unharmed(192 * MIB);
}

#[test]
fn one_topics_settings_asked_for_over_and_over() {
    survives(4, |client| {
        let topic = client.create_topic("t", 1, &[]);
        let mut request = describe_configs::request(TOPIC, &topic.name, None);
        request.resources = vec![request.resources[0].clone(); 100_000];
        request
            .with_include_synonyms(true)
            .with_include_documentation(true)
    });
}

#[test]
fn the_settings_of_a_great_many_new_topics() {
    survives(7, |_| {
        let topics = (0..100_000).map(|number| create_topics::topic(&number.to_string(), 1, &[]));
        create_topics::request(topics.collect()).with_validate_only(true)
    });
}

#[test]
fn one_wide_topic_asked_for_over_and_over() {
    survives(13, |client| {
        metadata::request(&vec![
            client.create_topic("t", 100, &[]).name.as_str();
            100_000
        ])
    });
}

#[test]
fn one_large_batch_fetched_over_and_over() {
    survives(18, |client| {
        let topic = client.create_topic("t", 1, &[]);
        client
            .produce(&topic, 0, batches::sized(1_000_000))
            .unwrap();
        fetch::request(&topic, &vec![(0, 0); 50_000])
    });
}

#[test]
fn one_compressed_batch_searched_over_and_over() {
    survives(11, |client| {
        let topic = client.create_topic("t", 1, &[]);
        let [giant, _] = bombs(Codec::Zstd, 16);
        client.produce(&topic, 0, giant).unwrap();
        list_offsets::request(&topic, &vec![(0, 0); 50_000])
    });
}

#[test]
fn an_election_for_a_million_partitions() {
    for count in [200_000, 1_000_000] {
        survives(2, |_| {
            crate::elect_leaders::request(&[(&"t".repeat(249), &vec![0; count])])
        });
    }
}

#[test]
fn a_million_empty_batches() {
    survives(13, |client| {
        produce::request(
            &client.create_topic("t", 1, &[]),
            vec![(0, Bytes::new()); 1_000_000],
        )
    });
}
