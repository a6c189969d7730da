//! ApiVersions.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use bytes::Buf;
use kafka_protocol::protocol::Decodable;

use crate::client::{encode, framed};
use crate::coverage::COVERED;
use crate::prelude::*;

pub fn request() -> ApiVersionsRequest {
    ApiVersionsRequest::default()
        .with_client_software_name(text("wire"))
        .with_client_software_version(text("1.0"))
}

fn ranges(response: &ApiVersionsResponse) -> BTreeMap<i16, RangeInclusive<i16>> {
    let apis = response.api_keys.iter();
    apis.map(|api| (api.api_key, api.min_version..=api.max_version))
        .collect()
}

every_version!(ApiVersions, 0..=5, |client, version| {
    let response = client.call_at(version, &request());
    assert_eq!(outcome(response.error_code), Ok(()));
    assert_eq!(response.throttle_time_ms, 0);

    let mut covered: BTreeMap<_, _> = COVERED.map(|api| (api.key as i16, api.versions)).into();
    // Older librdkafka stops compressing unless Produce starts at 0. `produce` tests that those versions are refused.
    let produce = covered.get_mut(&(ApiKey::Produce as i16)).unwrap();
    *produce = 0..=*produce.end();

    let mut advertised = ranges(&response);
    assert_eq!(advertised.len(), response.api_keys.len());
    if client.kind == Kind::Kafka {
        advertised.retain(|key, _| covered.contains_key(key));
    }
    assert_eq!(advertised, covered);
});

#[test]
fn a_newer_version_gets_the_range_in_the_oldest_layout_and_may_try_again() {
    let (_broker, mut client) = start();
    for version in [6, i16::MAX] {
        let mut payload = encode(5, 77, &request());
        payload[2..4].copy_from_slice(&version.to_be_bytes());
        client.write(&framed(&payload));

        let mut frame = client.read_frame().unwrap();
        assert_eq!(frame.get_i32(), 77);
        let response = ApiVersionsResponse::decode(&mut frame, 0).unwrap();
        assert!(frame.is_empty());
        assert_eq!(outcome(response.error_code), Err(UnsupportedVersion));
        assert_eq!(
            ranges(&response),
            [(ApiKey::ApiVersions as i16, 0..=5)].into()
        );
    }
    assert_eq!(outcome(client.call(&request()).error_code), Ok(()));
}

#[test]
fn the_software_name_and_version_must_be_plain_words() {
    let (_broker, mut client) = start();
    for bad in ["", "two words", "-dash", "dot.", "line\nbreak"] {
        let bad_name = request().with_client_software_name(text(bad));
        let bad_version = request().with_client_software_version(text(bad));
        for request in [bad_name, bad_version] {
            assert_eq!(
                outcome(client.call_at(3, &request).error_code),
                Err(InvalidRequest),
                "{bad:?}"
            );
        }
    }
}

#[test]
fn a_client_that_expects_another_cluster_or_node_is_told_to_start_over() {
    let (_broker, mut client) = start();
    let cluster = client.call(&DescribeClusterRequest::default());
    let (ours, node) = (cluster.cluster_id.as_str(), cluster.brokers[0].broker_id.0);
    for (cluster_id, node_id, expected) in [
        (Some(ours), node, Ok(())),
        (Some(ours), node + 1, Err(RebootstrapRequired)),
        (Some("another"), node, Err(RebootstrapRequired)),
        (Some(ours), -1, Err(InvalidRequest)),
        (None, node, Err(InvalidRequest)),
    ] {
        let request = request()
            .with_cluster_id(cluster_id.map(text))
            .with_node_id(node_id);
        assert_eq!(
            outcome(client.call(&request).error_code),
            expected,
            "{cluster_id:?} {node_id}"
        );
    }
}

#[test]
fn finalized_features_are_supported_ones() {
    let (_broker, mut client) = start();
    let response = client.call(&request());
    assert!(response.finalized_features_epoch >= 0);
    let mut levels = BTreeMap::new();
    for feature in &response.finalized_features {
        let supported = response
            .supported_features
            .iter()
            .find(|s| s.name == feature.name)
            .unwrap();
        assert!(
            (supported.min_version..=supported.max_version).contains(&feature.max_version_level)
        );
        levels.insert(feature.name.as_str(), feature.max_version_level);
    }
    assert_eq!(levels["metadata.version"], 33);
    // Level 2 would switch the Java producer to a transaction protocol that Klamm does not serve.
    let transactions = levels.get("transaction.version").copied();
    assert_eq!(transactions, (client.kind == Kind::Kafka).then_some(2));

    // Clients before version 4 fail on a feature whose range starts at 0.
    let old = client.call_at(3, &request());
    assert!(
        old.supported_features
            .iter()
            .all(|feature| feature.min_version > 0)
    );
}
