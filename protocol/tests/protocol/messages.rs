//! The hand-written Produce and Fetch code, byte for byte against `kafka-protocol`.

use bytes::Bytes;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{ProduceRequest, TopicName, fetch_response, produce_response};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, StrBytes};
use klamm_protocol::batch::{RecordError, RecordFault};
use klamm_protocol::frame::{self, DecodeError, EncodeError};
use klamm_protocol::{Endpoint, ErrorCode, Leader, TopicRef, fetch, produce};
use proptest::prelude::*;
use uuid::Uuid;

use crate::frames::encoded;
use crate::{Damage, seeded};

const ID: Uuid = Uuid::from_u128(0x0102_0304);
const LEADER: Leader = Leader { id: 2, epoch: 8 };
const ENDPOINT: Endpoint = Endpoint {
    node_id: 2,
    host: "two",
    port: 9092,
    rack: Some("b"),
};

fn name() -> TopicName {
    StrBytes::from("orders").into()
}

fn topic_at(version: i16) -> TopicRef<'static> {
    if version >= 13 {
        TopicRef::Id(ID)
    } else {
        TopicRef::Name("orders")
    }
}

fn their_frame(response: &(impl Encodable + HeaderVersion), version: i16) -> Vec<u8> {
    let mut out = Vec::new();
    frame::encode_response(&mut out, 77, version, response).unwrap();
    out
}

fn produce_request() -> ProduceRequest {
    let partition = |index, records| {
        PartitionProduceData::default()
            .with_index(index)
            .with_records(records)
    };
    let topic = TopicProduceData::default()
        .with_name(name())
        .with_topic_id(ID);
    let partitions = vec![
        partition(3, Some(Bytes::from(vec![7; 130]))).with_unknown_tagged_field(5, "tag".into()),
        partition(4, None),
    ];
    ProduceRequest::default()
        .with_transactional_id(Some(StrBytes::from("tx").into()))
        .with_acks(-1)
        .with_timeout_ms(1500)
        .with_topic_data(vec![
            topic.clone(),
            topic.clone().with_partition_data(partitions),
            topic,
        ])
}

fn assert_same(ours: &produce::Request<'_>, theirs: &ProduceRequest, version: i16) {
    assert_eq!(
        ours.transactional_id,
        theirs.transactional_id.as_ref().map(|id| id.as_str())
    );
    assert_eq!(
        (ours.acks, ours.timeout_ms),
        (theirs.acks, theirs.timeout_ms)
    );
    let ours_listed = ours
        .topics()
        .map(|topic| (topic.topic, Vec::from_iter(topic.partitions)));
    let theirs_listed = theirs.topic_data.iter().map(|topic| {
        let partitions = topic
            .partition_data
            .iter()
            .map(|partition| produce::Partition {
                index: partition.index,
                records: partition.records.as_deref().unwrap_or_default(),
            });
        let topic = if version >= 13 {
            TopicRef::Id(topic.topic_id)
        } else {
            TopicRef::Name(&topic.name)
        };
        (topic, Vec::from_iter(partitions))
    });
    assert_eq!(Vec::from_iter(ours_listed), Vec::from_iter(theirs_listed));
    let count: usize = theirs
        .topic_data
        .iter()
        .map(|topic| topic.partition_data.len())
        .sum();
    assert_eq!(ours.partition_count, count);
}

#[test]
fn produce_requests_are_read_at_every_version_and_refused_when_cut() {
    for version in 3..=13 {
        let body = encoded(&produce_request(), version);
        assert_same(
            &produce::Request::parse(&body, version).unwrap(),
            &produce_request(),
            version,
        );
        for length in 0..body.len() {
            assert_eq!(
                produce::Request::parse(&body[..length], version).err(),
                Some(DecodeError::Body)
            );
        }
    }
}

#[test]
fn written_produce_requests_match_at_every_version() {
    for version in 3..=13 {
        let head = produce::RequestHead {
            version,
            correlation_id: 77,
            client_id: "app",
            acks: -1,
            timeout_ms: 1500,
        };
        let mut out = Vec::new();
        let mut writer = produce::RequestWriter::begin(&mut out, head, topic_at(version), 1);
        let splice_at = writer.partition(3, &[b"ab", b"c"], 2);
        writer.finish().unwrap();

        let partition = PartitionProduceData::default()
            .with_index(3)
            .with_records(Some("abcde".into()));
        let topic = TopicProduceData::default()
            .with_name(name())
            .with_topic_id(ID);
        let request = produce_request()
            .with_transactional_id(None)
            .with_topic_data(vec![topic.with_partition_data(vec![partition])]);
        let mut theirs = Vec::new();
        frame::encode_request(&mut theirs, 77, "app", version, &request).unwrap();
        assert_eq!(
            [&out[..splice_at], b"de", &out[splice_at..]].concat(),
            theirs
        );
    }
}

#[test]
fn a_produce_request_has_a_limit_on_entries() {
    let outcome = |count: usize| {
        let start = [0xff, 0xff, 0, 1, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0];
        let body = [
            &start[..],
            &(count as i32).to_be_bytes(),
            &vec![0; 8 * count],
        ]
        .concat();
        produce::Request::parse(&body, 3).map(|request| request.partition_count)
    };
    assert_eq!(outcome(produce::MAX_ENTRIES), Ok(produce::MAX_ENTRIES));
    assert_eq!(
        outcome(produce::MAX_ENTRIES + 1),
        Err(DecodeError::TooManyEntries)
    );
}

#[test]
fn produce_responses_match_at_every_version() {
    use produce::PartitionResponse;
    use produce_response::*;
    for version in 3..=13 {
        let mut ours = Vec::new();
        let mut writer = produce::ResponseWriter::begin(&mut ours, 77, version, 2);
        writer.topic(topic_at(version), 0);
        writer.topic(topic_at(version), 2);
        writer.partition(&PartitionResponse {
            log_append_time_ms: 99,
            ..PartitionResponse::appended(1, 500, 20)
        });
        writer.partition(&PartitionResponse {
            record_errors: &[RecordError {
                index: 6,
                fault: RecordFault::NoKey,
            }],
            error_message: Some("refused"),
            current_leader: Some(LEADER),
            ..PartitionResponse::failed(2, ErrorCode::InvalidRecord)
        });
        writer.finish(12, &[ENDPOINT]).unwrap();

        let appended = PartitionProduceResponse::default()
            .with_index(1)
            .with_base_offset(500)
            .with_log_append_time_ms(99)
            .with_log_start_offset(20);
        let record_error = BatchIndexAndErrorMessage::default()
            .with_batch_index(6)
            .with_batch_index_error_message(Some(RecordFault::NoKey.to_string().into()));
        let failed = PartitionProduceResponse::default()
            .with_index(2)
            .with_error_code(87)
            .with_base_offset(-1)
            .with_record_errors(vec![record_error])
            .with_error_message(Some("refused".into()))
            .with_current_leader(
                LeaderIdAndEpoch::default()
                    .with_leader_id(2.into())
                    .with_leader_epoch(8),
            );
        let topic = TopicProduceResponse::default()
            .with_name(name())
            .with_topic_id(ID);
        let endpoint = NodeEndpoint::default()
            .with_node_id(2.into())
            .with_host("two".into());
        let theirs = ProduceResponse::default()
            .with_responses(vec![
                topic.clone(),
                topic.with_partition_responses(vec![appended, failed]),
            ])
            .with_throttle_time_ms(12)
            .with_node_endpoints(vec![endpoint.with_port(9092).with_rack(Some("b".into()))]);
        assert_eq!(ours, their_frame(&theirs, version), "version {version}");
    }
}

fn our_fetch_response(version: i16, records: &[u8]) -> Vec<u8> {
    use fetch::*;
    let mut out = Vec::new();
    let head = ResponseHead {
        throttle_time_ms: 12,
        error: None,
        session_id: 31,
    };
    let mut writer = ResponseWriter::begin(&mut out, 77, version, head, 2);
    writer.topic(topic_at(version), 2);
    let records_at = writer.partition(&PartitionResponse {
        high_watermark: 90,
        last_stable_offset: 80,
        log_start_offset: 10,
        aborted_transactions: Some(&[AbortedTransaction {
            producer_id: 4,
            first_offset: 15,
        }]),
        records_bytes: records.len(),
        ..PartitionResponse::new(1)
    });
    writer.partition(&PartitionResponse {
        error: Some(ErrorCode::FencedLeaderEpoch),
        preferred_read_replica: Some(3),
        diverging_epoch: Some(DivergingEpoch {
            epoch: 6,
            end_offset: 44,
        }),
        current_leader: Some(LEADER),
        ..PartitionResponse::new(2)
    });
    writer.topic(topic_at(version), 0);
    writer.finish(&[ENDPOINT]).unwrap();
    [&out[..records_at], records, &out[records_at..]].concat()
}

#[test]
fn fetch_responses_match_at_every_version() {
    use fetch_response::*;
    let records = Bytes::from(vec![7; 200]);
    for version in 4..=18 {
        let read = PartitionData::default()
            .with_partition_index(1)
            .with_high_watermark(90)
            .with_last_stable_offset(80)
            .with_log_start_offset(10)
            .with_aborted_transactions(Some(vec![
                AbortedTransaction::default()
                    .with_producer_id(4.into())
                    .with_first_offset(15),
            ]))
            .with_records(Some(records.clone()));
        let failed = PartitionData::default()
            .with_partition_index(2)
            .with_error_code(74)
            .with_high_watermark(-1)
            .with_aborted_transactions(None)
            .with_preferred_read_replica(if version >= 11 { 3 } else { -1 }.into())
            .with_diverging_epoch(EpochEndOffset::default().with_epoch(6).with_end_offset(44))
            .with_current_leader(
                LeaderIdAndEpoch::default()
                    .with_leader_id(2.into())
                    .with_leader_epoch(8),
            )
            .with_records(Some(Bytes::new()));
        let topic = FetchableTopicResponse::default()
            .with_topic(name())
            .with_topic_id(ID);
        let endpoint = NodeEndpoint::default()
            .with_node_id(2.into())
            .with_host("two".into());
        let theirs = FetchResponse::default()
            .with_throttle_time_ms(12)
            .with_session_id(if version >= 7 { 31 } else { 0 })
            .with_responses(vec![
                topic.clone().with_partitions(vec![read, failed]),
                topic,
            ])
            .with_node_endpoints(vec![endpoint.with_port(9092).with_rack(Some("b".into()))]);
        assert_eq!(
            our_fetch_response(version, &records),
            their_frame(&theirs, version),
            "version {version}"
        );
    }
}

#[test]
fn a_fetch_response_past_2_gib_is_an_error() {
    let mut out = Vec::new();
    let mut writer =
        fetch::ResponseWriter::begin(&mut out, 1, 4, fetch::ResponseHead::default(), 1);
    writer.topic(topic_at(4), 1);
    writer.partition(&fetch::PartitionResponse {
        records_bytes: i32::MAX as usize,
        ..fetch::PartitionResponse::new(0)
    });
    assert!(matches!(writer.finish(&[]), Err(EncodeError::TooLarge(_))));
    assert!(out.is_empty());
}

proptest! {
    #![proptest_config(seeded(5000))]

    #[test]
    fn a_damaged_produce_request_is_read_as_kafka_protocol_reads_it(version in 3..=13_i16, damage in Damage::any()) {
        let body = Bytes::from(damage.apply(&encoded(&produce_request(), version)));
        match (produce::Request::parse(&body, version), ProduceRequest::decode(&mut body.clone(), version)) {
            (Ok(ours), Ok(theirs)) => assert_same(&ours, &theirs, version),
            // Kafka and we take any negative length for null; `kafka-protocol` takes only -1.
            (Ok(_), Err(error)) => prop_assert!(error.to_string().contains("negative"), "{error}"),
            (Err(_), theirs) => prop_assert!(theirs.is_err()),
        }
    }
}
