//! A valid request for every version of every API, to be cut and mutated.

use kafka_protocol::protocol::Request;

use crate::batches::Codec;
use crate::client::{decode, encode};
use crate::coverage::COVERED;
use crate::describe_configs::TOPIC;
use crate::groups::*;
use crate::incremental_alter_configs::SET;
use crate::prelude::*;
use crate::*;

pub struct Sample {
    pub key: ApiKey,
    pub version: i16,
    /// Whether this is the API's oldest or newest version.
    pub outermost: bool,
    pub payload: Vec<u8>,
    /// Asserts that a frame is a well-formed response at a version.
    pub check_response: CheckResponse,
}

type CheckResponse = fn(Bytes, i16);

pub fn all(client: &mut Client) -> Vec<Sample> {
    let topic = client.create_topic("t", 2, &[]);
    client.group("g");
    let node = client.node_id();
    let mut samples = Vec::new();
    for api in COVERED {
        for version in api.versions.clone() {
            let outermost = [api.versions.start(), api.versions.end()].contains(&&version);
            let (payload, check_response) = exchange(api.key, version, &topic, node);
            samples.push(Sample {
                key: api.key,
                version,
                outermost,
                payload,
                check_response,
            });
        }
    }
    samples
}

fn exchange(key: ApiKey, version: i16, topic: &Topic, node: BrokerId) -> (Vec<u8>, CheckResponse) {
    fn bytes<R: Request>(version: i16, request: R) -> (Vec<u8>, CheckResponse) {
        (encode(version, 1, &request), |frame, version| {
            _ = decode::<R>(frame, version)
        })
    }
    let (name, setting, value) = (topic.name.as_str(), "segment.ms", "7200000");
    let group = GroupId(text("g"));
    match key {
        ApiKey::Produce => bytes(
            version,
            produce::request(topic, [(0, batches::timed_in(Codec::Lz4, &[1 << 40]))]),
        ),
        // The unknown partition keeps a mutated wait from parking the request.
        ApiKey::Fetch => (
            encode(version, 1, &fetch::request(topic, &[(0, 0), (1 << 20, 0)])),
            |frame, version| {
                fetch::assert_codes_are_known_to_consumers(&decode::<FetchRequest>(frame, version))
            },
        ),
        ApiKey::ListOffsets => bytes(version, list_offsets::request(topic, &[(0, 0), (1, -1)])),
        ApiKey::Metadata => bytes(
            version,
            metadata::request(&[name]).with_allow_auto_topic_creation(version < 4),
        ),
        ApiKey::FindCoordinator => bytes(version, find_coordinator::request(version, 0)),
        ApiKey::OffsetCommit => bytes(version, offset_commit::request(&group, topic, &[(0, 1)])),
        ApiKey::OffsetFetch => bytes(
            version,
            offset_fetch::request(version, &group, Some((topic, &[0]))),
        ),
        ApiKey::OffsetDelete => bytes(version, offset_delete::request(&group, topic, 0)),
        // A member that is not known is answered at once.
        ApiKey::JoinGroup => bytes(
            version,
            join_group::request(&group).with_member_id(text("m")),
        ),
        ApiKey::SyncGroup => bytes(
            version,
            sync_group::request(&group, &[(text("m"), "bytes")]),
        ),
        ApiKey::Heartbeat => bytes(version, HeartbeatRequest::default().with_group_id(group)),
        ApiKey::LeaveGroup => bytes(version, leave_group::request(version, &group, "m")),
        ApiKey::DescribeGroups => bytes(version, describe_groups::request(&[&group])),
        ApiKey::ListGroups => bytes(version, ListGroupsRequest::default()),
        ApiKey::DeleteGroups => bytes(version, delete_groups::request(&[&group])),
        ApiKey::ConsumerGroupHeartbeat => {
            bytes(version, crate::consumer_groups::joining(&group, "m", topic))
        }
        ApiKey::ConsumerGroupDescribe => {
            bytes(version, crate::consumer_groups::describe::request(&group))
        }
        ApiKey::ApiVersions => bytes(version, api_versions::request()),
        // Only validated, as a mutated count may well ask for thousands of partitions.
        ApiKey::CreateTopics => {
            let topics = vec![
                create_topics::topic("a", 1, &[(setting, value)]),
                create_topics::assigned("b", &[(0, &[node])]),
            ];
            bytes(
                version,
                create_topics::request(topics).with_validate_only(true),
            )
        }
        ApiKey::CreatePartitions => bytes(
            version,
            create_partitions::request(name, 3, Some(&[&[node]])).with_validate_only(true),
        ),
        ApiKey::DeleteTopics if version < 6 => bytes(version, delete_topics::by_names(&["absent"])),
        ApiKey::DeleteTopics => bytes(
            version,
            delete_topics::request(&[(Some("absent"), Uuid::nil())]),
        ),
        ApiKey::DeleteRecords => bytes(version, delete_records::request(topic, &[(1, 0)])),
        ApiKey::InitProducerId => bytes(version, init_producer_id::request()),
        ApiKey::OffsetForLeaderEpoch => bytes(
            version,
            offset_for_leader_epoch::request(topic, &[(0, 0, 0)]),
        ),
        ApiKey::DescribeConfigs => bytes(
            version,
            describe_configs::request(TOPIC, name, Some(&[setting])),
        ),
        ApiKey::AlterConfigs => bytes(
            version,
            alter_configs::request(TOPIC, name, &[(setting, Some(value))]),
        ),
        ApiKey::IncrementalAlterConfigs => bytes(
            version,
            incremental_alter_configs::request(TOPIC, name, &[(SET, setting, Some(value))]),
        ),
        ApiKey::DescribeCluster => bytes(version, DescribeClusterRequest::default()),
        ApiKey::ListConfigResources => bytes(
            version,
            ListConfigResourcesRequest::default()
                .with_resource_types(vec![TOPIC; version as usize]),
        ),
        ApiKey::DescribeTopicPartitions => bytes(
            version,
            describe_topic_partitions::request(&[name], Some((name, 1))),
        ),
        ApiKey::ElectLeaders => bytes(version, elect_leaders::request(&[(name, &[0, 1])])),
        ApiKey::DescribeQuorum => bytes(version, describe_quorum::request()),
        ApiKey::UpdateFeatures => bytes(
            version,
            update_features::request(&[("metadata.version", 33)]),
        ),
        ApiKey::UnregisterBroker => bytes(version, unregister_broker::request(node.0 + 1)),
        _ => panic!("{key:?} needs a sample"),
    }
}
