//! Groups of the consumer protocol, and a member that the tests move step by step.

mod conversions;
pub mod describe;
mod differences;
pub mod heartbeat;
mod settings;

use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;

use crate::groups::offset_commit;
use crate::incremental_alter_configs::SET;
use crate::prelude::*;
use crate::support::wait_for;

/// The type of resource.
const GROUP: i8 = 32;

impl Client {
    /// A group whose assignments follow each change at once.
    fn prompt_group(&mut self) -> GroupId {
        self.group_that_assigns_every("0")
    }

    fn group_that_assigns_every(&mut self, interval_ms: &str) -> GroupId {
        let group = self.group("group");
        let key = "consumer.assignment.interval.ms";
        self.alter(GROUP, &group, (SET, key, Some(interval_ms)))
            .unwrap();
        self.assert_applied(
            |it| it.config(GROUP, &group, key).unwrap().0,
            interval_ms.into(),
        );
        group
    }
}

pub fn joining(group: &GroupId, id: &str, topic: &Topic) -> ConsumerGroupHeartbeatRequest {
    ConsumerGroupHeartbeatRequest::default()
        .with_group_id(group.clone())
        .with_member_id(text(id))
        .with_rebalance_timeout_ms(60_000)
        .with_subscribed_topic_names(Some(vec![name(&topic.name)]))
        .with_topic_partitions(Some(Vec::new()))
}

/// It takes and gives up partitions as soon as it is told to.
struct Consumer {
    /// What it sends to join.
    joining: ConsumerGroupHeartbeatRequest,
    version: i16,
    epoch: i32,
    owned: Vec<(Uuid, i32)>,
}

impl Consumer {
    fn new(group: &GroupId, id: &str, topic: &Topic) -> Self {
        Self {
            joining: joining(group, id, topic),
            version: 1,
            epoch: 0,
            owned: Vec::new(),
        }
    }

    fn of_instance(mut self, instance_id: &str) -> Self {
        self.joining.instance_id = Some(text(instance_id));
        self
    }

    /// Says who it is, and nothing else.
    fn bare(&self, epoch: i32) -> ConsumerGroupHeartbeatRequest {
        ConsumerGroupHeartbeatRequest::default()
            .with_group_id(self.joining.group_id.clone())
            .with_member_id(self.joining.member_id.clone())
            .with_instance_id(self.joining.instance_id.clone())
            .with_member_epoch(epoch)
    }

    fn owning(&self, epoch: i32) -> ConsumerGroupHeartbeatRequest {
        let topics = self.owned.chunk_by(|one, next| one.0 == next.0).map(|run| {
            let indexes = run.iter().map(|partition| partition.1).collect();
            (TopicPartitions::default().with_topic_id(run[0].0)).with_partitions(indexes)
        });
        (self.bare(epoch)).with_topic_partitions(Some(topics.collect()))
    }

    fn send(
        &mut self,
        client: &mut Client,
        request: &ConsumerGroupHeartbeatRequest,
    ) -> Outcome<ConsumerGroupHeartbeatResponse> {
        let response = client.call_at(self.version, request);
        outcome(response.error_code)?;
        self.joining.member_id = response.member_id.clone().unwrap();
        self.epoch = response.member_epoch;
        if let Some(assignment) = &response.assignment {
            let topics = assignment.topic_partitions.iter();
            let owned =
                topics.flat_map(|it| it.partitions.iter().map(|index| (it.topic_id, *index)));
            self.owned = owned.collect();
            self.owned.sort();
        }
        Ok(response)
    }

    fn beat(&mut self, client: &mut Client) -> Outcome<ConsumerGroupHeartbeatResponse> {
        let request = match self.epoch {
            0 => self.joining.clone(),
            epoch => self.owning(epoch),
        };
        self.send(client, &request)
    }

    #[track_caller]
    fn await_count(&mut self, client: &mut Client, count: usize) {
        wait_for("the assignment", || {
            self.beat(client).unwrap();
            (self.owned.len() == count).then_some(())
        });
    }

    /// Lets `other` in, and gives it half of this member's partitions.
    #[track_caller]
    fn share_with(&mut self, client: &mut Client, other: &mut Self) {
        let half = self.owned.len() / 2;
        other.beat(client).unwrap();
        self.await_count(client, half);
        self.beat(client).unwrap();
        other.await_count(client, half);
    }

    fn commit(&self, client: &mut Client, topic: &Topic, index: i32, epoch: i32) -> Outcome {
        let request = offset_commit::request(&self.joining.group_id, topic, &[(index, 5)])
            .with_member_id(self.joining.member_id.clone())
            .with_generation_id_or_member_epoch(epoch);
        offset_commit::outcomes(&client.call(&request))[0]
    }
}
