//! LeaveGroup, versions 0 to 5: one member, and from version 3 several.

use kafka_protocol::messages::{LeaveGroupRequest, LeaveGroupResponse};
use klamm_coordinator::groups::Request;

use super::RequestContext;
use super::groups::{ask, response};

pub async fn handle(context: &RequestContext, request: LeaveGroupRequest) -> LeaveGroupResponse {
    response!(Leave, ask(context, Request::Leave(request)).await)
}
