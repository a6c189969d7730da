//! OffsetDelete, version 0.

use kafka_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};
use klamm_coordinator::groups::Request;

use super::RequestContext;
use super::groups::{ask, response};

pub async fn handle(
    context: &RequestContext,
    request: OffsetDeleteRequest,
) -> OffsetDeleteResponse {
    response!(
        DeleteOffsets,
        ask(context, Request::DeleteOffsets(request)).await
    )
}
