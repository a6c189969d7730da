//! ConsumerGroupHeartbeat, versions 0 and 1: all that a member of a consumer group sends.

use kafka_protocol::ResponseError::UnsupportedVersion;
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use klamm_coordinator::groups::Request;

use super::RequestContext;
use super::groups::{ask, has_consumer_protocol, member, response};

pub async fn handle(
    context: &RequestContext,
    request: ConsumerGroupHeartbeatRequest,
) -> ConsumerGroupHeartbeatResponse {
    if !has_consumer_protocol(context) {
        return ConsumerGroupHeartbeatResponse::default()
            .with_error_code(UnsupportedVersion.code());
    }
    let request = Request::ConsumerHeartbeat(request, member(context));
    response!(ConsumerHeartbeat, ask(context, request).await)
}
