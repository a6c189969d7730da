//! SyncGroup, versions 0 to 5. It is answered when the leader's assignment is committed.

use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};
use klamm_coordinator::groups::Request;

use super::RequestContext;
use super::groups::{ask_patiently, response};

pub async fn handle(context: &RequestContext, request: SyncGroupRequest) -> SyncGroupResponse {
    response!(Sync, ask_patiently(context, Request::Sync(request)).await)
}
