//! JoinGroup, versions 0 to 9. It is answered when the group's other members have joined too.

use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};
use klamm_coordinator::groups::Request;

use super::RequestContext;
use super::groups::{ask_patiently, member, response};

pub async fn handle(context: &RequestContext, mut request: JoinGroupRequest) -> JoinGroupResponse {
    // The refusal that a parked join keeps at hand names the member, and must not pin the frame.
    request.member_id = request.member_id.to_string().into();
    let request = Request::Join(request, member(context));
    response!(Join, ask_patiently(context, request).await)
}
