//! What the handlers that describe the cluster and its topics have in common.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{BrokerId, TopicName};
use klamm_controller::{Broker, Endpoint, Topic, names};

use super::RequestContext;

// Without an authorizer anyone may do anything. Each bit is one of Kafka's ACL operations.
/// Read, write, create, delete, alter, describe, describe configs and alter configs.
pub const TOPIC_OPERATIONS: i32 = 0b0_1101_1111_1000;
/// Create, alter, describe, cluster action, describe configs, alter configs and idempotent write.
pub const CLUSTER_OPERATIONS: i32 = 0b1_1111_1010_0000;
const OPERATIONS_NOT_ASKED_FOR: i32 = i32::MIN;

pub fn operations_if(asked: bool, operations: i32) -> i32 {
    if asked {
        operations
    } else {
        OPERATIONS_NOT_ASKED_FOR
    }
}

/// The brokers that have the listener which the request came in on, each with its address there.
pub fn reachable_brokers(context: &RequestContext) -> impl Iterator<Item = (&Broker, &Endpoint)> {
    let brokers = context.image.brokers();
    brokers.filter_map(|broker| Some((broker, broker.endpoint(&context.listener)?)))
}

/// Any broker takes admin requests, so each names itself as the controller.
pub fn controller_id(context: &RequestContext) -> BrokerId {
    BrokerId(context.settings.node_id)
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
