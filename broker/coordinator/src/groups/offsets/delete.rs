//! Deleting offsets: on request, with their group, and with their topic.

use std::sync::Arc;

use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};
use klamm_protocol::ErrorCode;

use super::belongs_to;
use crate::groups::records::offset::{OffsetKey, OffsetValue};
use crate::groups::{GroupCoordinator, Turn, code};
use crate::{Map, Set};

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

    pub(in crate::groups) fn delete_all_offsets(&mut self, group: &str, turn: &mut Turn<'_>) {
        let doomed = self.offsets_where(group, |_| Some(|_: &OffsetValue<'_>| true));
        self.write_offset_tombstones(group, doomed.collect(), turn);
    }

    /// Deletes the offsets of topics that are gone, or have come back under another id. Looks at
    /// these names, or after a load at all.
    pub(in crate::groups) fn forget_deleted_topics(
        &mut self,
        names: Option<&[&str]>,
        turn: &mut Turn<'_>,
    ) {
        let known = &mut self.offsets.topics;
        let names: Set<_> = match names {
            None => known.keys().cloned().collect(),
            Some(names) => (names.iter())
                .filter_map(|name| Some(Arc::clone(known.get_key_value(*name)?.0)))
                .collect(),
        };
        // Each topic's present id, and whether offsets that carry no id are surely older than it.
        let mut suspects = Map::default();
        for name in names {
            let present = turn.world.catalog.topic(&name).map(|topic| topic.id);
            let earlier = match present {
                Some(id) => known.insert(Arc::clone(&name), id),
                None => known.swap_remove(&name),
            };
            if earlier != present {
                suspects.insert(name, (present, earlier.is_some_and(|id| !id.is_nil())));
            }
        }
        if suspects.is_empty() {
            return;
        }
        let groups: Vec<_> = self.offsets.group_ids().cloned().collect();
        for group in groups {
            let doomed = self.offsets_where(&group, |topic| {
                let &(present, is_replaced) = suspects.get(topic)?;
                Some(move |value: &OffsetValue<'_>| {
                    present.is_none_or(|id| {
                        !belongs_to(value, id) || is_replaced && value.topic_id.is_nil()
                    })
                })
            });
            self.write_offset_tombstones(&group, doomed.collect(), turn);
        }
    }

    /// The group's offsets that pass the test which `test_for` gives for their topic.
    pub(super) fn offsets_where<'a, T: Fn(&OffsetValue<'_>) -> bool>(
        &'a self,
        group: &str,
        test_for: impl Fn(&str) -> Option<T>,
    ) -> impl Iterator<Item = (Arc<str>, i32)> {
        let topics = self.offsets.of_group(group).into_iter().flatten();
        topics
            .filter_map(move |(name, partitions)| Some((name, partitions, test_for(name)?)))
            .flat_map(|(name, partitions, test)| {
                let passed = partitions.iter().filter(move |(_, value)| test(value));
                passed.map(|(partition, _)| (Arc::clone(name), partition))
            })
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
