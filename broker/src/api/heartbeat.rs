//! Heartbeat, versions 0 to 4.

use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};
use klamm_coordinator::groups::Request;

use super::RequestContext;
use super::groups::{ask, response};

pub async fn handle(context: &RequestContext, request: HeartbeatRequest) -> HeartbeatResponse {
    response!(Heartbeat, ask(context, Request::Heartbeat(request)).await)
}
