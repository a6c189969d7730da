//! OffsetFetch, versions 1 to 10: one group's committed offsets, and from version 8 several groups'.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError::{CoordinatorNotAvailable, NotCoordinator};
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

const FIRST_VERSION_WITH_GROUP_ERROR: i16 = 2;
const FIRST_VERSION_WITH_SEVERAL_GROUPS: i16 = 8;
const NO_OFFSET: i64 = -1;

pub async fn handle(context: &RequestContext, request: OffsetFetchRequest) -> OffsetFetchResponse {
    if context.version >= FIRST_VERSION_WITH_SEVERAL_GROUPS {
        return OffsetFetchResponse::default().with_groups(fetch(context, request.groups).await);
    }
    let topics = request.topics.as_ref().map(|topics| {
        let convert = |topic: &OffsetFetchRequestTopic| {
            OffsetFetchRequestTopics::default()
                .with_name(topic.name.clone())
                .with_partition_indexes(topic.partition_indexes.clone())
        };
        topics.iter().map(convert).collect()
    });
    let asked = OffsetFetchRequestGroup::default()
        .with_group_id(request.group_id)
        .with_topics(topics);
    let group = fetch(context, vec![asked]).await.remove(0);
    let response = OffsetFetchResponse::default();
    match group.error_code {
        0 => response.with_topics(group.topics.into_iter().map(older_form).collect()),
        code if context.version >= FIRST_VERSION_WITH_GROUP_ERROR => response.with_error_code(code),
        code => {
            let topics = request.topics.into_iter().flatten();
            response.with_topics(topics.map(|topic| refused(topic, code)).collect())
        }
    }
}

async fn fetch(
    context: &RequestContext,
    groups: Vec<OffsetFetchRequestGroup>,
) -> Vec<OffsetFetchResponseGroup> {
    let requests = without_repeats(groups).map(Request::FetchOffsets);
    let groups = ask_each(context, requests).await.map(|reply| {
        let group = response!(FetchOffsets, reply);
        // Java consumers before 3.9 give up on that error here.
        match group.error_code == CoordinatorNotAvailable.code() {
            true => group.with_error_code(NotCoordinator.code()),
            false => group,
        }
    });
    groups.collect()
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

fn refused(topic: OffsetFetchRequestTopic, code: i16) -> OffsetFetchResponseTopic {
    let partitions = topic.partition_indexes.into_iter().map(|index| {
        OffsetFetchResponsePartition::default()
            .with_partition_index(index)
            .with_committed_offset(NO_OFFSET)
            .with_error_code(code)
    });
    OffsetFetchResponseTopic::default()
        .with_name(topic.name)
        .with_partitions(partitions.collect())
}
