//! SyncGroup, versions 0 to 5. It is answered when the leader's assignment is committed.

use kafka_protocol::ResponseError::InconsistentGroupProtocol;
use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};
use klamm_coordinator::groups::Request;

use super::RequestContext;
use super::groups::{ask_patiently, response};

const FIRST_VERSION_WITH_PROTOCOL: i16 = 5;

pub async fn handle(context: &RequestContext, request: SyncGroupRequest) -> SyncGroupResponse {
    let names_protocol = request.protocol_type.is_some() && request.protocol_name.is_some();
    if context.version >= FIRST_VERSION_WITH_PROTOCOL && !names_protocol {
        return SyncGroupResponse::default().with_error_code(InconsistentGroupProtocol.code());
    }
    response!(Sync, ask_patiently(context, Request::Sync(request)).await)
}
