mod actors;
mod conversions;
mod disorder;
mod formats;
mod heartbeats;
mod limits;
mod properties;
mod subscriptions;

use kafka_protocol::messages::consumer_group_describe_response::DescribedGroup;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest as Heartbeat, ConsumerGroupHeartbeatResponse, OffsetCommitRequest,
};
use klamm_protocol::ErrorCode::{self, *};
use uuid::Uuid;

use crate::groups::tests::host::Host;
use crate::groups::{Client, Reply, Request, Settings, text};

const GROUP: &str = "group";
const SESSION_MS: u64 = 45_000;
const REBALANCE_TIMEOUT_MS: i32 = 60_000;
/// The id that a host gives its first topic.
const TOPIC: Uuid = Uuid::from_u128(1);

type Outcome<T> = Result<T, ErrorCode>;

fn outcome(code: i16) -> Outcome<()> {
    ErrorCode::try_from_code(code).map_or(Ok(()), Err)
}

/// With the topic "a" of four partitions.
fn host_with(settings: Settings) -> Host {
    let mut host = Host::new(settings);
    assert_eq!(host.set_topic("a", 4), TOPIC);
    host
}

fn host() -> Host {
    host_with(Settings::default())
}

fn beat(member: &str, epoch: i32) -> Heartbeat {
    (Heartbeat::default().with_group_id(text(GROUP).into()))
        .with_member_id(text(member))
        .with_member_epoch(epoch)
}

/// Says that the member has these partitions of the first topic, and no others.
fn owning(member: &str, epoch: i32, indexes: &[i32]) -> Heartbeat {
    let owned = TopicPartitions::default().with_topic_id(TOPIC);
    beat(member, epoch).with_topic_partitions(Some(vec![owned.with_partitions(indexes.into())]))
}

fn subscribed(request: Heartbeat, topics: &[&str]) -> Heartbeat {
    request.with_subscribed_topic_names(Some(topics.iter().map(|it| text(it).into()).collect()))
}

fn joining(member: &str) -> Heartbeat {
    subscribed(beat(member, 0), &["a"])
        .with_rebalance_timeout_ms(REBALANCE_TIMEOUT_MS)
        .with_topic_partitions(Some(Vec::new()))
}

fn of_instance(request: Heartbeat, instance_id: &str) -> Heartbeat {
    request.with_instance_id(Some(text(instance_id)))
}

fn send(host: &mut Host, request: Heartbeat) -> ConsumerGroupHeartbeatResponse {
    match host.ask(1, Request::ConsumerHeartbeat(request, Client::default())) {
        Reply::ConsumerHeartbeat(reply) => reply,
        other => panic!("{other:?}"),
    }
}

/// The member's epoch and, if it is told them, the indexes of its partitions of all topics.
fn told(host: &mut Host, request: Heartbeat) -> Outcome<(i32, Option<Vec<i32>>)> {
    let reply = send(host, request);
    outcome(reply.error_code)?;
    let topics = reply.assignment.map(|it| it.topic_partitions.into_iter());
    let indexes = topics.map(|topics| topics.flat_map(|it| it.partitions).collect());
    Ok((reply.member_epoch, indexes))
}

fn given(epoch: i32, indexes: &[i32]) -> Outcome<(i32, Option<Vec<i32>>)> {
    Ok((epoch, Some(indexes.into())))
}

fn describe(host: &mut Host) -> DescribedGroup {
    match host.ask(1, Request::ConsumerDescribe(text(GROUP).into())) {
        Reply::ConsumerDescribe(reply) => reply,
        other => panic!("{other:?}"),
    }
}

/// The group's kind and state, as ListGroups has them.
fn listed(host: &mut Host) -> String {
    let Reply::List(reply) = host.ask(5, Request::List(Default::default())) else {
        panic!("a list");
    };
    let listed = reply.groups.iter();
    String::from_iter(listed.map(|it| format!("{} {}", it.group_type, it.group_state)))
}

fn commit(host: &mut Host, version: i16, member: &str, epoch: i32, index: i32) -> Outcome<()> {
    let partition = OffsetCommitRequestPartition::default().with_partition_index(index);
    let topic = OffsetCommitRequestTopic::default().with_name(text("a").into());
    let request = (OffsetCommitRequest::default().with_group_id(text(GROUP).into()))
        .with_member_id(text(member))
        .with_generation_id_or_member_epoch(epoch)
        .with_topics(vec![topic.with_partitions(vec![partition])]);
    match host.ask(version, Request::CommitOffsets(request)) {
        Reply::CommitOffsets(reply) => outcome(reply.topics[0].partitions[0].error_code),
        other => panic!("{other:?}"),
    }
}

/// "one" has partitions 0 and 1 since epoch 2, and "two" the others since the present epoch, 3.
fn share_between(host: &mut Host, one: Heartbeat, two: Heartbeat) {
    assert_eq!(told(host, one), given(2, &[0, 1, 2, 3]));
    assert_eq!(told(host, two), given(3, &[]));
    assert_eq!(told(host, beat("one", 2)), given(2, &[0, 1]));
    assert_eq!(told(host, owning("one", 2, &[0, 1])), Ok((3, None)));
    assert_eq!(told(host, beat("two", 3)), given(3, &[2, 3]));
    assert_eq!(told(host, owning("two", 3, &[2, 3])), Ok((3, None)));
}

fn pair() -> Host {
    let mut host = host();
    share_between(&mut host, joining("one"), joining("two"));
    host
}
