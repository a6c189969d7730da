//! Produce: the batches that are refused, each leaving the log as it was.

use crate::batches::{
    ATTRIBUTES, BASE_OFFSET, BASE_SEQUENCE, CODECS, Codec, LAST_OFFSET_DELTA, LENGTH, MAGIC,
    RECORD_COUNT, patched,
};
use crate::prelude::*;
use crate::produce::{offsets, request};

const HOUR_MS: i64 = 3_600_000;

/// The error, and the indexes of the records that the broker blames.
fn refusal(client: &mut Client, topic: &Topic, batch: Bytes) -> (Outcome, Vec<i32>) {
    let result = client.produce_result(13, topic, 0, batch);
    assert!(
        result
            .record_errors
            .iter()
            .all(|error| error.batch_index_error_message.is_some())
    );
    (
        outcome(result.error_code),
        result
            .record_errors
            .iter()
            .map(|error| error.batch_index)
            .collect(),
    )
}

#[test]
fn bad_headers() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 1, &[]);
    let producer = client.new_producer();
    for codec in [Codec::None, Codec::Lz4] {
        let good = batches::of_in(codec, &["a", "b"]);
        let int = |field, value: i32| patched(&good, field, &value.to_be_bytes());
        let flagged =
            |flags: i16| patched(&good, ATTRIBUTES, &(codec as i16 | flags).to_be_bytes());
        let cases = [
            ("no bytes", Bytes::new(), InvalidRecord),
            ("part of a header", good.slice(..10), InvalidRecord),
            (
                "one byte short",
                good.slice(..good.len() - 1),
                InvalidRecord,
            ),
            (
                "two batches",
                [&good[..], &good[..]].concat().into(),
                InvalidRecord,
            ),
            ("bad checksum", batches::damaged(&good), CorruptMessage),
            ("negative length", int(LENGTH, -1), CorruptMessage),
            ("length below any header's", int(LENGTH, 5), CorruptMessage),
            ("length past the end", int(LENGTH, 1000), InvalidRecord),
            ("magic 1", patched(&good, MAGIC, &[1]), InvalidRecord),
            ("magic 3", patched(&good, MAGIC, &[3]), CorruptMessage),
            (
                "base offset",
                patched(&good, BASE_OFFSET, &5_i64.to_be_bytes()),
                InvalidRecord,
            ),
            ("no records", int(RECORD_COUNT, 0), InvalidRecord),
            ("negative count", int(RECORD_COUNT, -1), InvalidRecord),
            (
                "count beyond the offsets",
                int(RECORD_COUNT, 3),
                InvalidRecord,
            ),
            (
                "offsets beyond the count",
                int(LAST_OFFSET_DELTA, 2),
                InvalidRecord,
            ),
            (
                "negative last offset",
                int(LAST_OFFSET_DELTA, -1),
                InvalidRecord,
            ),
            ("control batch", flagged(batches::CONTROL), InvalidRecord),
            (
                "transactional without an id",
                flagged(batches::TRANSACTIONAL),
                TransactionalIdAuthorizationFailed,
            ),
            (
                "negative sequence",
                patched(
                    &batches::sequenced(producer, 0, 0, 1),
                    BASE_SEQUENCE,
                    &[0xff; 4],
                ),
                InvalidRecord,
            ),
        ];
        let seen = cases
            .clone()
            .map(|(case, batch, _)| (case, client.produce(&topic, 0, batch).err()));
        assert_eq!(
            seen,
            cases.map(|(case, _, error)| (case, Some(error))),
            "{codec:?}"
        );
    }
    assert_eq!(client.produce(&topic, 0, batches::of(&["first"])), Ok(0));
}

#[test]
fn null_in_place_of_records() {
    let (broker, mut client) = start();
    let topic = client.create_topic("topic", 1, &[]);
    let mut null = request(&topic, [(0, Bytes::new())]);
    null.topic_data[0].partition_data[0].records = None;
    let pending = client.send(&null);
    match client.kind {
        Kind::Klamm => assert_eq!(offsets(&client.receive(pending)), [Err(InvalidRecord)]),
        // Kafka fails while it builds the response, and never answers.
        Kind::Kafka => client.assert_silent(),
    }
    assert_eq!(broker.connect().end_offset(&topic, 0), Ok(0));
}

#[test]
fn records_that_do_not_match_their_header() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 1, &[]);
    for codec in CODECS {
        for count in [1, 3, i32::MAX] {
            let batch = patched(
                &batches::of_in(codec, &["a", "b"]),
                RECORD_COUNT,
                &count.to_be_bytes(),
            );
            let batch = patched(&batch, LAST_OFFSET_DELTA, &(count - 1).to_be_bytes());
            assert_eq!(
                client.produce(&topic, 0, batch),
                Err(InvalidRecord),
                "{codec:?} {count}"
            );
        }
    }
    assert_eq!(client.end_offset(&topic, 0), Ok(0));
}

#[test]
fn malformed_records() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 1, &[]);
    let one = batches::of(&["a"]);
    // Length, attributes, time, offset, key length, value length, value, header count. Numbers are zigzag varints.
    let cases: [(&str, &[u8], Outcome<i64>); 7] = [
        (
            "length too long",
            &[16, 0, 0, 0, 1, 2, b'a', 0],
            Err(InvalidRecord),
        ),
        (
            "length too short",
            &[12, 0, 0, 0, 1, 2, b'a', 0],
            Err(InvalidRecord),
        ),
        (
            "value past the record",
            &[14, 0, 0, 0, 1, 40, b'a', 0],
            Err(InvalidRecord),
        ),
        (
            "negative header count",
            &[14, 0, 0, 0, 1, 2, b'a', 1],
            Err(InvalidRecord),
        ),
        (
            "null header key",
            &[18, 0, 0, 0, 1, 2, b'a', 2, 1, 1],
            Err(InvalidRecord),
        ),
        (
            "spare byte inside",
            &[16, 0, 0, 0, 1, 2, b'a', 0, 0],
            Err(InvalidRecord),
        ),
        ("well formed", &[14, 0, 0, 0, 1, 2, b'a', 0], Ok(0)),
    ];
    for (case, record, expected) in cases {
        assert_eq!(
            client.produce(&topic, 0, batches::with_payload(&one, Codec::None, record)),
            expected,
            "{case}"
        );
    }
}

#[test]
fn bytes_that_the_codec_cannot_read() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 1, &[]);
    let plain = batches::of(&["not compressed at all"]);
    let mut batches: Vec<_> = CODECS[1..]
        .iter()
        .map(|&codec| batches::with_payload(&plain, codec, batches::payload(&plain)))
        .collect();
    batches.push(patched(&plain, ATTRIBUTES, &5_i16.to_be_bytes()));
    let seen: Vec<_> = batches
        .into_iter()
        .map(|batch| client.produce(&topic, 0, batch))
        .collect();
    let expected = match client.kind {
        Kind::Klamm => InvalidRecord,
        Kind::Kafka => UnknownServerError,
    };
    assert_eq!(seen, [Err(expected); 5]);
    assert_eq!(client.end_offset(&topic, 0), Ok(0));
}

#[test]
fn wrong_inner_offsets() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 2, &[]);
    let both_at_zero = [[14, 0, 0, 0, 1, 2, b'a', 0], [14, 0, 0, 0, 1, 2, b'b', 0]].concat();
    let compressed = zstd::encode_all(&both_at_zero[..], 0).unwrap();
    let seen = [(0, Codec::None, both_at_zero), (1, Codec::Zstd, compressed)].map(
        |(partition, codec, payload)| {
            client.produce(
                &topic,
                partition,
                batches::with_payload(&batches::of(&["a", "b"]), codec, &payload),
            )?;
            let stored = batches::records(&client.batches(&topic, partition, 0)[0]);
            Ok([stored[0].offset, stored[1].offset])
        },
    );
    // Kafka stores the plain batch with one offset twice, and fails while it repairs the compressed one.
    let expected = match client.kind {
        Kind::Klamm => [Ok([0, 1]), Ok([0, 1])],
        Kind::Kafka => [Ok([0, 0]), Err(UnknownServerError)],
    };
    assert_eq!(seen, expected);
}

#[test]
fn a_client_cannot_set_the_append_time() {
    let (_broker, mut client) = start();
    let batch = patched(
        &batches::timed(&[5]),
        ATTRIBUTES,
        &batches::LOG_APPEND_TIME.to_be_bytes(),
    );
    let stamping = client.create_topic(
        "stamping",
        1,
        &[("message.timestamp.type", "LogAppendTime")],
    );
    assert_eq!(
        client.produce(&stamping, 0, batch.clone()),
        Err(InvalidTimestamp)
    );

    let plain = client.create_topic("plain", 1, &[]);
    assert_eq!(client.produce(&plain, 0, batch), Ok(0));
    assert_eq!(
        batches::header(&client.batches(&plain, 0, 0)[0]).attributes,
        0
    );
}

#[test]
fn a_topic_can_limit_a_records_size_once_decompressed() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 1, &[("max.decompressed.message.bytes", "1000")]);
    // Besides its value, each record has ten bytes after its length.
    let (small, large) = ("a".repeat(990), "a".repeat(991));
    for codec in CODECS {
        assert_eq!(
            client
                .produce(&topic, 0, batches::of_in(codec, &[&small, &small]))
                .err(),
            None,
            "{codec:?}"
        );
        let expected = (codec != Codec::None).then_some(InvalidRecord);
        for value in [&large, &large.repeat(300)] {
            let batch = batches::of_in(codec, &[&small, value]);
            assert_eq!(
                client.produce(&topic, 0, batch).err(),
                expected,
                "{codec:?}"
            );
        }
    }
}

#[test]
fn the_size_limit_applies_to_the_batch_as_sent() {
    let (_broker, mut client) = start();
    let overhead = batches::sized(50_000).len() - 50_000;
    let topic = client.create_topic("topic", 1, &[("max.message.bytes", "51200")]);
    assert_eq!(
        client.produce(&topic, 0, batches::sized(10 << 20)),
        Err(MessageTooLarge)
    );
    assert_eq!(
        client.produce(&topic, 0, batches::sized(51_201 - overhead)),
        Err(MessageTooLarge)
    );
    assert_eq!(
        client.produce(&topic, 0, batches::sized(51_200 - overhead)),
        Ok(0)
    );

    let shrinks = batches::of_in(Codec::Lz4, &[&"a".repeat(200_000)]);
    assert_eq!(client.produce(&topic, 0, shrinks.clone()), Ok(1));
    let inflating = client.create_topic(
        "inflating",
        1,
        &[
            ("max.message.bytes", "51200"),
            ("compression.type", "uncompressed"),
        ],
    );
    assert_eq!(client.produce(&inflating, 0, shrinks), Err(MessageTooLarge));
}

#[test]
fn a_batch_must_fit_in_a_segment() {
    let (_broker, mut client) = start();
    let topic = client.create_topic(
        "topic",
        1,
        &[
            ("max.message.bytes", "4000000"),
            ("segment.bytes", "1048576"),
        ],
    );
    assert_eq!(
        client.produce(&topic, 0, batches::sized(1 << 20)),
        Err(RecordListTooLarge)
    );
    assert_eq!(client.produce(&topic, 0, batches::sized(1_000_000)), Ok(0));
}

#[test]
fn a_compacted_topic_needs_keys() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 1, &[("cleanup.policy", "compact")]);
    for codec in CODECS {
        let batch = batches::keyed(codec, &[Some("a"), None, Some(""), None]);
        assert_eq!(
            refusal(&mut client, &topic, batch.clone()),
            (Err(InvalidRecord), vec![1, 3]),
            "{codec:?}"
        );
        assert_eq!(client.produce_at(7, &topic, 0, batch), Err(InvalidRecord));
    }
    assert_eq!(client.end_offset(&topic, 0), Ok(0));
}

#[test]
fn timestamps_must_be_in_the_topics_window() {
    let (_broker, mut client) = start();
    let default = client.create_topic("default", 1, &[]);
    let recent = client.create_topic(
        "recent",
        1,
        &[("message.timestamp.before.max.ms", "3600000")],
    );
    let now = batches::now_ms();
    for codec in CODECS {
        for (topic, times, expected) in [
            (
                &default,
                [now, now + 2 * HOUR_MS, now],
                (Err(InvalidTimestamp), vec![1]),
            ),
            (
                &default,
                [now - 48 * HOUR_MS, now + HOUR_MS / 2, now],
                (Ok(()), vec![]),
            ),
            (
                &recent,
                [now - 2 * HOUR_MS, now, 0],
                (Err(InvalidTimestamp), vec![0, 2]),
            ),
            (&recent, [now - HOUR_MS / 2, -1, now], (Ok(()), vec![])),
        ] {
            assert_eq!(
                refusal(&mut client, topic, batches::timed_in(codec, &times)),
                expected,
                "{codec:?} {times:?}"
            );
        }
    }
    assert_eq!(
        [&default, &recent].map(|topic| client.end_offset(topic, 0)),
        [Ok(15); 2]
    );
}
