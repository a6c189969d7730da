//! FindCoordinator, versions 0 to 6.
//!
//! The first live broker is named for every group and transaction, and a client then reports the
//! first API that it misses. librdkafka looks for this API before it will compress with LZ4.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};

use super::{RequestContext, listing};

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;
const FIRST_VERSION_WITH_SEVERAL_KEYS: i16 = 4;

pub async fn handle(
    context: &RequestContext,
    request: FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    let found = find(context, request.key_type);
    if context.version >= FIRST_VERSION_WITH_SEVERAL_KEYS {
        let keys = request.coordinator_keys.into_iter();
        let coordinators = keys.map(|key| found.clone().with_key(key));
        return FindCoordinatorResponse::default().with_coordinators(coordinators.collect());
    }
    FindCoordinatorResponse::default()
        .with_error_code(found.error_code)
        .with_node_id(found.node_id)
        .with_host(found.host)
        .with_port(found.port)
}

fn find(context: &RequestContext, key_type: i8) -> Coordinator {
    let refusal = |error: ResponseError| {
        Coordinator::default()
            .with_error_code(error.code())
            .with_node_id(BrokerId(-1))
            .with_port(-1)
    };
    if !matches!(key_type, GROUP | TRANSACTION) {
        return refusal(ResponseError::InvalidRequest);
    }
    match listing::reachable_brokers(context).next() {
        Some((broker, endpoint)) => Coordinator::default()
            .with_node_id(BrokerId(broker.id))
            .with_host(endpoint.host.clone().into())
            .with_port(endpoint.port.into()),
        None => refusal(ResponseError::CoordinatorNotAvailable),
    }
}
