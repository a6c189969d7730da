//! A member's requests in the consumer protocol.

use kafka_protocol::messages::ConsumerGroupHeartbeatRequest;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::protocol::StrBytes;

use super::super::connection::Client;
use super::member::{Member, REBALANCE_TIMEOUT_MS, Sent};
use super::{MEMBERS_GROUP, group_id};
use crate::verdict::Step;

const FIRST_VERSION_WITH_REGEX: i16 = 1;
/// Matches the names that the admin gives to topics, but for the one that it reuses.
const REGEX: &str = r"topic\d+";

impl Member {
    fn heartbeat_of(&self, id: StrBytes, epoch: i32) -> ConsumerGroupHeartbeatRequest {
        (ConsumerGroupHeartbeatRequest::default().with_group_id(group_id(MEMBERS_GROUP)))
            .with_member_id(id)
            .with_instance_id(self.instance_id.clone())
            .with_member_epoch(epoch)
    }

    /// If it `may_lose_reply`, the next heartbeat is now and then the same as if none had been sent.
    pub async fn consumer_heartbeat(&mut self, client: &mut Client, may_lose_reply: bool) -> Step {
        if self.id.is_empty() {
            self.id = format!("member{}", client.random.any()).into();
        }
        let mut request = self.heartbeat_of(self.id.clone(), self.epoch);
        if self.must_join || self.seat().calm_heartbeats == 0 {
            let owned = Vec::from_iter(self.seat().owned.iter().copied());
            let topics = owned.chunk_by(|one, next| one.0 == next.0).map(|run| {
                let indexes = run.iter().map(|partition| partition.1).collect();
                (TopicPartitions::default().with_topic_id(run[0].0)).with_partitions(indexes)
            });
            request.topic_partitions = Some(topics.collect());
        }
        if self.must_join {
            let by_regex = client.random.one_in(3);
            let names = self.topics.iter().filter(|_| !by_regex);
            request = (request.with_rebalance_timeout_ms(REBALANCE_TIMEOUT_MS))
                .with_subscribed_topic_names(Some(names.map(|it| it.0.clone().into()).collect()))
                .with_subscribed_topic_regex(Some(if by_regex { REGEX } else { "" }.into()));
        }
        let least_version = if self.must_join {
            FIRST_VERSION_WITH_REGEX
        } else {
            0
        };
        let version = client.version::<ConsumerGroupHeartbeatRequest>(least_version);
        let sent = Sent::now(client);
        let response = self.claim(client, version, &request).await?;
        if may_lose_reply && !self.must_join && client.random.one_in(4) {
            let has_assignment = response.assignment.is_some();
            (client.cluster.judge).add("assignments lost on the way", has_assignment.into());
            return Ok(());
        }
        if !self.heed(client, "ConsumerGroupHeartbeat", response.error_code)? {
            return Ok(());
        }
        (self.epoch, self.must_join) = (response.member_epoch, false);
        let assigned = response.assignment.map(|assignment| {
            let topics = assignment.topic_partitions.iter();
            topics
                .flat_map(|it| it.partitions.iter().map(|index| (it.topic_id, *index)))
                .collect()
        });
        self.hold(client, sent, assigned)
    }

    pub async fn leave_as_consumer(&mut self, client: &mut Client, id: StrBytes) -> Step {
        let epoch = if self.instance_id.is_some() { -2 } else { -1 };
        let response = client.ask(0, &self.heartbeat_of(id, epoch)).await?;
        self.heed(client, "leaving", response.error_code).map(drop)
    }
}
