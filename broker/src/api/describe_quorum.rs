//! DescribeQuorum, versions 0 to 2: the controllers and brokers, as the active controller sees them.
//!
//! Raft numbers its entries from 1, so the index of the last is also Kafka's offset after the last.

use kafka_protocol::ResponseError::UnknownTopicOrPartition;
use kafka_protocol::messages::describe_quorum_response::{
    Listener, Node, PartitionData, ReplicaState, TopicData,
};
use kafka_protocol::messages::{BrokerId, DescribeQuorumRequest, DescribeQuorumResponse};
use klamm_controller::{QuorumStatus, ReplicaStatus, names};

use super::RequestContext;

const FIRST_VERSION_WITH_NODES: i16 = 2;
const UNKNOWN_TIME: i64 = -1;

pub async fn handle(
    context: &RequestContext,
    request: DescribeQuorumRequest,
) -> DescribeQuorumResponse {
    let is_metadata_log = matches!(&request.topics[..], [topic]
        if topic.topic_name.as_str() == names::METADATA_LOG
            && matches!(&topic.partitions[..], [only] if only.partition_index == 0));
    if !is_metadata_log {
        let unknown = PartitionData::default()
            .with_error_code(UnknownTopicOrPartition.code())
            .with_error_message(Some("Only the metadata log has a quorum.".into()));
        return for_each_partition(request, &unknown);
    }
    let status = match context.controller.describe_quorum().await {
        Ok(status) => status,
        Err(refusal) => {
            return DescribeQuorumResponse::default()
                .with_error_code(refusal.error.code())
                .with_error_message(Some(refusal.message.into()));
        }
    };
    let response = for_each_partition(request, &describe(context, &status));
    if context.version < FIRST_VERSION_WITH_NODES {
        return response;
    }
    let nodes = status.voters.iter().map(|voter| node(context, voter));
    response.with_nodes(nodes.collect())
}

fn for_each_partition(
    request: DescribeQuorumRequest,
    answer: &PartitionData,
) -> DescribeQuorumResponse {
    let topics = request.topics.into_iter().map(|topic| {
        let indexes = topic.partitions.iter().map(|each| each.partition_index);
        let partitions = indexes.map(|index| answer.clone().with_partition_index(index));
        TopicData::default()
            .with_partitions(partitions.collect())
            .with_topic_name(topic.topic_name)
    });
    DescribeQuorumResponse::default().with_topics(topics.collect())
}

fn describe(context: &RequestContext, status: &QuorumStatus) -> PartitionData {
    let now_ms = context.core.wall_clock_ms();
    let time = |ago: Option<u64>| ago.map_or(UNKNOWN_TIME, |ms| now_ms.saturating_sub_unsigned(ms));
    let replica = |replica: &ReplicaStatus| {
        let state = ReplicaState::default()
            .with_replica_id(BrokerId(replica.node_id))
            .with_log_end_offset(replica.log_end_offset as i64)
            .with_last_fetch_timestamp(time(replica.last_heard_ms_ago))
            .with_last_caught_up_timestamp(time(replica.last_caught_up_ms_ago));
        match context.version >= FIRST_VERSION_WITH_NODES {
            true => state.with_replica_directory_id(replica.directory_id),
            false => state,
        }
    };
    PartitionData::default()
        .with_leader_id(BrokerId(status.leader_id))
        .with_leader_epoch(status.term as i32)
        .with_high_watermark(status.high_watermark as i64)
        .with_current_voters(status.voters.iter().map(replica).collect())
        .with_observers(status.observers.iter().map(replica).collect())
}

fn node(context: &RequestContext, voter: &ReplicaStatus) -> Node {
    let listeners = voter.address.iter().map(|(host, port)| {
        Listener::default()
            .with_name(context.settings.controller_listener_name().into())
            .with_host(host.clone().into())
            .with_port(*port)
    });
    Node::default()
        .with_node_id(BrokerId(voter.node_id))
        .with_listeners(listeners.collect())
}
