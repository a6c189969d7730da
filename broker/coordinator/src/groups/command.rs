//! What the group coordinator is asked and what it answers, in Kafka's own messages.
//!
//! A command concerns one group, or every group of the partition. The handler of an API that names
//! several sends a command for each. A reply has only what the command's version can carry.

use kafka_protocol::messages::consumer_group_describe_response::DescribedGroup as DescribedConsumerGroup;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::offset_fetch_response::OffsetFetchResponseGroup;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, GroupId, HeartbeatRequest,
    HeartbeatResponse, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest, LeaveGroupResponse,
    ListGroupsRequest, ListGroupsResponse, OffsetCommitRequest, OffsetCommitResponse,
    OffsetDeleteRequest, OffsetDeleteResponse, SyncGroupRequest, SyncGroupResponse,
};
use klamm_protocol::ErrorCode;

use super::records::MAX_TEXT_BYTES;

#[derive(Clone, Debug, PartialEq)]
pub struct Command {
    /// Of the API that the request came by.
    pub version: i16,
    pub request: Request,
}

/// Who sent a request that makes it a member.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Client {
    /// From the request's header; empty if null.
    pub id: String,
    /// As Java prints an address: `/127.0.0.1`.
    pub host: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    Join(JoinGroupRequest, Client),
    Sync(SyncGroupRequest),
    Heartbeat(HeartbeatRequest),
    Leave(LeaveGroupRequest),
    CommitOffsets(OffsetCommitRequest),
    /// In the form of version 8 and later, whatever the version. It names a partition once.
    FetchOffsets(OffsetFetchRequestGroup),
    DeleteOffsets(OffsetDeleteRequest),
    List(ListGroupsRequest),
    Describe(GroupId),
    Delete(GroupId),
    ConsumerHeartbeat(ConsumerGroupHeartbeatRequest, Client),
    ConsumerDescribe(GroupId),
}

/// Has the name of the request that it answers.
#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Join(JoinGroupResponse),
    Sync(SyncGroupResponse),
    Heartbeat(HeartbeatResponse),
    Leave(LeaveGroupResponse),
    CommitOffsets(OffsetCommitResponse),
    FetchOffsets(OffsetFetchResponseGroup),
    DeleteOffsets(OffsetDeleteResponse),
    List(ListGroupsResponse),
    Describe(DescribedGroup),
    Delete(DeletableGroupResult),
    ConsumerHeartbeat(ConsumerGroupHeartbeatResponse),
    ConsumerDescribe(DescribedConsumerGroup),
}

impl Request {
    /// The group, which says which partition's coordinator to ask. None means all of them.
    pub fn group_id(&self) -> Option<&GroupId> {
        Some(match self {
            Self::Join(request, _) => &request.group_id,
            Self::Sync(request) => &request.group_id,
            Self::Heartbeat(request) => &request.group_id,
            Self::Leave(request) => &request.group_id,
            Self::CommitOffsets(request) => &request.group_id,
            Self::FetchOffsets(request) => &request.group_id,
            Self::DeleteOffsets(request) => &request.group_id,
            Self::ConsumerHeartbeat(request, _) => &request.group_id,
            Self::Describe(group_id)
            | Self::Delete(group_id)
            | Self::ConsumerDescribe(group_id) => group_id,
            Self::List(_) => return None,
        })
    }

    /// Kafka lets old clients keep offsets under the empty id, and tools look after those.
    pub(super) fn check_group_id(&self) -> Result<(), ErrorCode> {
        let may_be_empty = matches!(
            self,
            Self::CommitOffsets(_) | Self::FetchOffsets(_) | Self::Describe(_) | Self::Delete(_)
        );
        match self.group_id().map(|id| id.len()) {
            // It has an error and a message of its own for this.
            _ if matches!(self, Self::ConsumerHeartbeat(..)) => Ok(()),
            Some(0) if !may_be_empty => Err(ErrorCode::InvalidGroupId),
            Some(length) if length > MAX_TEXT_BYTES => Err(ErrorCode::InvalidGroupId),
            _ => Ok(()),
        }
    }
}
