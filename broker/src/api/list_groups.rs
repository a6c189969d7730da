//! ListGroups, versions 0 to 5: the groups that this broker coordinates.

use kafka_protocol::ResponseError::NotCoordinator;
use kafka_protocol::messages::{ListGroupsRequest, ListGroupsResponse};
use klamm_coordinator::groups::Request;

use super::RequestContext;
use super::groups::{ask_all, response};

pub async fn handle(context: &RequestContext, request: ListGroupsRequest) -> ListGroupsResponse {
    let mut all = ListGroupsResponse::default();
    for reply in ask_all(context, Request::List(request)).await {
        let mut part = response!(List, reply);
        match part.error_code {
            0 => all.groups.append(&mut part.groups),
            // Those groups are another broker's to list now.
            code if code == NotCoordinator.code() => {}
            _ => return part,
        }
    }
    all
}
