//! ConsumerGroupDescribe, versions 0 and 1: groups of the consumer protocol with their members.

use kafka_protocol::ResponseError::UnsupportedVersion;
use kafka_protocol::messages::consumer_group_describe_response::DescribedGroup;
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse};
use klamm_coordinator::groups::Request;

use super::RequestContext;
use super::groups::{ask_each, distinct, has_consumer_protocol, response};
use super::listing::{GROUP_OPERATIONS, operations_if};

pub async fn handle(
    context: &RequestContext,
    request: ConsumerGroupDescribeRequest,
) -> ConsumerGroupDescribeResponse {
    let ids = distinct(request.group_ids);
    if !has_consumer_protocol(context) {
        let refused = DescribedGroup::default().with_error_code(UnsupportedVersion.code());
        let groups = ids.map(|id| refused.clone().with_group_id(id));
        return ConsumerGroupDescribeResponse::default().with_groups(groups.collect());
    }
    let replies = ask_each(context, ids.map(Request::ConsumerDescribe)).await;
    let groups = replies.map(|reply| {
        let group = response!(ConsumerDescribe, reply);
        let is_due = request.include_authorized_operations && group.error_code == 0;
        group.with_authorized_operations(operations_if(is_due, GROUP_OPERATIONS))
    });
    ConsumerGroupDescribeResponse::default().with_groups(groups.collect())
}
