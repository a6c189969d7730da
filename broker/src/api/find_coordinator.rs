//! FindCoordinator, versions 0 to 6: the leader of the partition that holds a group.
//!
//! There is no transaction coordinator. The first live broker is named for every transactional id,
//! and a client then reports the first API that it misses.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError::{self, CoordinatorNotAvailable, InvalidRequest};
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;
use klamm_controller::{Image, PartitionId};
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
    let has_several = context.version >= FIRST_VERSION_WITH_SEVERAL_KEYS;
    let keys = match has_several {
        true => request.coordinator_keys,
        false => vec![request.key],
    };
    let ids = match request.key_type {
        GROUP => Ok(leaders(context, &image, GroupCoordinator::TOPIC, &keys).await),
        TRANSACTION => {
            let first = listing::reachable_brokers(context).next();
            Ok(vec![first.map(|(broker, _)| broker.id); keys.len()])
        }
        _ => Err(InvalidRequest),
    };
    let coordinators = keys.into_iter().enumerate().map(|(place, key)| {
        let id = ids.as_ref().map(|ids| ids[place]).map_err(|error| *error);
        let found = id.and_then(|id| describe(context, &image, id).ok_or(CoordinatorNotAvailable));
        found.unwrap_or_else(refusal).with_key(key)
    });
    let mut coordinators = Vec::from_iter(coordinators);
    if has_several {
        return FindCoordinatorResponse::default().with_coordinators(coordinators);
    }
    let found = coordinators.remove(0);
    FindCoordinatorResponse::default()
        .with_error_code(found.error_code)
        .with_node_id(found.node_id)
        .with_host(found.host)
        .with_port(found.port)
}

/// For each key, the leader of its partition.
async fn leaders(
    context: &RequestContext,
    image: &Image,
    topic: &str,
    keys: &[StrBytes],
) -> Vec<Option<i32>> {
    let Some(topic) = image.topic(topic) else {
        return vec![None; keys.len()];
    };
    let count = topic.partitions.len();
    let ids = (keys.iter()).map(|key| PartitionId::new(topic.id, partition_for(key, count)));
    let leader = |id: &PartitionId| topic.partition(id.index).map(|it| it.leader);
    let mut abandoned = BTreeSet::new();
    if !context.controller.has_lease(context.core.now()) {
        let own = (ids.clone()).filter(|id| leader(id) == Some(context.settings.node_id));
        abandoned = listing::find_abandoned(context, own).await;
    }
    Vec::from_iter(ids.map(|id| leader(&id).filter(|_| !abandoned.contains(&id))))
}

fn describe(context: &RequestContext, image: &Image, id: Option<i32>) -> Option<Coordinator> {
    let broker = image.live_broker(id?)?;
    let endpoint = broker.endpoint(&context.listener)?;
    let coordinator = Coordinator::default()
        .with_node_id(BrokerId(broker.id))
        .with_host(endpoint.host.clone().into())
        .with_port(endpoint.port.into());
    Some(coordinator)
}

fn refusal(error: ResponseError) -> Coordinator {
    Coordinator::default()
        .with_error_code(error.code())
        .with_node_id(BrokerId(-1))
        .with_port(-1)
}
