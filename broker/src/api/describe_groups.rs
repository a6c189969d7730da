//! DescribeGroups, versions 0 to 6: classic groups with their members.

use kafka_protocol::messages::{DescribeGroupsRequest, DescribeGroupsResponse};
use klamm_coordinator::groups::Request;

use super::RequestContext;
use super::groups::{ask_each, distinct, response};
use super::listing::{GROUP_OPERATIONS, operations_if};

pub async fn handle(
    context: &RequestContext,
    request: DescribeGroupsRequest,
) -> DescribeGroupsResponse {
    let replies = ask_each(context, distinct(request.groups).map(Request::Describe)).await;
    let groups = replies.map(|reply| {
        let group = response!(Describe, reply);
        let is_due = request.include_authorized_operations && group.error_code == 0;
        group.with_authorized_operations(operations_if(is_due, GROUP_OPERATIONS))
    });
    DescribeGroupsResponse::default().with_groups(groups.collect())
}
