//! The features that this release has.

use std::ops::RangeInclusive;

use crate::FeatureRange;

/// Each with its levels. A new cluster takes the highest, and a broker that cannot run at the
/// cluster's level is refused.
pub const SUPPORTED_FEATURES: &[(&str, RangeInclusive<i16>)] = &[
    ("eligible.leader.replicas.version", 1..=1),
    // Level 1 has the consumer protocol.
    ("group.version", 0..=1),
    // The layout of the records and messages that nodes give each other.
    ("klamm.format.version", 1..=1),
    // Tells Kafka's tools that this is a 4.4 cluster.
    ("metadata.version", 33..=33),
];

/// For a [`crate::Registration`].
pub fn supported_features() -> Vec<FeatureRange> {
    let ranges = (SUPPORTED_FEATURES.iter()).map(|(name, levels)| FeatureRange {
        name: (*name).to_owned(),
        lowest: *levels.start(),
        highest: *levels.end(),
    });
    ranges.collect()
}

/// A node that has never heard of a feature can only run with it off.
pub(crate) fn levels(ranges: &[FeatureRange], name: &str) -> RangeInclusive<i16> {
    let range = ranges.iter().find(|range| range.name == name);
    range.map_or(0..=0, |range| range.lowest..=range.highest)
}
