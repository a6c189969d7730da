//! The reply to a command that is refused as a whole.

use kafka_protocol::messages::consumer_group_describe_response::DescribedGroup as DescribedConsumerGroup;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatResponse, HeartbeatResponse, LeaveGroupResponse, ListGroupsResponse,
    OffsetDeleteResponse,
};
use klamm_protocol::ErrorCode;

use super::{Command, Reply, Request, classic, offsets};

pub(super) fn refusal(command: &Command, error: ErrorCode) -> Reply {
    let code = error.code();
    match &command.request {
        Request::Join(request, _) => {
            classic::join_refusal(&request.member_id, command.version, error)
        }
        // A Java consumer throws on this error here, and a load ends any rebalance under way.
        Request::Sync(_) if error == ErrorCode::CoordinatorLoadInProgress => {
            classic::sync_refusal(ErrorCode::RebalanceInProgress)
        }
        Request::Sync(_) => classic::sync_refusal(error),
        // Clients do not expect this error of a heartbeat, and sessions start afresh after the load.
        Request::Heartbeat(_) if error == ErrorCode::CoordinatorLoadInProgress => {
            Reply::Heartbeat(HeartbeatResponse::default())
        }
        Request::Heartbeat(_) => {
            Reply::Heartbeat(HeartbeatResponse::default().with_error_code(code))
        }
        Request::Leave(_) => Reply::Leave(LeaveGroupResponse::default().with_error_code(code)),
        Request::CommitOffsets(request) => {
            Reply::CommitOffsets(offsets::commit_reply(request, Err(error)))
        }
        Request::FetchOffsets(request) => {
            Reply::FetchOffsets(offsets::fetch_refusal(request, command.version, error))
        }
        Request::DeleteOffsets(_) => {
            Reply::DeleteOffsets(OffsetDeleteResponse::default().with_error_code(code))
        }
        Request::List(_) => Reply::List(ListGroupsResponse::default().with_error_code(code)),
        Request::Describe(group_id) => Reply::Describe(
            DescribedGroup::default()
                .with_group_id(group_id.clone())
                .with_error_code(code),
        ),
        Request::ConsumerHeartbeat(..) => Reply::ConsumerHeartbeat(
            ConsumerGroupHeartbeatResponse::default().with_error_code(code),
        ),
        Request::ConsumerDescribe(group_id) => Reply::ConsumerDescribe(
            DescribedConsumerGroup::default()
                .with_group_id(group_id.clone())
                .with_error_code(code),
        ),
        Request::Delete(group_id) => Reply::Delete(
            DeletableGroupResult::default()
                .with_group_id(group_id.clone())
                .with_error_code(code),
        ),
    }
}
