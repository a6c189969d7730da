//! The broker settings of Kafka 4.4 that Klamm has no use for. Only their types are checked.

mod coordinators;
mod engine;
mod features;
mod security;

use crate::definition::Definition;

/// Settings that are ignored for one reason.
pub(crate) struct Group {
    pub why: &'static str,
    pub settings: &'static [Definition],
}

pub(crate) use features::REFUSED;

pub(crate) const IGNORED: &[Group] = &[
    engine::CLUSTER,
    engine::FETCHERS,
    engine::THROTTLES,
    engine::STORAGE,
    engine::METADATA_LOG,
    engine::QUEUES,
    engine::BACKLOG,
    engine::THREADS,
    features::UNSTABLE,
    features::METRICS,
    features::COMPACTION,
    features::TIERED_STORAGE,
    coordinators::TRANSACTIONS,
    coordinators::GROUP_ENGINE,
    coordinators::STREAMS_GROUPS,
    coordinators::SHARE_GROUPS,
    security::QUOTAS,
    security::SASL,
    security::TLS,
];

pub(crate) fn definitions() -> impl Iterator<Item = Definition> {
    let ignored = IGNORED.iter().flat_map(|group| {
        group
            .settings
            .iter()
            .map(|definition| definition.ignored(group.why))
    });
    REFUSED.iter().copied().chain(ignored)
}
