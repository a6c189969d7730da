//! OffsetDelete, and the tombstones of offsets.

use std::sync::Arc;

use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};
use klamm_protocol::ErrorCode;

use crate::groups::records::offset::OffsetKey;
use crate::groups::{GroupCoordinator, Turn, code};

/// Topics and partitions of one group.
pub(super) type Doomed = Vec<(Arc<str>, i32)>;

impl GroupCoordinator {
    pub(in crate::groups) fn delete_offsets(
        &mut self,
        request: &OffsetDeleteRequest,
        turn: &mut Turn<'_>,
    ) -> Result<OffsetDeleteResponse, ErrorCode> {
        let id = request.group_id.as_str();
        if !self.has_group(id) {
            return Err(ErrorCode::GroupIdNotFound);
        }
        let subscription = (self.groups.get(id))
            .map(|group| group.subscription().ok_or(ErrorCode::NonEmptyGroup))
            .transpose()?;
        let mut doomed = Doomed::new();
        let topics = request.topics.iter().map(|asked| {
            let topic = turn.world.catalog.topic(&asked.name);
            let is_subscribed = subscription.as_ref().is_some_and(|has| has(&asked.name));
            let partitions = asked.partitions.iter().map(|partition| {
                let index = partition.partition_index;
                let result = match topic.filter(|topic| topic.has_partition(index)) {
                    None => Err(ErrorCode::UnknownTopicOrPartition),
                    Some(_) if is_subscribed => Err(ErrorCode::GroupSubscribedToTopic),
                    Some(topic) => {
                        doomed.push((Arc::clone(topic.name), index));
                        Ok(())
                    }
                };
                OffsetDeleteResponsePartition::default()
                    .with_partition_index(index)
                    .with_error_code(code(result))
            });
            OffsetDeleteResponseTopic::default()
                .with_name(asked.name.clone())
                .with_partitions(partitions.collect())
        });
        let reply = OffsetDeleteResponse::default().with_topics(topics.collect());
        drop(subscription);
        self.write_offset_tombstones(id, doomed, turn);
        Ok(reply)
    }

    pub(super) fn write_offset_tombstones(
        &mut self,
        group: &str,
        doomed: Doomed,
        turn: &mut Turn<'_>,
    ) {
        for (topic, partition) in doomed {
            let stored = self.offsets.of_topic(group, &topic);
            if stored.is_some_and(|stored| stored.get(partition).is_some()) {
                let key = OffsetKey {
                    group,
                    topic: &topic,
                    partition,
                };
                turn.write_tombstone(|out| key.write(out));
                turn.cut(self);
            }
        }
    }
}
