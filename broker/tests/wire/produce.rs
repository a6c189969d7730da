//! Produce: what is accepted, and how it is stored. `produce_validation` has what is refused.

use bytes::BufMut;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;

use crate::batches::{CODECS, Codec};
use crate::client::{encode, framed};
use crate::describe_configs::TOPIC;
use crate::incremental_alter_configs::SET;
use crate::prelude::*;

pub fn request(topic: &Topic, batches: impl IntoIterator<Item = (i32, Bytes)>) -> ProduceRequest {
    let partitions = batches.into_iter().map(|(index, batch)| {
        PartitionProduceData::default()
            .with_index(index)
            .with_records(Some(batch))
    });
    let topic = TopicProduceData::default()
        .with_name(name(&topic.name))
        .with_topic_id(topic.id)
        .with_partition_data(partitions.collect());
    ProduceRequest::default()
        .with_acks(-1)
        .with_timeout_ms(60_000)
        .with_topic_data(vec![topic])
}

fn base_offset(partition: &PartitionProduceResponse) -> Outcome<i64> {
    let offset = partition.base_offset;
    outcome(partition.error_code)
        .map(|()| offset)
        .inspect_err(|_| assert_eq!(offset, -1))
}

/// The base offset of each batch, in the order of topic names and partition numbers.
pub fn offsets(response: &ProduceResponse) -> Vec<Outcome<i64>> {
    let topics = response.responses.iter();
    let mut all: Vec<_> = topics
        .flat_map(|t| {
            t.partition_responses
                .iter()
                .map(|p| ((&t.name, p.index), base_offset(p)))
        })
        .collect();
    all.sort_by_key(|&(key, _)| key);
    all.into_iter().map(|(_, offset)| offset).collect()
}

impl Client {
    pub fn produce(&mut self, topic: &Topic, partition: i32, batch: Bytes) -> Outcome<i64> {
        self.produce_at(13, topic, partition, batch)
    }

    pub fn produce_at(
        &mut self,
        version: i16,
        topic: &Topic,
        partition: i32,
        batch: Bytes,
    ) -> Outcome<i64> {
        base_offset(&self.produce_result(version, topic, partition, batch))
    }

    pub fn produce_result(
        &mut self,
        version: i16,
        topic: &Topic,
        partition: i32,
        batch: Bytes,
    ) -> PartitionProduceResponse {
        let mut response = self.call_at(version, &request(topic, [(partition, batch)]));
        let [answer] = &mut response.responses[..] else {
            panic!("{response:?}")
        };
        match version {
            ..13 => assert_eq!(answer.name, name(&topic.name)),
            _ => assert_eq!(answer.topic_id, topic.id),
        }
        let result = answer.partition_responses.remove(0);
        assert_eq!(
            (result.index, answer.partition_responses.len()),
            (partition, 0)
        );
        result
    }
}

every_version!(Produce, 3..=13, |client, version| {
    let topic = client.create_topic("topic", 4, &[]);
    for (acks, expected) in [(1, 0), (-1, 2)] {
        let request = request(
            &topic,
            (0..4).map(|partition| (partition, batches::of(&["a", &partition.to_string()]))),
        );
        assert_eq!(
            offsets(&client.call_at(version, &request.with_acks(acks))),
            [Ok(expected); 4]
        );
    }
    let result = client.produce_result(version, &topic, 3, batches::of(&["z"]));
    assert_eq!(
        (base_offset(&result), result.log_append_time_ms),
        (Ok(4), -1)
    );
    assert_eq!(result.log_start_offset, if version >= 5 { 0 } else { -1 });
    assert_eq!((result.record_errors, result.error_message), (vec![], None));
    assert_eq!(client.values(&topic, 3, 0), ["a", "3", "a", "3", "z"]);

    let batch = batches::of(&["a"]);
    for partition in [4, -1] {
        assert_eq!(
            client.produce_at(version, &topic, partition, batch.clone()),
            Err(UnknownTopicOrPartition)
        );
    }
    let unknown = if version >= 13 {
        UnknownTopicId
    } else {
        UnknownTopicOrPartition
    };
    assert_eq!(
        client.produce_at(version, &Topic::absent(client), 0, batch),
        Err(unknown)
    );
    let zstd = client.produce_at(version, &topic, 0, batches::of_in(Codec::Zstd, &["a"]));
    assert_eq!(
        zstd,
        if version >= 7 {
            Ok(4)
        } else {
            Err(UnsupportedCompressionType)
        }
    );
});

#[test]
fn the_advertised_versions_before_3_close_the_connection() {
    let (broker, mut client) = start();
    let topic = client.create_topic("topic", 1, &[]);
    let newer = encode(3, 1, &request(&topic, [(0, batches::of(&["a"]))]));
    // The same layout, less the null transactional id that follows the header.
    let (header, body) = newer.split_at(10 + "wire".len());
    for version in 0..=2 {
        let mut payload = [header, &body[2..]].concat();
        (&mut payload[2..]).put_i16(version);
        let mut old = broker.connect();
        old.write(&framed(&payload));
        old.assert_closed();
    }
    assert_eq!(client.end_offset(&topic, 0), Ok(0));
}

#[test]
fn one_request_spans_topics_and_a_failure_stays_with_its_partition() {
    let (_broker, mut client) = start();
    let [a, b] = ["a", "b"].map(|label| client.create_topic(label, 4, &[]));
    let good = batches::of(&["x"]);
    let mut both = request(&b, (0..5).rev().map(|partition| (partition, good.clone())));
    let mixed = [
        (0, good.clone()),
        (1, batches::damaged(&good)),
        (2, good.clone()),
    ];
    both.topic_data.extend(request(&a, mixed).topic_data);
    let expected = [
        Ok(0),
        Err(CorruptMessage),
        Ok(0),
        Ok(0),
        Ok(0),
        Ok(0),
        Ok(0),
        Err(UnknownTopicOrPartition),
    ];
    assert_eq!(offsets(&client.call_at(12, &both)), expected);
    assert_eq!(
        [0, 1, 2, 3].map(|partition| client.end_offset(&a, partition)),
        [Ok(1), Ok(0), Ok(1), Ok(0)]
    );
}

#[test]
fn a_request_without_partitions_is_answered() {
    let (_broker, mut client) = start();
    let request = ProduceRequest::default().with_acks(-1);
    assert_eq!(client.call(&request).responses, []);
}

#[test]
fn acks_0_gets_no_response() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 1, &[]);
    for version in 3..=13 {
        client.send_at(
            version,
            &request(&topic, [(0, batches::of(&["a"]))]).with_acks(0),
        );
    }
    assert_eq!(client.produce(&topic, 0, batches::of(&["b"])), Ok(11));
}

#[test]
fn an_error_under_acks_0_closes_the_connection() {
    let (broker, mut client) = start();
    let topic = client.create_topic("topic", 1, &[]);
    let good = batches::of(&["a"]);
    for bad in [(1, good.clone()), (0, batches::damaged(&good))] {
        let mut producer = broker.connect();
        producer.send(&request(&topic, [bad]).with_acks(0));
        producer.assert_closed();
    }
}

#[test]
fn other_acks_are_refused() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 1, &[]);
    for acks in [2, -2] {
        let response = client.call(&request(&topic, [(0, batches::of(&["a"]))]).with_acks(acks));
        assert_eq!(offsets(&response), [Err(InvalidRequiredAcks)]);
    }
    assert_eq!(client.end_offset(&topic, 0), Ok(0));
}

#[test]
fn the_minimum_of_in_sync_replicas_is_capped_at_the_replica_count() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 1, &[("min.insync.replicas", "2")]);
    assert_eq!(client.produce(&topic, 0, batches::of(&["a"])), Ok(0));
    assert_eq!(client.values(&topic, 0, 0), ["a"]);
}

#[test]
fn a_batch_is_stored_as_sent_but_for_its_offset_and_epoch() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 1, &[]);
    let mut expected = Vec::new();
    // The leader epoch is the broker's field, whatever the client put there.
    for (codec, epoch) in CODECS.into_iter().zip([-1, 0, 7, i32::MIN, i32::MAX]) {
        let batch = batches::varied(codec);
        let offset = client
            .produce(
                &topic,
                0,
                batches::patched(&batch, batches::LEADER_EPOCH, &epoch.to_be_bytes()),
            )
            .unwrap();
        let placed = batches::patched(&batch, batches::BASE_OFFSET, &offset.to_be_bytes());
        expected.push(batches::patched(
            &placed,
            batches::LEADER_EPOCH,
            &0_i32.to_be_bytes(),
        ));
    }
    assert_eq!(client.batches(&topic, 0, 0), expected);
}

#[test]
fn snappy_is_accepted_without_its_framing_too() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 1, &[]);
    let plain = batches::of(&["a", "b"]);
    let raw = snap::raw::Encoder::new()
        .compress_vec(batches::payload(&plain))
        .unwrap();
    assert_eq!(
        client.produce(
            &topic,
            0,
            batches::with_payload(&plain, Codec::Snappy, &raw)
        ),
        Ok(0)
    );
    assert_eq!(client.values(&topic, 0, 0), ["a", "b"]);
}

#[test]
fn a_topic_with_a_codec_of_its_own_converts_every_batch() {
    let (_broker, mut client) = start();
    for (setting, target) in ["uncompressed", "gzip", "snappy", "lz4", "zstd"]
        .into_iter()
        .zip(CODECS)
    {
        let topic = client.create_topic(setting, 1, &[("compression.type", setting)]);
        for source in CODECS {
            let sent = batches::varied(source);
            let offset = client.produce(&topic, 0, sent.clone()).unwrap();
            let stored = &client.batches(&topic, 0, offset)[0];
            assert_eq!(batches::codec(stored), target, "from {source:?}");
            let placed = batches::patched(&sent, batches::BASE_OFFSET, &offset.to_be_bytes());
            assert_eq!(
                batches::records(stored),
                batches::records(&placed),
                "{source:?} to {target:?}"
            );
            if target == Codec::Snappy {
                assert_eq!(batches::payload(stored)[..16], *batches::SNAPPY_FRAMING);
            }
        }
    }
}

#[test]
fn log_append_time_replaces_the_clients_time() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 1, &[("message.timestamp.type", "LogAppendTime")]);
    for codec in CODECS {
        let before = batches::now_ms();
        let result = client.produce_result(
            13,
            &topic,
            0,
            batches::timed_in(codec, &[5, before + 86_400_000]),
        );
        let time = result.log_append_time_ms;
        assert!((before..=batches::now_ms()).contains(&time), "{result:?}");
        let stored = batches::header(&client.batches(&topic, 0, result.base_offset)[0]);
        assert_eq!(
            (
                stored.attributes & batches::LOG_APPEND_TIME,
                stored.max_timestamp
            ),
            (batches::LOG_APPEND_TIME, time)
        );
        assert_eq!(client.list_offset(&topic, 0, time).unwrap().1, time);
    }
}

#[test]
fn a_wrong_max_timestamp_is_corrected() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 1, &[]);
    let now = batches::now_ms();
    for codec in CODECS {
        for claimed in [-1, now, now + 100] {
            let batch = batches::timed_in(codec, &[now, now + 9, now + 3]);
            let offset = client
                .produce(
                    &topic,
                    0,
                    batches::patched(&batch, batches::MAX_TIMESTAMP, &claimed.to_be_bytes()),
                )
                .unwrap();
            assert_eq!(
                batches::header(&client.batches(&topic, 0, offset)[0]).max_timestamp,
                now + 9,
                "{codec:?}"
            );
        }
    }
}

#[test]
fn a_partition_named_twice() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 1, &[]);
    let twice = request(&topic, ["a", "b"].map(|value| (0, batches::of(&[value]))));
    // Kafka drops the first batch without a word.
    let (results, values): (&[_], &[_]) = match client.kind {
        Kind::Klamm => (&[Ok(0), Ok(1)], &["a", "b"]),
        Kind::Kafka => (&[Ok(0)], &["b"]),
    };
    assert_eq!(offsets(&client.call(&twice)), results);
    assert_eq!(client.values(&topic, 0, 0), values);
}

#[test]
fn records_are_served_whether_or_not_the_topic_syncs() {
    let (_broker, mut client) = start();
    let topic = client.create_topic("topic", 1, &[]);
    let settings = ["1000", "1", "2", "9223372036854775807", "1"];
    for (offset, every) in (0..).zip(settings) {
        client
            .alter(TOPIC, &topic.name, (SET, "flush.messages", Some(every)))
            .unwrap();
        assert_eq!(client.produce(&topic, 0, batches::of(&[every])), Ok(offset));
        assert_eq!(client.values(&topic, 0, 0), settings[..=offset as usize]);
    }
}
