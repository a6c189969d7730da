//! What a member of a group sends next under each protocol, and what it makes of the answer.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::{BufMut, Bytes, BytesMut};
use clap::ValueEnum;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, ConsumerProtocolAssignment,
    ConsumerProtocolSubscription, GroupId, HeartbeatRequest, HeartbeatResponse, JoinGroupRequest,
    JoinGroupResponse, LeaveGroupRequest, SyncGroupRequest, SyncGroupResponse,
};
use kafka_protocol::protocol::{Decodable, Encodable, StrBytes};
use klamm_protocol::ErrorCode;
use klamm_protocol::frame::{decode_response, encode_request};

use crate::cluster::{CLIENT_ID, Client, Topic, check};

/// Java's defaults.
const SESSION_TIMEOUT_MS: i32 = 45_000;
const REBALANCE_TIMEOUT_MS: i32 = 300_000;
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(3);
const LEAVING_EPOCH: i32 = -1;

const JOIN_VERSION: i16 = 6;
const SYNC_VERSION: i16 = 4;
const HEARTBEAT_VERSION: i16 = 4;
const CONSUMER_VERSION: i16 = 1;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Protocol {
    Classic,
    Consumer,
}

pub struct Group {
    pub id: GroupId,
    pub topic: Topic,
    pub protocol: Protocol,
}

enum Step {
    Join,
    Sync(Vec<SyncGroupRequestAssignment>),
    Heartbeat,
    ConsumerHeartbeat { reports_partitions: bool },
}

pub struct Member {
    id: StrBytes,
    /// The generation, or the member epoch.
    epoch: i32,
    step: Step,
    /// Between heartbeats. Under the consumer protocol the broker says.
    pub interval: Duration,
    /// `None` while it has no assignment.
    pub partitions: Option<Vec<i32>>,
}

impl Member {
    pub fn new(group: &Group, number: usize) -> Self {
        let (id, step) = match group.protocol {
            Protocol::Classic => (StrBytes::default(), Step::Join),
            Protocol::Consumer => {
                let reports_partitions = true;
                let id = format!("member-{number}").into();
                (id, Step::ConsumerHeartbeat { reports_partitions })
            }
        };
        Self {
            id,
            epoch: 0,
            step,
            interval: HEARTBEAT_INTERVAL,
            partitions: None,
        }
    }

    /// Whether its next request only keeps it in the group, and so waits for the interval.
    pub fn is_at_rest(&self) -> bool {
        match self.step {
            Step::Join | Step::Sync(_) => false,
            Step::Heartbeat => true,
            Step::ConsumerHeartbeat { reports_partitions } => !reports_partitions,
        }
    }

    pub fn write_request(&mut self, group: &Group, out: &mut BytesMut) -> Result<()> {
        match &mut self.step {
            Step::Join => {
                let topics = vec![group.topic.name.0.clone()];
                let subscription = ConsumerProtocolSubscription::default().with_topics(topics);
                let protocol = JoinGroupRequestProtocol::default()
                    .with_name("range".into())
                    .with_metadata(embed(&subscription)?);
                let request = JoinGroupRequest::default()
                    .with_group_id(group.id.clone())
                    .with_member_id(self.id.clone())
                    .with_session_timeout_ms(SESSION_TIMEOUT_MS)
                    .with_rebalance_timeout_ms(REBALANCE_TIMEOUT_MS)
                    .with_protocol_type("consumer".into())
                    .with_protocols(vec![protocol]);
                encode_request(out, 0, CLIENT_ID, JOIN_VERSION, &request)?;
            }
            Step::Sync(assignments) => {
                let request = SyncGroupRequest::default()
                    .with_group_id(group.id.clone())
                    .with_member_id(self.id.clone())
                    .with_generation_id(self.epoch)
                    .with_assignments(std::mem::take(assignments));
                encode_request(out, 0, CLIENT_ID, SYNC_VERSION, &request)?;
            }
            Step::Heartbeat => {
                let request = HeartbeatRequest::default()
                    .with_group_id(group.id.clone())
                    .with_member_id(self.id.clone())
                    .with_generation_id(self.epoch);
                encode_request(out, 0, CLIENT_ID, HEARTBEAT_VERSION, &request)?;
            }
            &mut Step::ConsumerHeartbeat { reports_partitions } => {
                let owned = self.partitions.iter().map(|partitions| {
                    TopicPartitions::default()
                        .with_topic_id(group.topic.id)
                        .with_partitions(partitions.clone())
                });
                let mut request = (self.consumer_heartbeat(group, self.epoch))
                    .with_topic_partitions(reports_partitions.then(|| owned.collect()));
                if self.epoch == 0 {
                    request.rebalance_timeout_ms = REBALANCE_TIMEOUT_MS;
                    request.subscribed_topic_names = Some(vec![group.topic.name.clone()]);
                }
                encode_request(out, 0, CLIENT_ID, CONSUMER_VERSION, &request)?;
            }
        }
        Ok(())
    }

    pub fn take_response(&mut self, group: &Group, frame: Bytes) -> Result<()> {
        self.step = match self.step {
            Step::Join => self.joined(group, decode_response(frame, JOIN_VERSION)?.1)?,
            Step::Sync(_) => self.synced(decode_response(frame, SYNC_VERSION)?.1)?,
            Step::Heartbeat => {
                let response: HeartbeatResponse = decode_response(frame, HEARTBEAT_VERSION)?.1;
                match (self.must_join(response.error_code)).context("sending a heartbeat")? {
                    true => Step::Join,
                    false => Step::Heartbeat,
                }
            }
            Step::ConsumerHeartbeat { .. } => {
                self.heard(decode_response(frame, CONSUMER_VERSION)?.1)?
            }
        };
        Ok(())
    }

    /// Gives up its partitions if so.
    fn must_join(&mut self, error_code: i16) -> Result<bool, ErrorCode> {
        match check(error_code) {
            Err(ErrorCode::MemberIdRequired | ErrorCode::RebalanceInProgress) => {
                self.partitions = None;
                Ok(true)
            }
            outcome => outcome.map(|()| false),
        }
    }

    /// The leader gives each member a range of the partitions.
    fn joined(&mut self, group: &Group, response: JoinGroupResponse) -> Result<Step> {
        (self.id, self.epoch) = (
            response.member_id.to_string().into(),
            response.generation_id,
        );
        if self
            .must_join(response.error_code)
            .context("joining the group")?
        {
            return Ok(Step::Join);
        }
        let (count, members) = (group.topic.partition_count, response.members.len());
        let start = |place: usize| (place * count / members) as i32;
        let assignments = response
            .members
            .into_iter()
            .enumerate()
            .map(|(place, member)| {
                let range = TopicPartition::default()
                    .with_topic(group.topic.name.clone())
                    .with_partitions((start(place)..start(place + 1)).collect());
                let assignment = ConsumerProtocolAssignment::default();
                Ok(SyncGroupRequestAssignment::default()
                    .with_member_id(member.member_id)
                    .with_assignment(embed(&assignment.with_assigned_partitions(vec![range]))?))
            });
        assignments.collect::<Result<_>>().map(Step::Sync)
    }

    fn synced(&mut self, response: SyncGroupResponse) -> Result<Step> {
        if self
            .must_join(response.error_code)
            .context("syncing with the group")?
        {
            return Ok(Step::Join);
        }
        let mut bytes = response.assignment;
        ensure!(bytes.starts_with(&[0, 0]), "a member got no assignment");
        let assignment = ConsumerProtocolAssignment::decode(&mut bytes.split_off(2), 0)?;
        let topics = assignment.assigned_partitions.into_iter();
        self.partitions = Some(topics.flat_map(|it| it.partitions).collect());
        Ok(Step::Heartbeat)
    }

    /// Gives up partitions, and says so, at once.
    fn heard(&mut self, response: ConsumerGroupHeartbeatResponse) -> Result<Step> {
        let reason = response.error_message.unwrap_or_default();
        check(response.error_code).with_context(|| format!("sending a heartbeat: {reason:?}"))?;
        self.epoch = response.member_epoch;
        self.interval = Duration::from_millis(response.heartbeat_interval_ms.try_into()?);
        let reports_partitions = response.assignment.is_some();
        if let Some(assignment) = response.assignment {
            let topics = assignment.topic_partitions.into_iter();
            self.partitions = Some(topics.flat_map(|it| it.partitions).collect());
        }
        Ok(Step::ConsumerHeartbeat { reports_partitions })
    }

    pub fn leave(&self, group: &Group, client: &mut Client) -> Result<()> {
        let code = match group.protocol {
            Protocol::Classic => {
                let request = LeaveGroupRequest::default()
                    .with_group_id(group.id.clone())
                    .with_members(vec![
                        MemberIdentity::default().with_member_id(self.id.clone()),
                    ]);
                client.call(&request, 3..=5)?.error_code
            }
            Protocol::Consumer => {
                let request = self.consumer_heartbeat(group, LEAVING_EPOCH);
                (client.call(&request, CONSUMER_VERSION..=CONSUMER_VERSION)?).error_code
            }
        };
        check(code).context("leaving the group")
    }

    fn consumer_heartbeat(&self, group: &Group, epoch: i32) -> ConsumerGroupHeartbeatRequest {
        ConsumerGroupHeartbeatRequest::default()
            .with_group_id(group.id.clone())
            .with_member_id(self.id.clone())
            .with_member_epoch(epoch)
    }
}

/// A message of the consumers' own protocol, at its first version.
fn embed(message: &impl Encodable) -> Result<Bytes> {
    let mut bytes = BytesMut::new();
    bytes.put_i16(0);
    message.encode(&mut bytes, 0)?;
    Ok(bytes.freeze())
}
