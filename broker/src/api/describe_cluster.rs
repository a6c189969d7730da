//! DescribeCluster, versions 0 to 2.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{BrokerId, DescribeClusterRequest, DescribeClusterResponse};

use super::RequestContext;
use super::listing::{self, CLUSTER_OPERATIONS, operations_if};

const BROKER_ENDPOINT: i8 = 1;
const CONTROLLER_ENDPOINT: i8 = 2;

pub async fn handle(
    context: &RequestContext,
    request: DescribeClusterRequest,
) -> DescribeClusterResponse {
    if request.endpoint_type != BROKER_ENDPOINT {
        let error = match request.endpoint_type {
            CONTROLLER_ENDPOINT => ResponseError::MismatchedEndpointType,
            _ => ResponseError::UnsupportedEndpointType,
        };
        let message = format!(
            "This is a broker's endpoint, type {BROKER_ENDPOINT}, and the request is for type {}.",
            request.endpoint_type
        );
        return DescribeClusterResponse::default()
            .with_error_code(error.code())
            .with_error_message(Some(message.into()));
    }
    let brokers = listing::registered_brokers(context)
        .filter(|(broker, _)| request.include_fenced_brokers || !broker.is_fenced);
    let brokers = brokers.map(|(broker, endpoint)| {
        DescribeClusterBroker::default()
            .with_broker_id(BrokerId(broker.id))
            .with_host(endpoint.host.clone().into())
            .with_port(endpoint.port.into())
            .with_rack(broker.rack.clone().map(Into::into))
            .with_is_fenced(broker.is_fenced)
    });
    DescribeClusterResponse::default()
        .with_cluster_id(context.image.cluster_id().to_owned().into())
        .with_controller_id(listing::controller_id(context))
        .with_brokers(brokers.collect())
        .with_cluster_authorized_operations(operations_if(
            request.include_cluster_authorized_operations,
            CLUSTER_OPERATIONS,
        ))
}
