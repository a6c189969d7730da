//! The APIs that Klamm serves, at Kafka 4.4's versions. An API is listed here when it works.

use kafka_protocol::messages::api_versions_response::ApiVersion;

use crate::ApiKey;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Api {
    pub key: ApiKey,
    pub min_version: i16,
    pub max_version: i16,
    /// The largest request frame. `socket.request.max.bytes` applies as well.
    pub max_request_bytes: usize,
}

/// For a request that has a few fields.
const SMALL: usize = 128 * 1024;
/// For one that lists topics, partitions or settings: room for over 100,000 partitions.
const LIST: usize = 8 * 1024 * 1024;
/// For one that carries records.
const RECORDS: usize = i32::MAX as usize;

const fn api(key: ApiKey, min_version: i16, max_version: i16, max_request_bytes: usize) -> Api {
    Api {
        key,
        min_version,
        max_version,
        max_request_bytes,
    }
}

/// In order of key, which also puts the busiest first.
pub const APIS: &[Api] = &[
    api(ApiKey::Produce, 3, 13, RECORDS),
    api(ApiKey::Fetch, 4, 18, LIST),
    api(ApiKey::ListOffsets, 1, 11, LIST),
    api(ApiKey::Metadata, 0, 13, LIST),
    api(ApiKey::OffsetCommit, 2, 10, LIST),
    api(ApiKey::OffsetFetch, 1, 10, LIST),
    api(ApiKey::FindCoordinator, 0, 6, LIST),
    api(ApiKey::JoinGroup, 0, 9, LIST),
    api(ApiKey::Heartbeat, 0, 4, SMALL),
    api(ApiKey::LeaveGroup, 0, 5, LIST),
    api(ApiKey::SyncGroup, 0, 5, LIST),
    api(ApiKey::DescribeGroups, 0, 6, LIST),
    api(ApiKey::ListGroups, 0, 5, SMALL),
    api(ApiKey::ApiVersions, 0, 5, SMALL),
    api(ApiKey::CreateTopics, 2, 7, LIST),
    api(ApiKey::DeleteTopics, 1, 6, LIST),
    api(ApiKey::DeleteRecords, 0, 2, LIST),
    api(ApiKey::InitProducerId, 0, 5, SMALL),
    api(ApiKey::OffsetForLeaderEpoch, 2, 4, LIST),
    api(ApiKey::DescribeConfigs, 1, 4, LIST),
    api(ApiKey::AlterConfigs, 0, 2, LIST),
    api(ApiKey::CreatePartitions, 0, 3, LIST),
    api(ApiKey::DeleteGroups, 0, 3, LIST),
    api(ApiKey::ElectLeaders, 0, 2, LIST),
    api(ApiKey::IncrementalAlterConfigs, 0, 1, LIST),
    api(ApiKey::OffsetDelete, 0, 0, LIST),
    api(ApiKey::DescribeQuorum, 0, 2, SMALL),
    api(ApiKey::UpdateFeatures, 0, 2, SMALL),
    api(ApiKey::DescribeCluster, 0, 2, SMALL),
    api(ApiKey::UnregisterBroker, 0, 0, SMALL),
    api(ApiKey::ConsumerGroupHeartbeat, 0, 1, LIST),
    api(ApiKey::ConsumerGroupDescribe, 0, 1, LIST),
    api(ApiKey::ListConfigResources, 0, 1, SMALL),
    api(ApiKey::DescribeTopicPartitions, 0, 0, LIST),
];

/// The API with this key on the wire, if it is served.
#[inline]
pub fn find(key: i16) -> Option<&'static Api> {
    APIS.iter().find(|api| api.key as i16 == key)
}

impl Api {
    #[inline]
    pub fn serves(&self, version: i16) -> bool {
        (self.min_version..=self.max_version).contains(&version)
    }

    /// This API's entry in an ApiVersions response.
    pub fn advertised(&self) -> ApiVersion {
        // Older librdkafka turns compression off unless Produce 0 is listed, so Kafka lists it
        // while refusing it.
        let min_version = if self.key == ApiKey::Produce {
            0
        } else {
            self.min_version
        };
        ApiVersion::default()
            .with_api_key(self.key as i16)
            .with_min_version(min_version)
            .with_max_version(self.max_version)
    }
}
