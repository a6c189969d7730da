//! The clients of the scenarios: a member of a classic group, and an administrator.

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use klamm_protocol::ErrorCode;

use super::host::Host;
use crate::groups::{Client, Request, Settings, text};
use crate::machine::Token;

pub const GROUP: &str = "group";
pub const DELAY_MS: u64 = 3_000;
pub const SESSION_MS: u64 = 10_000;
pub const REBALANCE_MS: u64 = 60_000;

pub type Outcome<T = ()> = Result<T, ErrorCode>;

pub fn outcome(code: i16) -> Outcome {
    ErrorCode::try_from_code(code).map_or(Ok(()), Err)
}

/// Takes the response out of a reply of the given kind.
macro_rules! unwrap_reply {
    ($kind:ident, $reply:expr) => {
        match $reply {
            $crate::groups::Reply::$kind(response) => response,
            other => panic!("a reply of another kind: {other:?}"),
        }
    };
}
pub(super) use unwrap_reply;

/// With Kafka's default settings, and the topics `a` and `b` of four partitions.
pub fn host() -> Host {
    with_topics(Host::new(Settings::default()))
}

pub fn with_topics(mut host: Host) -> Host {
    host.set_topic("a", 4);
    host.set_topic("b", 4);
    host
}

/// A consumer's subscription, version 0.
pub fn subscription(topics: &[&str]) -> Bytes {
    let mut bytes = vec![0, 0];
    bytes.put_i32(topics.len() as i32);
    for topic in topics {
        bytes.put_i16(topic.len() as i16);
        bytes.put_slice(topic.as_bytes());
    }
    bytes.put_i32(-1);
    bytes.into()
}

#[derive(Clone)]
pub struct Member {
    pub name: &'static str,
    pub version: i16,
    /// What it joins with. Holds its id.
    pub request: JoinGroupRequest,
    pub generation: i32,
    join: Option<Token>,
    sync: Option<Token>,
}

impl Member {
    /// A consumer of topic `a`.
    pub fn new(name: &'static str) -> Self {
        let request = JoinGroupRequest::default()
            .with_group_id(text(GROUP).into())
            .with_session_timeout_ms(SESSION_MS as i32)
            .with_rebalance_timeout_ms(REBALANCE_MS as i32)
            .with_protocol_type("consumer".into());
        let member = Self {
            name,
            version: 9,
            request,
            generation: -1,
            join: None,
            sync: None,
        };
        member.offering(&["range"], subscription(&["a"]))
    }

    pub fn fixed(name: &'static str) -> Self {
        let mut member = Self::new(name);
        member.request.group_instance_id = Some(name.into());
        member
    }

    pub fn offering(mut self, protocols: &[&str], metadata: Bytes) -> Self {
        let protocols = protocols.iter().map(|name| {
            JoinGroupRequestProtocol::default()
                .with_name(text(name))
                .with_metadata(metadata.clone())
        });
        self.request.protocols = protocols.collect();
        self
    }

    pub fn id(&self) -> StrBytes {
        self.request.member_id.clone()
    }

    /// Sends one JoinGroup.
    pub fn knock(&mut self, host: &mut Host) {
        let client = Client {
            id: self.name.into(),
            host: "/127.0.0.1".into(),
        };
        self.join = Some(host.send(self.version, Request::Join(self.request.clone(), client)));
    }

    /// Sends JoinGroup, after asking for an id if it has to.
    #[track_caller]
    pub fn join(&mut self, host: &mut Host) {
        if self.id().is_empty() && self.version >= 4 && self.request.group_instance_id.is_none() {
            self.knock(host);
            assert_eq!(self.refusal(host), ErrorCode::MemberIdRequired);
        }
        self.knock(host);
    }

    /// The reply to its last JoinGroup, if that has come.
    pub fn joined(&mut self, host: &mut Host) -> Option<Outcome<JoinGroupResponse>> {
        let reply = unwrap_reply!(Join, host.reply(self.join?)?);
        match outcome(reply.error_code) {
            Ok(()) => {
                (self.request.member_id, self.generation) =
                    (reply.member_id.clone(), reply.generation_id)
            }
            Err(ErrorCode::MemberIdRequired) => self.request.member_id = reply.member_id.clone(),
            Err(_) => {}
        }
        Some(outcome(reply.error_code).map(|()| reply))
    }

    #[track_caller]
    pub fn admitted(&mut self, host: &mut Host) -> JoinGroupResponse {
        self.joined(host).expect("a reply").expect("no error")
    }

    #[track_caller]
    pub fn refusal(&mut self, host: &mut Host) -> ErrorCode {
        self.joined(host).expect("a reply").expect_err("an error")
    }

    pub fn sync_request(&self, assignments: &[(StrBytes, &[u8])]) -> SyncGroupRequest {
        let assignments = assignments.iter().map(|(id, bytes)| {
            SyncGroupRequestAssignment::default()
                .with_member_id(id.clone())
                .with_assignment(Bytes::copy_from_slice(bytes))
        });
        SyncGroupRequest::default()
            .with_group_id(self.request.group_id.clone())
            .with_generation_id(self.generation)
            .with_member_id(self.id())
            .with_group_instance_id(self.request.group_instance_id.clone())
            .with_assignments(assignments.collect())
    }

    pub fn sync(&mut self, host: &mut Host, assignments: &[(StrBytes, &[u8])]) {
        self.sync = Some(host.send(5, Request::Sync(self.sync_request(assignments))));
    }

    /// The reply to its last SyncGroup, if that has come.
    pub fn synced(&mut self, host: &mut Host) -> Option<Outcome<Bytes>> {
        let reply = unwrap_reply!(Sync, host.reply(self.sync?)?);
        Some(outcome(reply.error_code).map(|()| reply.assignment))
    }

    pub fn heartbeat(&self, host: &mut Host) -> Outcome {
        let request = HeartbeatRequest::default()
            .with_group_id(self.request.group_id.clone())
            .with_generation_id(self.generation)
            .with_member_id(self.id())
            .with_group_instance_id(self.request.group_instance_id.clone());
        outcome(unwrap_reply!(Heartbeat, host.ask(4, Request::Heartbeat(request))).error_code)
    }

    /// Sends heartbeats for a while, whatever their replies.
    pub fn linger(&self, host: &mut Host, ms: u64) {
        let end_ms = host.now_ms + ms;
        while host.now_ms < end_ms {
            let _ = self.heartbeat(host);
            host.pass((end_ms - host.now_ms).min(SESSION_MS / 2));
        }
    }

    pub fn leave(&self, host: &mut Host) -> Outcome {
        let identity = MemberIdentity::default()
            .with_member_id(self.id())
            .with_group_instance_id(self.request.group_instance_id.clone());
        let request = LeaveGroupRequest::default()
            .with_group_id(self.request.group_id.clone())
            .with_members(vec![identity]);
        outcome(unwrap_reply!(Leave, host.ask(5, Request::Leave(request))).members[0].error_code)
    }

    pub fn commit(&self, host: &mut Host, topic: &str, partition: i32, offset: i64) -> Outcome {
        let request = commit_request(&self.request.group_id, &[(topic, partition, offset)])
            .with_generation_id_or_member_epoch(self.generation)
            .with_member_id(self.id())
            .with_group_instance_id(self.request.group_instance_id.clone());
        commit(host, 9, request)[0]
    }
}

/// Has all join and sync. The first leads, and assigns each its name.
#[track_caller]
pub fn settle(host: &mut Host, members: &mut [&mut Member]) {
    members.iter_mut().for_each(|member| member.join(host));
    if host.unanswered_count() > 0 {
        host.pass(2 * DELAY_MS);
    }
    for member in members.iter_mut() {
        member.admitted(host);
    }
    let assignments: Vec<_> = (members.iter().map(|it| (it.id(), it.name.as_bytes()))).collect();
    for member in members.iter_mut().rev() {
        member.sync(host, &assignments);
    }
    for member in members {
        assert_eq!(member.synced(host), Some(Ok(member.name.into())));
    }
}

/// A stable group of these two.
#[track_caller]
pub fn pair(host: &mut Host, mut leader: Member, mut other: Member) -> (Member, Member) {
    settle(host, &mut [&mut leader, &mut other]);
    (leader, other)
}

pub fn describe(host: &mut Host, group: &str) -> DescribedGroup {
    unwrap_reply!(Describe, host.ask(5, Request::Describe(text(group).into())))
}

/// The group's state and its members' client ids, as in "Stable ann bob".
pub fn summary(host: &mut Host) -> String {
    let group = describe(host, GROUP);
    let mut words: Vec<_> = (group.members.iter().map(|it| it.client_id.as_str())).collect();
    words.sort_unstable();
    words.insert(0, &group.group_state);
    words.join(" ")
}

pub fn delete(host: &mut Host, group: &str) -> Outcome {
    outcome(unwrap_reply!(Delete, host.ask(2, Request::Delete(text(group).into()))).error_code)
}

/// From a client that is no member.
pub fn commit_request(group: &str, offsets: &[(&str, i32, i64)]) -> OffsetCommitRequest {
    let topics = offsets.iter().map(|&(topic, partition, offset)| {
        let partition = OffsetCommitRequestPartition::default()
            .with_partition_index(partition)
            .with_committed_offset(offset);
        OffsetCommitRequestTopic::default()
            .with_name(text(topic).into())
            .with_partitions(vec![partition])
    });
    OffsetCommitRequest::default()
        .with_group_id(text(group).into())
        .with_topics(topics.collect())
}

pub fn commit(host: &mut Host, version: i16, request: OffsetCommitRequest) -> Vec<Outcome> {
    let reply = unwrap_reply!(
        CommitOffsets,
        host.ask(version, Request::CommitOffsets(request))
    );
    let partitions = reply.topics.iter().flat_map(|topic| &topic.partitions);
    partitions.map(|it| outcome(it.error_code)).collect()
}

#[track_caller]
pub fn store(host: &mut Host, group: &str, offsets: &[(&str, i32, i64)]) {
    let outcomes = commit(host, 9, commit_request(group, offsets));
    assert!(outcomes.iter().all(Result::is_ok), "{outcomes:?}");
}

/// All the group's offsets, as in "a-0=5 b-1=7".
pub fn offsets(host: &mut Host, group: &str) -> String {
    let request = OffsetFetchRequestGroup::default()
        .with_group_id(text(group).into())
        .with_topics(None);
    let reply = unwrap_reply!(FetchOffsets, host.ask(9, Request::FetchOffsets(request)));
    let offsets = reply.topics.iter().flat_map(|topic| {
        let name = topic.name.as_str();
        (topic.partitions.iter())
            .map(move |it| format!("{name}-{}={}", it.partition_index, it.committed_offset))
    });
    offsets.collect::<Vec<_>>().join(" ")
}

/// The outer error is the group's and the inner one the partition's.
pub fn delete_offset(
    host: &mut Host,
    group: &str,
    topic: &str,
    partition: i32,
) -> Outcome<Outcome> {
    let partition = OffsetDeleteRequestPartition::default().with_partition_index(partition);
    let topic = OffsetDeleteRequestTopic::default()
        .with_name(text(topic).into())
        .with_partitions(vec![partition]);
    let request = OffsetDeleteRequest::default()
        .with_group_id(text(group).into())
        .with_topics(vec![topic]);
    let reply = host.ask(0, Request::DeleteOffsets(request));
    let reply = unwrap_reply!(DeleteOffsets, reply);
    outcome(reply.error_code).map(|()| outcome(reply.topics[0].partitions[0].error_code))
}
