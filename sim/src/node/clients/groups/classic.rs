//! A member's requests in the classic protocol, and its work as the leader.

use std::collections::BTreeSet;

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, HeartbeatRequest, JoinGroupRequest,
    LeaveGroupRequest, SyncGroupRequest, TopicName, consumer_protocol_assignment,
    consumer_protocol_subscription,
};
use kafka_protocol::protocol::{Decodable, Encodable, StrBytes};
use klamm_protocol::ErrorCode;

use super::super::connection::Client;
use super::member::{Member, Protocol, REBALANCE_TIMEOUT_MS, Sent, millis};
use super::{MEMBERS_GROUP, group_id};
use crate::node::choices::SESSION_TIMEOUT;
use crate::verdict::{Finding, Halt, Step};

const FIRST_JOIN_VERSION_WITH_INSTANCES: i16 = 5;
/// Of SyncGroup, Heartbeat and LeaveGroup.
const FIRST_VERSION_WITH_INSTANCES: i16 = 3;
const FIRST_SYNC_VERSION_WITH_PROTOCOL: i16 = 5;
const EMBEDDED_VERSION: i16 = 1;
const PROTOCOL_TYPE: &str = "consumer";
const PROTOCOL: &str = "dealing";

impl Member {
    pub async fn classic_heartbeat(&mut self, client: &mut Client) -> Step {
        let request = (HeartbeatRequest::default().with_group_id(group_id(MEMBERS_GROUP)))
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance_id.clone())
            .with_generation_id(self.epoch);
        let response = client.ask(FIRST_VERSION_WITH_INSTANCES, &request).await?;
        // A coordinator that is loading answers yes to anybody, so this renews no lease.
        if self.heed(client, "Heartbeat", response.error_code)? {
            self.seat().calm_heartbeats += 1;
            return self.sync_if_lease_is_short(client).await;
        }
        Ok(())
    }

    async fn sync_if_lease_is_short(&mut self, client: &mut Client) -> Step {
        let soon = client.core.now() + SESSION_TIMEOUT / 2;
        if (self.seat().lease.as_ref()).is_some_and(|(until, _)| *until < soon) {
            return self.sync(client, Vec::new()).await;
        }
        Ok(())
    }

    pub async fn join_and_sync(&mut self, client: &mut Client) -> Step {
        self.seat().calm_heartbeats = 0;
        if self.protocol == Protocol::Eager {
            self.seat().owned.clear();
        }
        let protocol = (JoinGroupRequestProtocol::default().with_name(PROTOCOL.into()))
            .with_metadata(self.subscription(client));
        let request = (JoinGroupRequest::default().with_group_id(group_id(MEMBERS_GROUP)))
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance_id.clone())
            .with_session_timeout_ms(millis(SESSION_TIMEOUT))
            .with_rebalance_timeout_ms(REBALANCE_TIMEOUT_MS)
            .with_protocol_type(PROTOCOL_TYPE.into())
            .with_protocols(vec![protocol]);
        let version = client.version::<JoinGroupRequest>(FIRST_JOIN_VERSION_WITH_INSTANCES);
        let joined = self.claim(client, version, &request).await?;
        if joined.error_code == ErrorCode::MemberIdRequired.code() {
            self.id = joined.member_id;
        } else if self.heed(client, "JoinGroup", joined.error_code)? {
            let is_served = joined.leader.is_empty();
            client
                .cluster
                .judge
                .add("classic joins of consumer groups", is_served.into());
            (self.id, self.epoch) = (joined.member_id, joined.generation_id);
            self.sync(client, deal(&joined.members)?).await?;
        }
        Ok(())
    }

    async fn sync(
        &mut self,
        client: &mut Client,
        assignments: Vec<SyncGroupRequestAssignment>,
    ) -> Step {
        let mut request = (SyncGroupRequest::default().with_group_id(group_id(MEMBERS_GROUP)))
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance_id.clone())
            .with_generation_id(self.epoch)
            .with_assignments(assignments);
        let version = client.version::<SyncGroupRequest>(FIRST_VERSION_WITH_INSTANCES);
        if version >= FIRST_SYNC_VERSION_WITH_PROTOCOL {
            request.protocol_type = Some(PROTOCOL_TYPE.into());
            request.protocol_name = Some(PROTOCOL.into());
        }
        let sent = Sent::now(client);
        let response = client.ask_at(client.home, version, &request).await?;
        if !self.heed(client, "SyncGroup", response.error_code)? {
            return Ok(());
        }
        let mut assigned = BTreeSet::new();
        for topic in decode::<ConsumerProtocolAssignment>(&response.assignment)?.assigned_partitions
        {
            let history = client.cluster.history.borrow();
            let known = history.topics.iter().find(|it| it.1.name == **topic.topic);
            let (id, _) = known.ok_or(Halt::Excused)?;
            assigned.extend(topic.partitions.iter().map(|index| (*id, *index)));
        }
        // A cooperative member joins again once it has let go of something.
        let owned = self.seat().owned.clone();
        self.must_join = !owned.is_subset(&assigned);
        let is_news = owned != assigned;
        self.hold(client, sent, is_news.then_some(assigned))
    }

    pub async fn leave_as_classic(&mut self, client: &mut Client, id: StrBytes) -> Step {
        let leaving = (MemberIdentity::default().with_member_id(id))
            .with_group_instance_id(self.instance_id.clone());
        let request = LeaveGroupRequest::default().with_group_id(group_id(MEMBERS_GROUP));
        let request = request.with_members(vec![leaving]);
        let response = client.ask(FIRST_VERSION_WITH_INSTANCES, &request).await?;
        self.heed(client, "LeaveGroup", response.error_code)
            .map(drop)
    }

    /// Its user data is the number of partitions of each topic, so that a change is a new subscription.
    fn subscription(&self, client: &Client) -> Bytes {
        let (history, seat) = (client.cluster.history.borrow(), self.seat());
        let owned = seat.owned.iter().map(|(id, index)| {
            let name = TopicName(history.topics[id].name.clone().into());
            let owned = consumer_protocol_subscription::TopicPartition::default();
            owned.with_topic(name).with_partitions(vec![*index])
        });
        let subscription = ConsumerProtocolSubscription::default()
            .with_topics(self.topics.iter().map(|topic| topic.0.clone()).collect())
            .with_user_data(Some(
                self.topics.iter().map(|topic| topic.1 as u8).collect(),
            ))
            .with_owned_partitions(owned.collect());
        encode(&subscription)
    }
}

/// Deals the partitions in turn, and holds back those that another member still owns.
fn deal(members: &[JoinGroupResponseMember]) -> Step<Vec<SyncGroupRequestAssignment>> {
    let subscriptions = members.iter().map(|member| decode(&member.metadata));
    let subscriptions: Vec<ConsumerProtocolSubscription> = subscriptions.collect::<Step<_>>()?;
    let mut partitions = BTreeSet::new();
    for subscription in &subscriptions {
        for (name, count) in
            (subscription.topics.iter()).zip(subscription.user_data.iter().flatten())
        {
            partitions.extend((0..i32::from(*count)).map(|index| (name, index)));
        }
    }
    let mut hands = vec![Vec::new(); members.len()];
    for (turn, (name, index)) in partitions.into_iter().enumerate() {
        let owns = |member: &usize| {
            let mut owned = subscriptions[*member].owned_partitions.iter();
            owned.any(|it| it.topic.0 == *name && it.partitions.contains(&index))
        };
        let taker = turn % members.len();
        if (0..members.len()).filter(owns).all(|owner| owner == taker) {
            let dealt = consumer_protocol_assignment::TopicPartition::default();
            hands[taker].push((dealt.with_topic(name.clone().into())).with_partitions(vec![index]));
        }
    }
    let assignments = members.iter().zip(hands).map(|(member, hand)| {
        let hand = ConsumerProtocolAssignment::default().with_assigned_partitions(hand);
        (SyncGroupRequestAssignment::default().with_member_id(member.member_id.clone()))
            .with_assignment(encode(&hand))
    });
    Ok(assignments.collect())
}

fn encode(message: &impl Encodable) -> Bytes {
    let mut bytes = Vec::new();
    bytes.put_i16(EMBEDDED_VERSION);
    (message.encode(&mut bytes, EMBEDDED_VERSION)).expect("it fits its version");
    bytes.into()
}

/// No bytes are a member that was given nothing.
fn decode<T: Decodable + Default>(bytes: &[u8]) -> Step<T> {
    let Some((version, mut fields)) = bytes.split_first_chunk() else {
        return Ok(T::default());
    };
    let decoded = T::decode(&mut fields, i16::from_be_bytes(*version));
    Ok(decoded.map_err(|error| Finding::WrongAnswer.because(error))?)
}
