//! Frames that are cut, too large or malformed.

use super::samples::{self, Sample};
use super::{MIB, Target};
use crate::client::{encode, framed};
use crate::prelude::*;

const GROWTH_BYTES: usize = 96 * MIB;

impl Target {
    /// Sends one frame on a new connection, and gives the response if there is one.
    #[track_caller]
    fn response(&self, payload: &[u8]) -> Option<Bytes> {
        let mut client = self.broker.connect();
        client.write(&framed(payload));
        // A request that asks for no response ends with the connection too.
        client.finish_writing();
        let response = client.read_frame();
        if let Some(response) = &response {
            assert_eq!(response[..4], payload[4..8], "the correlation id");
            client.assert_closed();
        }
        response
    }

    /// Whether `payload`, made from `sample`, is answered. An answer must be well formed.
    #[track_caller]
    fn answers(&self, sample: &Sample, payload: &[u8]) -> bool {
        let response = self.response(payload);
        response
            .map(|frame| (sample.check_response)(frame, sample.version))
            .is_some()
    }
}

#[test]
fn an_impossible_length_closes_the_connection_before_the_body_comes() {
    let target = Target::start(&["socket.request.max.bytes=20000000"]);
    let start_of = |length: i32, key: ApiKey| {
        [
            &length.to_be_bytes()[..],
            &(key as i16).to_be_bytes(),
            &[0, 3],
        ]
        .concat()
    };
    let mut starts: Vec<_> = [0, 1, 3, -1, i32::MIN, 20_000_001, i32::MAX]
        .map(|length| start_of(length, ApiKey::Produce))
        .into();
    // Only Produce may be as large as the setting allows.
    starts.extend([
        start_of(1 << 20, ApiKey::ApiVersions),
        start_of(10 << 20, ApiKey::Metadata),
    ]);
    starts.extend(
        [
            &b"GET / HTTP/1.1\r\n\r\n"[..],
            b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03",
        ]
        .map(Vec::from),
    );
    for start in starts {
        let mut client = target.broker.connect();
        client.write(&start);
        assert_eq!(client.read_frame(), None, "{start:?}");
    }
    target.assert_unharmed(GROWTH_BYTES);
}

#[test]
fn a_request_cut_anywhere_is_not_answered() {
    let mut target = Target::start(&[]);
    for sample in samples::all(&mut target.client) {
        let (key, version, payload) = (sample.key, sample.version, &sample.payload);
        assert!(target.answers(&sample, payload), "{key:?} {version}");
        let shortest = if sample.outermost {
            0
        } else {
            payload.len() - 1
        };
        for length in shortest..payload.len() {
            assert!(
                !target.answers(&sample, &payload[..length]),
                "{key:?} {version} cut to {length}"
            );
        }
    }
    target.assert_unharmed(GROWTH_BYTES);
}

#[test]
fn a_produce_request_that_is_cut_or_left_unfinished_writes_nothing() {
    let mut target = Target::start(&[]);
    let topic = target.client.create_topic("topic", 2, &[]);
    let payload = encode(
        13,
        1,
        &crate::produce::request(
            &topic,
            [0, 1].map(|partition| (partition, batches::of(&["a"]))),
        ),
    );
    assert_eq!(target.response(&payload[..payload.len() - 10]), None);

    let mut client = target.broker.connect();
    client.write(&framed(&payload)[..payload.len() - 10]);
    client.finish_writing();
    client.assert_closed();
    for partition in 0..2 {
        assert_eq!(
            target
                .client
                .produce(&topic, partition, batches::of(&["first"])),
            Ok(0)
        );
    }
    target.assert_unharmed(GROWTH_BYTES);
}

#[test]
fn an_absurd_count_or_length_anywhere_claims_no_memory() {
    let mut target = Target::start(&[]);
    for sample in samples::all(&mut target.client)
        .iter()
        .filter(|sample| sample.outermost)
    {
        let flexible = sample.key.request_header_version(sample.version) >= 2;
        // A count is a varint of one byte here, or four plain bytes. Trying every position finds them all.
        let (width, absurd): (usize, [&[u8]; 2]) = match flexible {
            true => (
                1,
                [
                    &[0xff, 0xff, 0xff, 0xff, 0x07],
                    &[0xff, 0xff, 0xff, 0xff, 0x0f],
                ],
            ),
            false => (4, [&[0x7f, 0xff, 0xff, 0xff], &[0x80, 0, 0, 0]]),
        };
        let mut refused = 0;
        for (at, absurd) in
            (8..=sample.payload.len() - width).flat_map(|at| absurd.map(|absurd| (at, absurd)))
        {
            let payload = [&sample.payload[..at], absurd, &sample.payload[at + width..]].concat();
            refused += usize::from(!target.answers(sample, &payload));
        }
        assert!(refused > 0, "{:?} {}", sample.key, sample.version);
        target.assert_serving();
    }
    target.assert_unharmed(GROWTH_BYTES);
}

fn mutate(bytes: &mut Vec<u8>, from: usize, random: &mut fastrand::Rng) {
    for _ in 0..random.u8(1..=3) {
        let at = random.usize(from..bytes.len());
        match random.u8(..5) {
            0 => bytes[at] ^= 1 << random.u8(..8),
            1 => bytes[at] = random.choice([0, 1, 0x7f, 0x80, 0xff]).unwrap(),
            2 => bytes
                .iter_mut()
                .skip(at)
                .take(random.usize(2..=8))
                .for_each(|byte| *byte = 0xff),
            3 => bytes.insert(at, random.u8(..)),
            _ => _ = bytes.remove(at),
        }
    }
}

#[test]
fn mutated_requests_are_answered_or_dropped() {
    let mut target = Target::start(&[]);
    let mut random = fastrand::Rng::with_seed(4);
    let mut outcomes = [0; 2];
    for sample in samples::all(&mut target.client) {
        for _ in 0..30 {
            let mut payload = sample.payload.clone();
            mutate(&mut payload, 8, &mut random);
            outcomes[usize::from(target.answers(&sample, &payload))] += 1;
        }
    }
    assert!(outcomes.iter().all(|&count| count > 300), "{outcomes:?}");
    target.assert_unharmed(GROWTH_BYTES);
}

#[test]
fn a_mutated_batch_with_a_good_checksum_is_refused_or_stays_readable() {
    let mut target = Target::start(&[]);
    let topic = target.client.create_topic("topic", 1, &[]);
    let mut random = fastrand::Rng::with_seed(5);
    let mut accepted = 0;
    for codec in batches::CODECS.into_iter().cycle().take(1500) {
        let mut batch = batches::timed_in(codec, &[1 << 40, 5, 1 << 40]).to_vec();
        mutate(&mut batch, batches::ATTRIBUTES, &mut random);
        let length = i32::try_from(batch.len() - batches::LEADER_EPOCH).unwrap();
        let batch = batches::patched(&batch, batches::LENGTH, &length.to_be_bytes());
        accepted += usize::from(target.client.produce(&topic, 0, batch).is_ok());
    }
    assert!((50..1000).contains(&accepted), "{accepted}");

    let end = target.client.end_offset(&topic, 0).unwrap();
    let stored = target.client.batches(&topic, 0, 0);
    assert!(
        stored
            .iter()
            .flat_map(|batch| batches::records(batch))
            .map(|record| record.offset)
            .eq(0..end)
    );
    target.assert_unharmed(GROWTH_BYTES);
}
