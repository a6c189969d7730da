//! What the handlers that describe the cluster and its topics have in common.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{BrokerId, TopicName};
use klamm_controller::{Broker, Endpoint, NO_LEADER, Partition, PartitionId, Topic, names};
use klamm_protocol::TopicRef;

use super::RequestContext;
use crate::shard::NO_EPOCH;

// Without an authorizer anyone may do anything. Each bit is one of Kafka's ACL operations.
/// Read, write, create, delete, alter, describe, describe configs and alter configs.
pub const TOPIC_OPERATIONS: i32 = 0b0_1101_1111_1000;
/// Create, alter, describe, cluster action, describe configs, alter configs and idempotent write.
pub const CLUSTER_OPERATIONS: i32 = 0b1_1111_1010_0000;
/// Read, delete, describe, describe configs and alter configs.
pub const GROUP_OPERATIONS: i32 = 0b0_1101_0100_1000;
const OPERATIONS_NOT_ASKED_FOR: i32 = i32::MIN;

pub fn operations_if(asked: bool, operations: i32) -> i32 {
    if asked {
        operations
    } else {
        OPERATIONS_NOT_ASKED_FOR
    }
}

/// The brokers that have the listener which the request came in on, each with its address there.
pub fn registered_brokers(context: &RequestContext) -> impl Iterator<Item = (&Broker, &Endpoint)> {
    let brokers = context.image.brokers();
    brokers.filter_map(|broker| Some((broker, broker.endpoint(&context.listener)?)))
}

/// Those of them that are not fenced.
pub fn reachable_brokers(context: &RequestContext) -> impl Iterator<Item = (&Broker, &Endpoint)> {
    registered_brokers(context).filter(|(broker, _)| !broker.is_fenced)
}

pub fn is_reachable(context: &RequestContext, id: i32) -> bool {
    let broker = context.image.live_broker(id);
    broker.is_some_and(|broker| broker.endpoint(&context.listener).is_some())
}

/// Any broker takes admin requests, so each names itself as the controller while it is in service.
pub fn controller_id(context: &RequestContext) -> BrokerId {
    let brokers = reachable_brokers(context).map(|(broker, _)| broker);
    let own_id = context.settings.node_id;
    let best = brokers.min_by_key(|broker| (broker.is_shutting_down, broker.id != own_id));
    BrokerId(best.map_or(-1, |broker| broker.id))
}

/// The leader, if the client can reach it.
pub fn leader_id(context: &RequestContext, partition: &Partition) -> BrokerId {
    match is_reachable(context, partition.leader) {
        true => BrokerId(partition.leader),
        false => BrokerId(NO_LEADER),
    }
}

/// Those of this broker's partitions that it no longer dares to lead. A broker that is cut off from
/// the controllers and its followers cannot know who leads now. Clients ask only a broker that they
/// are connected to, so if there are any it also hangs up.
pub async fn find_abandoned(
    context: &RequestContext,
    partitions: impl Iterator<Item = PartitionId>,
) -> BTreeSet<PartitionId> {
    let ids = Vec::from_iter(partitions);
    let questions =
        (ids.iter()).map(|id| Ok((context.locate(TopicRef::Id(id.topic), id.index)?, ())));
    let answers = context.ask_partitions(questions, |_, partition, ()| async move {
        partition.led(NO_EPOCH).map(drop)
    });
    let answers = ids.iter().zip(answers.await);
    let refused = answers.filter(|(_, answer)| *answer == Err(ResponseError::NotLeaderOrFollower));
    let abandoned = BTreeSet::from_iter(refused.map(|(id, _)| *id));
    if !abandoned.is_empty() {
        context.client.is_dismissed.set(true);
    }
    abandoned
}

pub fn offline_replicas(context: &RequestContext, partition: &Partition) -> Vec<BrokerId> {
    let is_offline = |id: &i32| partition.damaged.contains(id) || !is_reachable(context, *id);
    let replicas = partition.replicas.iter().copied();
    replicas.filter(is_offline).map(BrokerId).collect()
}

pub fn broker_ids(ids: &[i32]) -> Vec<BrokerId> {
    ids.iter().copied().map(BrokerId).collect()
}

pub fn name_of(topic: &Topic) -> TopicName {
    TopicName(topic.name.to_string().into())
}

/// The error code for a name that no topic has.
pub fn missing_topic_code(name: &str) -> i16 {
    match names::check(name) {
        Ok(()) => ResponseError::UnknownTopicOrPartition.code(),
        Err(refusal) => refusal.error.code(),
    }
}
