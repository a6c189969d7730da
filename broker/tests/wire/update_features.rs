//! UpdateFeatures. No test here changes a level, since other tests share a Kafka.

use kafka_protocol::messages::update_features_request::FeatureUpdateKey;

use crate::prelude::*;

const METADATA: &str = "metadata.version";
const ELIGIBLE_LEADERS: &str = "eligible.leader.replicas.version";

pub fn request(levels: &[(&str, i16)]) -> UpdateFeaturesRequest {
    let updates = levels.iter().map(|(feature, level)| {
        FeatureUpdateKey::default()
            .with_feature(text(feature))
            .with_max_version_level(*level)
    });
    UpdateFeaturesRequest::default().with_feature_updates(updates.collect())
}

every_version!(UpdateFeatures, 0..=2, |client, version| {
    let response = client.call_at(version, &request(&[(ELIGIBLE_LEADERS, 1)]));
    assert_eq!(outcome(response.error_code), Ok(()));
    let results = response.results.iter();
    let results = results.map(|each| (each.feature.as_str(), outcome(each.error_code)));
    assert!(results.eq((version < 2).then_some((ELIGIBLE_LEADERS, Ok(())))));

    for bad in [
        (METADATA, 1000),
        (METADATA, 32),
        (METADATA, -1),
        ("no.such", 1),
    ] {
        let response = client.call_at(version, &request(&[(ELIGIBLE_LEADERS, 1), bad]));
        assert_eq!(outcome(response.error_code), Err(InvalidUpdateVersion));
        assert!(response.error_message.unwrap().contains(bad.0), "{bad:?}");
        assert!(response.results.is_empty());
    }
});

#[test]
fn an_unknown_type_of_upgrade_is_refused() {
    let (_broker, mut client) = start();
    let mut request = request(&[(METADATA, 33)]);
    request.feature_updates[0].upgrade_type = 9;
    let response = client.call(&request);
    assert_eq!(outcome(response.error_code), Err(InvalidUpdateVersion));
}

#[test]
fn klamm_cannot_do_without_eligible_leader_replicas() {
    let (_broker, mut client) = start();
    let mut request = request(&[(ELIGIBLE_LEADERS, 0)]).with_validate_only(true);
    request.feature_updates[0].upgrade_type = 2;
    let expected = match client.kind {
        Kind::Kafka => Ok(()),
        Kind::Klamm => Err(InvalidUpdateVersion),
    };
    assert_eq!(outcome(client.call(&request).error_code), expected);
}
