//! OffsetFetch, for one group.

use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartitions, OffsetFetchResponseTopics,
};
use klamm_protocol::ErrorCode;

use crate::Catalog;
use crate::groups::records::offset::OffsetValue;
use crate::groups::{GroupCoordinator, text};

/// Before this version an error can only be told for each partition.
const GROUP_ERROR_VERSION: i16 = 2;
const TOPIC_ID_VERSION: i16 = 10;

impl GroupCoordinator {
    pub(in crate::groups) fn fetch_offsets(
        &self,
        request: &OffsetFetchRequestGroup,
        version: i16,
        catalog: &dyn Catalog,
    ) -> Result<OffsetFetchResponseGroup, ErrorCode> {
        let id = request.group_id.as_str();
        if let Some(group) = self.groups.get(id) {
            group.admit_fetch(request)?;
        }
        let topics = match &request.topics {
            Some(topics) => self.named_offsets(id, topics, version, catalog),
            None => self.all_offsets(id, catalog),
        };
        Ok(OffsetFetchResponseGroup::default()
            .with_group_id(request.group_id.clone())
            .with_topics(topics))
    }

    fn named_offsets(
        &self,
        group: &str,
        topics: &[OffsetFetchRequestTopics],
        version: i16,
        catalog: &dyn Catalog,
    ) -> Vec<OffsetFetchResponseTopics> {
        let fetch = |asked: &OffsetFetchRequestTopics| {
            let topic = match version {
                TOPIC_ID_VERSION.. => catalog.topic_by_id(asked.topic_id),
                _ => catalog.topic(&asked.name),
            };
            let Some(topic) = topic else {
                let error = (version >= TOPIC_ID_VERSION).then_some(ErrorCode::UnknownTopicId);
                return without_offsets(asked, error);
            };
            let stored = self.offsets.of_topic(group, topic.name);
            let partitions = asked.partition_indexes.iter().map(|&index| {
                match stored.and_then(|stored| stored.get(index)) {
                    Some(value) if value.topic_id == topic.id => committed(index, &value),
                    _ => uncommitted(index),
                }
            });
            answering(asked).with_partitions(partitions.collect())
        };
        topics.iter().map(fetch).collect()
    }

    fn all_offsets(&self, group: &str, catalog: &dyn Catalog) -> Vec<OffsetFetchResponseTopics> {
        let stored = self.offsets.of_group(group).into_iter().flatten();
        let topics = stored.filter_map(|(name, partitions)| {
            let topic = catalog.topic(name)?;
            let partitions: Vec<_> = (partitions.iter())
                .filter(|(_, value)| value.topic_id == topic.id)
                .map(|(index, value)| committed(index, &value))
                .collect();
            (!partitions.is_empty()).then(|| {
                OffsetFetchResponseTopics::default()
                    .with_name(text(name).into())
                    .with_topic_id(topic.id)
                    .with_partitions(partitions)
            })
        });
        let mut topics: Vec<_> = topics.collect();
        topics.sort_unstable_by(|one, other| one.name.cmp(&other.name));
        topics
    }
}

pub(in crate::groups) fn fetch_refusal(
    request: &OffsetFetchRequestGroup,
    version: i16,
    error: ErrorCode,
) -> OffsetFetchResponseGroup {
    let error = match error {
        // Java consumers before 3.9 give up on that error here.
        ErrorCode::CoordinatorNotAvailable => ErrorCode::NotCoordinator,
        other => other,
    };
    let reply = OffsetFetchResponseGroup::default().with_group_id(request.group_id.clone());
    if version >= GROUP_ERROR_VERSION {
        return reply.with_error_code(error.code());
    }
    let topics = request.topics.iter().flatten();
    let topics = topics.map(|asked| without_offsets(asked, Some(error)));
    reply.with_topics(topics.collect())
}

fn answering(asked: &OffsetFetchRequestTopics) -> OffsetFetchResponseTopics {
    OffsetFetchResponseTopics::default()
        .with_name(asked.name.clone())
        .with_topic_id(asked.topic_id)
}

fn without_offsets(
    asked: &OffsetFetchRequestTopics,
    error: Option<ErrorCode>,
) -> OffsetFetchResponseTopics {
    let code = error.map_or(0, |error| error.code());
    let partitions = asked.partition_indexes.iter();
    let partitions = partitions.map(|&index| uncommitted(index).with_error_code(code));
    answering(asked).with_partitions(partitions.collect())
}

fn uncommitted(index: i32) -> OffsetFetchResponsePartitions {
    OffsetFetchResponsePartitions::default()
        .with_partition_index(index)
        .with_committed_offset(-1)
}

fn committed(index: i32, value: &OffsetValue<'_>) -> OffsetFetchResponsePartitions {
    uncommitted(index)
        .with_committed_offset(value.offset)
        .with_committed_leader_epoch(value.leader_epoch)
        .with_metadata(Some(text(value.metadata)))
}
