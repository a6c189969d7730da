//! What holds for a connection whatever the API: framing and order.

use bytes::BufMut;

use crate::client::{encode, framed};
use crate::fetch::served;
use crate::fetch_waiting::waiting;
use crate::prelude::*;
use crate::produce::offsets;
use crate::{api_versions, fetch, produce};

#[test]
fn pipelined_requests_take_effect_and_are_answered_in_order() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 4, &[]);
    let mut random = fastrand::Rng::with_seed(3);
    let mut ends = [0; 4];
    let (mut bytes, mut expected) = (Vec::new(), Vec::new());
    for _ in 0..300 {
        let partition = random.i32(0..4);
        let end = &mut ends[partition as usize];
        let batch = batches::sized(random.choice([1, 100, 10_000]).unwrap());
        let (frame, produced) = client.prepare(13, &produce::request(&topic, [(partition, batch)]));
        bytes.extend(frame);
        let fetched = (random.u8(..8) == 0).then(|| {
            let (frame, fetched) =
                client.prepare(18, &fetch::request(&topic, &[(partition, *end)]));
            bytes.extend(frame);
            fetched
        });
        expected.push((partition, *end, produced, fetched));
        *end += 1;
    }
    let mut writer = client.writer();
    let writing = std::thread::spawn(move || std::io::Write::write_all(&mut writer, &bytes));
    for (partition, offset, produced, fetched) in expected {
        assert_eq!(offsets(&client.receive(produced)), [Ok(offset)]);
        if let Some(fetched) = fetched {
            // It sees the record before it and none after.
            assert_eq!(
                served(&client.receive(fetched)),
                [(partition, Ok(vec![offset]))]
            );
        }
    }
    writing.join().unwrap().unwrap();
}

#[test]
fn a_waiting_request_holds_back_those_behind_it() {
    let (broker, mut other) = start();
    let topic = other.create_topic("topic", 2, &[]);
    let mut client = broker.connect();
    let fetched = client.send(&waiting(&topic, &[(0, 0)], 1));
    let produced = client.send(&produce::request(&topic, [(1, batches::of(&["behind"]))]));
    let versions = client.send(&api_versions::request());
    client.assert_silent();
    assert_eq!(other.end_offset(&topic, 1), Ok(0));

    other.produce(&topic, 0, batches::of(&["a"])).unwrap();
    assert_eq!(served(&client.receive(fetched)), [(0, Ok(vec![0]))]);
    assert_eq!(offsets(&client.receive(produced)), [Ok(0)]);
    assert_eq!(outcome(client.receive(versions).error_code), Ok(()));
}

#[test]
fn a_request_may_arrive_a_byte_at_a_time() {
    let (broker, mut other) = start();
    let topic = other.create_topic("topic", 1, &[]);
    let mut client = broker.connect();
    let (frame, pending) =
        client.prepare(13, &produce::request(&topic, [(0, batches::of(&["a"]))]));
    for byte in frame {
        assert_eq!(other.end_offset(&topic, 0), Ok(0));
        client.write(&[byte]);
    }
    assert_eq!(offsets(&client.receive(pending)), [Ok(0)]);
}

#[test]
fn records_sent_with_acks_0_just_before_closing_are_kept() {
    let (broker, mut other) = start();
    let topic = other.create_topic("topic", 4, &[]);
    let mut client = broker.connect();
    for partition in (0..4).cycle().take(200) {
        client.send(&produce::request(&topic, [(partition, batches::of(&["a"]))]).with_acks(0));
    }
    drop(client);
    for partition in 0..4 {
        crate::support::wait_for("the records", || {
            (other.end_offset(&topic, partition) == Ok(50)).then_some(())
        });
    }
}

#[test]
fn an_unknown_api_or_version_closes_the_connection() {
    let (broker, mut other) = start();
    let vote = 52;
    for (key, version) in [
        (999, 0),
        (-1, 0),
        (4, 0),
        (vote, 0),
        (0, 14),
        (1, 3),
        (1, 19),
        (2, 0),
        (3, 14),
        (3, -1),
        (22, 6),
    ] {
        let mut payload = encode(13, 1, &crate::metadata::request(&[]));
        let mut front = &mut payload[..];
        front.put_i16(key);
        front.put_i16(version);
        let mut client = broker.connect();
        client.write(&framed(&payload));
        assert_eq!(client.read_frame(), None, "key {key} version {version}");
    }
    assert_eq!(
        outcome(other.call(&api_versions::request()).error_code),
        Ok(())
    );
}

#[test]
fn a_null_client_id_and_unknown_tagged_fields_are_fine() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 1, &[]);
    let extra = Bytes::from_static(b"from a later release");
    let mut request = produce::request(&topic, [(0, batches::of(&["a"]))])
        .with_unknown_tagged_field(90, extra.clone());
    request.topic_data[0]
        .unknown_tagged_fields
        .insert(91, extra.clone());
    request.topic_data[0].partition_data[0]
        .unknown_tagged_fields
        .insert(92, extra);
    let (frame, pending) = client.prepare(13, &request);

    // Key, version and correlation id stay. The client id and the header's empty tags are replaced.
    let (kept, body) = (&frame[4..12], &frame[12 + 2 + "wire".len() + 1..]);
    let (null, one_tag) = ([0xff, 0xff], [1, 5, 2, b'h', b'i']);
    client.write(&framed(&[kept, &null, &one_tag, body].concat()));
    assert_eq!(offsets(&client.receive(pending)), [Ok(0)]);
}
