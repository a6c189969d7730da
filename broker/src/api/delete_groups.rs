//! DeleteGroups, versions 0 to 3: groups without members, and their offsets.

use kafka_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse};
use klamm_coordinator::groups::Request;

use super::RequestContext;
use super::groups::{ask_each, distinct, response};

pub async fn handle(
    context: &RequestContext,
    request: DeleteGroupsRequest,
) -> DeleteGroupsResponse {
    let replies = ask_each(context, distinct(request.groups_names).map(Request::Delete)).await;
    let results = replies.map(|reply| response!(Delete, reply));
    DeleteGroupsResponse::default().with_results(results.collect())
}
