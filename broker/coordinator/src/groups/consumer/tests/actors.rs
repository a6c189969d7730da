//! Members that keep to each protocol as real clients do.

use std::collections::{BTreeMap, BTreeSet};

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable};

use super::{GROUP, Host, Outcome, REBALANCE_TIMEOUT_MS, SESSION_MS, beat, listed, outcome, send};
use crate::Catalog;
use crate::groups::roster::{Partition, by_topic};
use crate::groups::{Client, Group, Reply, Request, text};
use crate::machine::Token;
use klamm_protocol::ErrorCode::*;

const EMBEDDED_VERSION: i16 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Consumer,
    Eager,
    Cooperative,
}

#[derive(Debug)]
enum Next {
    Join,
    Sync(Vec<SyncGroupRequestAssignment>),
    Reply(Token),
    Heartbeat,
}

#[derive(Debug)]
pub struct Actor {
    pub protocol: Protocol,
    pub instance_id: Option<&'static str>,
    pub id: String,
    pub epoch: i32,
    pub topics: &'static [&'static str],
    /// For the consumer protocol alone.
    pub regex: &'static str,
    pub owned: BTreeSet<Partition>,
    /// It lets go of the rest of what it owns in a step of its own.
    assigned: BTreeSet<Partition>,
    /// Unless it knows that this is what the coordinator has heard, it says what it owns.
    reported: Option<BTreeSet<Partition>>,
    /// As librdkafka after a timeout, it goes on after a lost reply without stating everything.
    pub ignores_losses: bool,
    next: Next,
}

impl Actor {
    pub fn new(protocol: Protocol, instance_id: Option<&'static str>) -> Self {
        Self {
            protocol,
            instance_id,
            id: String::new(),
            epoch: 0,
            topics: &["a"],
            regex: "",
            owned: BTreeSet::new(),
            assigned: BTreeSet::new(),
            reported: None,
            ignores_losses: false,
            next: Next::Join,
        }
    }

    pub fn is_at_rest(&self) -> bool {
        matches!(self.next, Next::Heartbeat) && self.owned == self.assigned
    }

    /// Its connection broke, or it has something new to say.
    pub fn start_again(&mut self) {
        self.next = Next::Join;
    }

    fn is_member(&self, host: &Host) -> bool {
        match host.machine().groups.get(GROUP) {
            Some(Group::Classic(group)) => group.members.get(&self.id).is_some(),
            Some(Group::Consumer(group)) => group.roster.members.contains_key(&*self.id),
            None => false,
        }
    }

    pub fn is_waiting(&self) -> bool {
        matches!(self.next, Next::Reply(_))
    }

    pub fn step(&mut self, host: &mut Host, loses_reply: bool) {
        let stepped = if !self.owned.is_subset(&self.assigned) {
            self.owned.clone_from(&self.assigned);
            if self.protocol == Protocol::Cooperative {
                self.next = Next::Join;
            }
            Ok(())
        } else if self.protocol == Protocol::Consumer {
            self.heartbeat(host, loses_reply)
        } else {
            self.classic_step(host)
        };
        match stepped {
            Ok(()) => {}
            Err(RebalanceInProgress | MemberIdRequired | UnreleasedInstanceId) => {
                self.start_again()
            }
            Err(
                error @ (IllegalGeneration | FencedMemberEpoch | UnknownMemberId | GroupIdNotFound
                | FencedInstanceId),
            ) => {
                if !matches!(error, IllegalGeneration | FencedMemberEpoch) {
                    self.id.clear();
                }
                (self.owned, self.assigned, self.epoch) = Default::default();
                self.start_again();
            }
            Err(error) => panic!("{error:?} for {self:?}"),
        }
    }

    pub fn leave(self, host: &mut Host) {
        let instance_id = self.instance_id.map(text);
        if self.protocol == Protocol::Consumer {
            let epoch = if instance_id.is_some() { -2 } else { -1 };
            send(host, beat(&self.id, epoch).with_instance_id(instance_id));
        } else if instance_id.is_none() {
            let members = vec![MemberIdentity::default().with_member_id(text(&self.id))];
            let request = LeaveGroupRequest::default().with_group_id(text(GROUP).into());
            host.ask(5, Request::Leave(request.with_members(members)));
        }
    }

    fn receive(&mut self, assigned: BTreeSet<Partition>) {
        self.owned.extend(&assigned);
        self.assigned = assigned;
    }

    fn heartbeat(&mut self, host: &mut Host, loses_reply: bool) -> Outcome<()> {
        if self.id.is_empty() {
            host.pass(1);
            self.id = format!("member{}", host.now_ms);
        }
        let has_news =
            matches!(self.next, Next::Join) || self.reported.as_ref() != Some(&self.owned);
        let owned = by_topic(self.owned.iter().copied())
            .into_iter()
            .map(|(id, indexes)| {
                let owned = consumer_group_heartbeat_request::TopicPartitions::default();
                owned.with_topic_id(id).with_partitions(indexes)
            });
        let mut request = (beat(&self.id, self.epoch).with_instance_id(self.instance_id.map(text)))
            .with_topic_partitions(has_news.then(|| owned.collect()));
        if matches!(self.next, Next::Join) {
            request = super::subscribed(request, self.topics)
                .with_subscribed_topic_regex(Some(text(self.regex)))
                .with_rebalance_timeout_ms(REBALANCE_TIMEOUT_MS);
        }
        let reply = send(host, request);
        if loses_reply {
            if !self.ignores_losses {
                self.start_again();
            }
            return Ok(());
        }
        outcome(reply.error_code)?;
        self.reported = Some(self.owned.clone());
        (self.epoch, self.next) = (reply.member_epoch, Next::Heartbeat);
        if let Some(assignment) = reply.assignment {
            let topics = assignment.topic_partitions.into_iter();
            self.receive(
                topics
                    .flat_map(|it| partitions(it.topic_id, it.partitions))
                    .collect(),
            );
        }
        Ok(())
    }

    fn classic_step(&mut self, host: &mut Host) -> Outcome<()> {
        let (group_id, id) = (GroupId(text(GROUP)), text(&self.id));
        let instance_id = self.instance_id.map(text);
        let token = match &self.next {
            Next::Reply(token) => *token,
            Next::Join => {
                if self.protocol == Protocol::Eager {
                    (self.owned, self.assigned) = Default::default();
                }
                let protocol = (JoinGroupRequestProtocol::default().with_name(text("any")))
                    .with_metadata(self.subscription(host));
                // As in Kafka, a consumer group lets one that it has removed in again without an
                // error. What that one still claims is not its own, as its sync will tell it.
                if !self.is_member(host) {
                    (self.owned, self.assigned) = Default::default();
                }
                let request = (JoinGroupRequest::default().with_group_id(group_id))
                    .with_member_id(id)
                    .with_group_instance_id(instance_id)
                    .with_session_timeout_ms(SESSION_MS as i32)
                    .with_rebalance_timeout_ms(REBALANCE_TIMEOUT_MS)
                    .with_protocol_type(text("consumer"))
                    .with_protocols(vec![protocol]);
                host.send(8, Request::Join(request, Client::default()))
            }
            Next::Sync(assignments) => {
                let request = (SyncGroupRequest::default().with_group_id(group_id))
                    .with_member_id(id)
                    .with_group_instance_id(instance_id)
                    .with_generation_id(self.epoch);
                host.send(
                    5,
                    Request::Sync(request.with_assignments(assignments.clone())),
                )
            }
            Next::Heartbeat => {
                let request = (HeartbeatRequest::default().with_group_id(group_id))
                    .with_member_id(id)
                    .with_group_instance_id(instance_id);
                host.send(
                    4,
                    Request::Heartbeat(request.with_generation_id(self.epoch)),
                )
            }
        };
        match host.reply(token) {
            None => self.next = Next::Reply(token),
            Some(Reply::Heartbeat(reply)) => outcome(reply.error_code)?,
            Some(Reply::Join(reply)) => {
                self.id = reply.member_id.to_string();
                outcome(reply.error_code)?;
                (self.epoch, self.next) = (reply.generation_id, Next::Sync(divide(host, &reply)));
            }
            Some(Reply::Sync(reply)) => {
                outcome(reply.error_code)?;
                let assignment: ConsumerProtocolAssignment = decode(&reply.assignment);
                let topics = assignment.assigned_partitions.into_iter();
                let topics =
                    topics.filter_map(|it| Some((host.topics.topic(&it.topic)?.id, it.partitions)));
                self.receive(
                    topics
                        .flat_map(|(id, indexes)| partitions(id, indexes))
                        .collect(),
                );
                self.next = Next::Heartbeat;
            }
            Some(other) => panic!("{other:?}"),
        }
        Ok(())
    }

    fn subscription(&self, host: &Host) -> Bytes {
        let owned = named(host, self.owned.iter().copied()).map(|(topic, indexes)| {
            let owned = consumer_protocol_subscription::TopicPartition::default();
            owned.with_topic(topic).with_partitions(indexes)
        });
        let topics = self.topics.iter().map(|name| text(name));
        let subscription = (ConsumerProtocolSubscription::default().with_topics(topics.collect()))
            .with_generation_id(self.epoch);
        encode(&subscription.with_owned_partitions(owned.collect()))
    }
}

fn partitions(topic: uuid::Uuid, indexes: Vec<i32>) -> impl Iterator<Item = Partition> {
    (indexes.into_iter()).map(move |index| Partition { topic, index })
}

fn named(
    host: &Host,
    partitions: impl IntoIterator<Item = Partition>,
) -> impl Iterator<Item = (TopicName, Vec<i32>)> {
    let topics = by_topic(partitions).into_iter();
    topics
        .filter_map(|(id, indexes)| Some((text(host.topics.topic_by_id(id)?.name).into(), indexes)))
}

pub fn encode(message: &impl Encodable) -> Bytes {
    let mut bytes = Vec::new();
    bytes.put_i16(EMBEDDED_VERSION);
    message.encode(&mut bytes, EMBEDDED_VERSION).unwrap();
    bytes.into()
}

fn decode<T: Decodable + Default>(bytes: &Bytes) -> T {
    match bytes.split_first_chunk() {
        Some((version, mut rest)) => T::decode(&mut rest, i16::from_be_bytes(*version)).unwrap(),
        None => T::default(),
    }
}

/// A leader's work: it deals partitions in turn, and holds back those that others still own.
fn divide(host: &Host, reply: &JoinGroupResponse) -> Vec<SyncGroupRequestAssignment> {
    let mut members = BTreeMap::new();
    for member in &reply.members {
        let subscription: ConsumerProtocolSubscription = decode(&member.metadata);
        members.insert(member.member_id.clone(), (subscription, Vec::new()));
    }
    for topic in host.topics.topics_from("") {
        for index in 0..topic.partition_count {
            let owns = |it: &ConsumerProtocolSubscription| {
                (it.owned_partitions.iter())
                    .any(|it| **it.topic == **topic.name && it.partitions.contains(&index))
            };
            let is_owned = members.values().any(|it| owns(&it.0));
            let takers = members.values_mut();
            let mut takers =
                Vec::from_iter(takers.filter(|it| it.0.topics.contains(&text(topic.name))));
            let turn = index as usize % takers.len().max(1);
            if let Some((_, given)) = takers.get_mut(turn).filter(|it| !is_owned || owns(&it.0)) {
                given.extend(partitions(topic.id, vec![index]));
            }
        }
    }
    let assignments = members.into_iter().map(|(id, (_, given))| {
        let given = named(host, given).map(|(topic, indexes)| {
            let given = consumer_protocol_assignment::TopicPartition::default();
            given.with_topic(topic).with_partitions(indexes)
        });
        let given = ConsumerProtocolAssignment::default().with_assigned_partitions(given.collect());
        (SyncGroupRequestAssignment::default().with_member_id(id)).with_assignment(encode(&given))
    });
    assignments.collect()
}

/// Runs the members until nothing more happens. None may ever have another's partition.
pub fn settle(host: &mut Host, actors: &mut [Actor]) {
    let mut calm_rounds = 0;
    for _ in 0..200 {
        for index in 0..actors.len() {
            actors[index].step(host, false);
            check_one_owner(host, actors);
        }
        host.pass(1_000);
        let is_calm = listed(host).ends_with("Stable") && actors.iter().all(Actor::is_at_rest);
        calm_rounds = if is_calm { calm_rounds + 1 } else { 0 };
        if calm_rounds == 2 {
            return;
        }
    }
    panic!("{} with {actors:#?}", listed(host));
}

/// One that the group has removed may not know yet.
pub fn check_one_owner(host: &Host, actors: &[Actor]) {
    let is_member = |actor: &&Actor| actor.is_member(host);
    let mut owned = BTreeSet::new();
    for partition in actors.iter().filter(is_member).flat_map(|it| &it.owned) {
        assert!(owned.insert(partition), "{partition:?} among {actors:#?}");
    }
}
