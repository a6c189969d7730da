use bytes::Bytes;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{
    ApiVersionsResponse, CreateTopicsRequest, FetchRequest, FetchResponse, MetadataRequest,
    MetadataResponse, RequestHeader as TheirHeader,
};
use kafka_protocol::protocol::{Encodable, Request, StrBytes};
use klamm_protocol::frame::{self, DecodeError, EncodeError, RequestHeader, SIZE_BYTES};
use klamm_protocol::{ApiKey, versions};
use proptest::prelude::*;

use crate::{Damage, seeded};

pub fn encoded(message: &impl Encodable, version: i16) -> Bytes {
    let mut bytes = Vec::new();
    message.encode(&mut bytes, version).unwrap();
    bytes.into()
}

fn header(api: ApiKey, version: i16) -> Bytes {
    let header = TheirHeader::default()
        .with_request_api_key(api as i16)
        .with_request_api_version(version)
        .with_correlation_id(77)
        .with_client_id(Some("app".into()))
        .with_unknown_tagged_field(9, Bytes::from_static(b"tag"));
    encoded(&header, api.request_header_version(version))
}

#[test]
fn the_table_has_kafkas_ranges() {
    assert!(versions::APIS.is_sorted_by(|a, b| (a.key as i16) < b.key as i16));
    for api in versions::APIS {
        let schema = api.key.valid_versions();
        // Kafka calls InitProducerId 6 unstable, and does not offer it.
        let max = if api.key == ApiKey::InitProducerId {
            5
        } else {
            schema.max
        };
        assert_eq!(
            (api.min_version, api.max_version),
            (schema.min, max),
            "{:?}",
            api.key
        );
        let listed_from = if api.key == ApiKey::Produce {
            0
        } else {
            schema.min
        };
        assert_eq!(api.advertised().min_version, listed_from);
    }
}

#[test]
fn headers_are_read_at_every_version_and_refused_when_cut() {
    for served in versions::APIS {
        for version in served.min_version..=served.max_version {
            let bytes = header(served.key, version);
            let expected = RequestHeader {
                api: served.key,
                version,
                correlation_id: 77,
                client_id: Some("app".into()),
                size_bytes: bytes.len(),
            };
            assert_eq!(
                RequestHeader::parse(&[&bytes[..], b"body"].concat()),
                Ok(expected)
            );
            for length in 0..bytes.len() {
                assert_eq!(
                    RequestHeader::parse(&bytes[..length]),
                    Err(DecodeError::Header)
                );
            }
        }
    }
}

#[test]
fn what_is_not_served_is_told_apart() {
    assert_eq!(
        RequestHeader::parse(&[0, 4, 0, 0, 0, 0, 0, 0]),
        Err(DecodeError::UnknownApi(4))
    );
    for (api, version) in [
        (ApiKey::ApiVersions, 6),
        (ApiKey::Produce, 2),
        (ApiKey::Fetch, -1),
    ] {
        let expected = DecodeError::UnsupportedVersion {
            api,
            version,
            correlation_id: 77,
        };
        assert_eq!(RequestHeader::parse(&header(api, version)), Err(expected));
    }
}

#[test]
fn responses_have_header_tags_except_for_api_versions() {
    let mut out = vec![0xaa];
    frame::encode_response(&mut out, 5, 3, &ApiVersionsResponse::default()).unwrap();
    assert_eq!(out, [0xaa, 0, 0, 0, 12, 0, 0, 0, 5, 0, 0, 1, 0, 0, 0, 0, 0]);

    for (version, header) in [(8, &[0, 0, 0, 5][..]), (9, &[0, 0, 0, 5, 0])] {
        let (mut out, response) = (Vec::new(), MetadataResponse::default());
        frame::encode_response(&mut out, 5, version, &response).unwrap();
        assert_eq!(
            out[SIZE_BYTES..],
            [header, &encoded(&response, version)].concat()
        );
        let frame = Bytes::from(out).slice(SIZE_BYTES..);
        assert_eq!(frame::decode_response(frame, version), Ok((5, response)));
    }
}

#[test]
fn a_response_that_does_not_fit_its_version_leaves_nothing() {
    let mut out = vec![1, 2];
    let outcome =
        frame::encode_response(&mut out, 5, 4, &FetchResponse::default().with_session_id(1));
    assert!(matches!(
        outcome,
        Err(EncodeError::Message { version: 4, .. })
    ));
    assert_eq!(out, [1, 2]);
}

#[test]
fn claimed_lengths_are_not_believed() {
    let decode =
        |body: Vec<u8>, version| frame::decode_request::<MetadataRequest>(body.into(), version);
    assert_eq!(
        decode(vec![0x7f, 0xff, 0xff, 0xff], 1),
        Err(DecodeError::Body)
    );
    assert_eq!(
        decode(vec![0xff, 0xff, 0xff, 0xff, 0x07], 9),
        Err(DecodeError::Body)
    );
    assert_eq!(
        decode(vec![1, 0, 0, 0, 0xff, 0xff, 0xff, 0xff, 0x0f], 9),
        Err(DecodeError::Body)
    );

    let empty_names =
        |count: usize| [&(count as i32).to_be_bytes()[..], &vec![0; 2 * count]].concat();
    assert_eq!(
        decode(empty_names(100_000), 1)
            .unwrap()
            .topics
            .unwrap()
            .len(),
        100_000
    );
    let too_many = Some(DecodeError::TooManyEntries);
    assert_eq!(
        decode(empty_names(frame::MAX_REQUEST_FIELDS + 1), 1).err(),
        too_many
    );
    let with_600_000_tags = [&[1, 0, 0, 0, 0xc0, 0xcf, 0x24][..], &vec![0; 1_200_000]].concat();
    assert_eq!(decode(with_600_000_tags, 9).err(), too_many);
}

fn fetch() -> FetchRequest {
    let topic = FetchTopic::default().with_partitions(vec![FetchPartition::default(); 2]);
    FetchRequest::default()
        .with_topics(vec![topic])
        .with_cluster_id(Some("cluster".into()))
}

fn create_topics() -> CreateTopicsRequest {
    let config = CreatableTopicConfig::default().with_name("retention.ms".into());
    let topic = CreatableTopic::default().with_name(StrBytes::from("orders").into());
    CreateTopicsRequest::default().with_topics(vec![topic.with_configs(vec![config])])
}

/// The limits must change nothing about how a small frame is read.
fn check_damaged<T: Request + PartialEq + std::fmt::Debug>(
    request: &T,
    version: i16,
    damage: &Damage,
) {
    let mut whole = Vec::new();
    frame::encode_request(&mut whole, 1, "app", version, request).unwrap();
    let damaged = Bytes::from(damage.apply(&whole[SIZE_BYTES..]));
    let Ok(header) = RequestHeader::parse(&damaged) else {
        return assert_ne!(damaged, whole[SIZE_BYTES..]);
    };
    let body = damaged.slice(header.size_bytes..);
    let expected = T::decode(&mut body.clone(), version).ok();
    assert_eq!(frame::decode_request::<T>(body, version).ok(), expected);
    assert!(damaged != whole[SIZE_BYTES..] || expected.is_some());
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn damaged_requests_never_panic(fetch_version in 4..=18_i16, create_version in 2..=7_i16, damage in Damage::any()) {
        check_damaged(&fetch(), fetch_version, &damage);
        check_damaged(&create_topics(), create_version, &damage);
    }
}
