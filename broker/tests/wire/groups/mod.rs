//! Classic groups and committed offsets, and a member that the tests move step by step.

pub mod delete_groups;
pub mod describe_groups;
mod differences;
pub mod heartbeat;
pub mod join_group;
pub mod leave_group;
pub mod list_groups;
pub mod offset_commit;
pub mod offset_delete;
pub mod offset_fetch;
pub mod offsets_topic;
mod restarts;
mod sessions;
pub mod sync_group;

use bytes::BufMut;
use kafka_protocol::protocol::{Encodable, StrBytes};

use crate::client::Pending;
use crate::prelude::*;
use crate::support::wait_for;

pub const OFFSETS_TOPIC: &str = "__consumer_offsets";

impl Client {
    pub fn connect_again(&self) -> Self {
        Self::connect(self.address, self.kind, &self.own(""))
    }

    /// A group that no other test uses, once this broker is ready to coordinate it.
    pub fn group(&mut self, label: &str) -> GroupId {
        let group = GroupId(text(&self.own(label)));
        wait_for("the coordinator", || self.coordinates(&group).then_some(()));
        group
    }

    pub fn coordinates(&mut self, group: &GroupId) -> bool {
        self.coordinator(group).is_ok() && self.all_offsets(group).is_ok()
    }

    pub fn coordinator(&mut self, group: &GroupId) -> Outcome<i32> {
        let request = FindCoordinatorRequest::default().with_key(group.0.clone());
        let response = self.call_at(3, &request);
        outcome(response.error_code).map(|()| response.node_id.0)
    }
}

/// What a consumer gives as its protocol's metadata.
pub fn subscription(topics: &[&str]) -> Bytes {
    let mut bytes = Vec::new();
    bytes.put_i16(0);
    ConsumerProtocolSubscription::default()
        .with_topics(topics.iter().map(|topic| text(topic)).collect())
        .encode(&mut bytes, 0)
        .unwrap();
    bytes.into()
}

/// A member of a classic group, on a connection of its own.
pub struct Member {
    pub client: Client,
    /// What it sends to join, with the id that it was last given.
    pub request: JoinGroupRequest,
    pub join_version: i16,
    pub generation: i32,
}

impl Member {
    /// It has not joined yet.
    pub fn new(client: &Client, group: &GroupId) -> Self {
        Self {
            client: client.connect_again(),
            request: join_group::request(group),
            join_version: 9,
            generation: -1,
        }
    }

    pub fn new_static(client: &Client, group: &GroupId, instance: &str) -> Self {
        let mut member = Self::new(client, group);
        member.request.group_instance_id = Some(text(instance));
        member
    }

    pub fn id(&self) -> StrBytes {
        self.request.member_id.clone()
    }

    /// Gets an id first, if the version calls for that.
    #[track_caller]
    pub fn begin_join(&mut self) -> Pending<JoinGroupRequest> {
        let is_static = self.request.group_instance_id.is_some();
        if self.id().is_empty() && self.join_version >= 4 && !is_static {
            let response = self.client.call_at(self.join_version, &self.request);
            assert_eq!(outcome(response.error_code), Err(MemberIdRequired));
            self.request.member_id = response.member_id;
        }
        self.client.send_at(self.join_version, &self.request)
    }

    #[track_caller]
    pub fn end_join(&mut self, pending: Pending<JoinGroupRequest>) -> JoinGroupResponse {
        let response = self.client.receive(pending);
        assert_eq!(outcome(response.error_code), Ok(()));
        self.request.member_id = response.member_id.clone();
        self.generation = response.generation_id;
        response
    }

    #[track_caller]
    pub fn join(&mut self) -> JoinGroupResponse {
        let pending = self.begin_join();
        self.end_join(pending)
    }

    /// Makes a stable group of this member alone, which is assigned `alone`.
    #[track_caller]
    pub fn settled(mut self) -> Self {
        self.join();
        assert_eq!(self.sync(&[(self.id(), "alone")]), Ok("alone".into()));
        self
    }

    /// Lets `other` in beside this member, the leader. Neither has synced.
    #[track_caller]
    pub fn admit(&mut self, other: &mut Self) -> [JoinGroupResponse; 2] {
        let pending = other.begin_join();
        self.await_rebalance();
        [self.join(), other.end_join(pending)]
    }

    /// As [`Self::admit`], and the two are assigned `first` and `second`.
    #[track_caller]
    pub fn settle_with(&mut self, other: &mut Self) {
        self.admit(other);
        let assignments = [(self.id(), "first"), (other.id(), "second")];
        assert_eq!(self.sync(&assignments), Ok("first".into()));
        assert_eq!(other.sync(&[]), Ok("second".into()));
    }

    #[track_caller]
    pub fn await_rebalance(&mut self) {
        let error = wait_for("a rebalance", || self.heartbeat().err());
        assert_eq!(error, RebalanceInProgress);
    }
}
