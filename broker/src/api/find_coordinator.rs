//! FindCoordinator, versions 0 to 6: the leader of the partition that holds a group.
//!
//! There is no transaction coordinator. The first live broker is named for every transactional id,
//! and a client then reports the first API that it misses.

use kafka_protocol::ResponseError::{self, CoordinatorNotAvailable, InvalidRequest};
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};
use klamm_controller::Image;
use klamm_coordinator::partition_for;

use super::{RequestContext, listing};
use crate::coordinator::groups::GroupCoordinator;
use crate::coordinator::{Hosted, create_topic};

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;
const FIRST_VERSION_WITH_SEVERAL_KEYS: i16 = 4;

pub async fn handle(
    context: &RequestContext,
    request: FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    if request.key_type == GROUP && context.image.topic(GroupCoordinator::TOPIC).is_none() {
        create_topic::<GroupCoordinator>(context).await;
    }
    let image = context.image();
    let find = |key: &str| find(context, &image, request.key_type, key).unwrap_or_else(refusal);
    if context.version >= FIRST_VERSION_WITH_SEVERAL_KEYS {
        let keys = request.coordinator_keys.into_iter();
        let coordinators = keys.map(|key| find(&key).with_key(key));
        return FindCoordinatorResponse::default().with_coordinators(coordinators.collect());
    }
    let found = find(&request.key);
    FindCoordinatorResponse::default()
        .with_error_code(found.error_code)
        .with_node_id(found.node_id)
        .with_host(found.host)
        .with_port(found.port)
}

fn find(
    context: &RequestContext,
    image: &Image,
    key_type: i8,
    key: &str,
) -> Result<Coordinator, ResponseError> {
    let id = match key_type {
        GROUP => leader_for(image, GroupCoordinator::TOPIC, key),
        TRANSACTION => (listing::reachable_brokers(context).next()).map(|(broker, _)| broker.id),
        _ => return Err(InvalidRequest),
    };
    let broker = (id.and_then(|id| image.live_broker(id))).ok_or(CoordinatorNotAvailable)?;
    let endpoint = (broker.endpoint(&context.listener)).ok_or(CoordinatorNotAvailable)?;
    Ok(Coordinator::default()
        .with_node_id(BrokerId(broker.id))
        .with_host(endpoint.host.clone().into())
        .with_port(endpoint.port.into()))
}

fn leader_for(image: &Image, topic: &str, key: &str) -> Option<i32> {
    let topic = image.topic(topic)?;
    let partition = topic.partition(partition_for(key, topic.partitions.len()))?;
    Some(partition.leader)
}

fn refusal(error: ResponseError) -> Coordinator {
    Coordinator::default()
        .with_error_code(error.code())
        .with_node_id(BrokerId(-1))
        .with_port(-1)
}
