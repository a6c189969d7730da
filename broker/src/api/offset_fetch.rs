//! OffsetFetch, versions 1 to 10: one group's committed offsets, and from version 8 several groups'.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponseTopic,
    OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse};
use klamm_coordinator::groups::Request;

use super::RequestContext;
use super::groups::{ask_each, response};

const FIRST_VERSION_WITH_SEVERAL_GROUPS: i16 = 8;

pub async fn handle(context: &RequestContext, request: OffsetFetchRequest) -> OffsetFetchResponse {
    if context.version >= FIRST_VERSION_WITH_SEVERAL_GROUPS {
        return OffsetFetchResponse::default().with_groups(fetch(context, request.groups).await);
    }
    let convert = |topic: OffsetFetchRequestTopic| {
        OffsetFetchRequestTopics::default()
            .with_name(topic.name)
            .with_partition_indexes(topic.partition_indexes)
    };
    let topics = (request.topics).map(|topics| topics.into_iter().map(convert).collect());
    let asked = OffsetFetchRequestGroup::default()
        .with_group_id(request.group_id)
        .with_topics(topics);
    let group = fetch(context, vec![asked]).await.remove(0);
    OffsetFetchResponse::default()
        .with_error_code(group.error_code)
        .with_topics(group.topics.into_iter().map(older_form).collect())
}

async fn fetch(
    context: &RequestContext,
    groups: Vec<OffsetFetchRequestGroup>,
) -> Vec<OffsetFetchResponseGroup> {
    let requests = without_repeats(groups).map(Request::FetchOffsets);
    let replies = ask_each(context, requests).await;
    Vec::from_iter(replies.map(|reply| response!(FetchOffsets, reply)))
}

/// Asks for each offset once, so that a short request cannot ask for a reply of any size.
fn without_repeats(
    groups: Vec<OffsetFetchRequestGroup>,
) -> impl Iterator<Item = OffsetFetchRequestGroup> {
    let mut whole_groups = BTreeSet::new();
    let mut asked = BTreeMap::<_, BTreeMap<_, BTreeSet<i32>>>::new();
    groups.into_iter().filter_map(move |mut group| {
        let Some(topics) = &mut group.topics else {
            return whole_groups.insert(group.group_id.clone()).then_some(group);
        };
        let asked = asked.entry(group.group_id.clone()).or_default();
        for topic in topics {
            let asked = asked
                .entry((topic.name.clone(), topic.topic_id))
                .or_default();
            topic.partition_indexes.retain(|&index| asked.insert(index));
        }
        Some(group)
    })
}

fn older_form(topic: OffsetFetchResponseTopics) -> OffsetFetchResponseTopic {
    let partitions = topic.partitions.into_iter().map(|partition| {
        OffsetFetchResponsePartition::default()
            .with_partition_index(partition.partition_index)
            .with_committed_offset(partition.committed_offset)
            .with_committed_leader_epoch(partition.committed_leader_epoch)
            .with_metadata(partition.metadata)
            .with_error_code(partition.error_code)
    });
    OffsetFetchResponseTopic::default()
        .with_name(topic.name)
        .with_partitions(partitions.collect())
}
