//! OffsetCommit, versions 2 to 10. It is answered when the offsets are committed in the log.

use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};
use klamm_coordinator::groups::Request;

use super::RequestContext;
use super::groups::{ask, response};

pub async fn handle(
    context: &RequestContext,
    request: OffsetCommitRequest,
) -> OffsetCommitResponse {
    response!(
        CommitOffsets,
        ask(context, Request::CommitOffsets(request)).await
    )
}
