//! DescribeTopicPartitions, version 0: topics in order of name, a page of partitions at a time.

use std::collections::BTreeSet;
use std::ops::Range;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition as PartitionResult,
    DescribeTopicPartitionsResponseTopic as TopicResult,
};
use kafka_protocol::messages::{
    DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse, TopicName,
};
use klamm_controller::{Topic, names};

use super::RequestContext;
use super::listing::{self, TOPIC_OPERATIONS, broker_ids};

pub async fn handle(
    context: &RequestContext,
    request: DescribeTopicPartitionsRequest,
) -> DescribeTopicPartitionsResponse {
    let asked: BTreeSet<&str> = (request.topics.iter().map(|topic| topic.name.as_str())).collect();
    let mut start = ("", 0);
    if let Some(cursor) = &request.cursor {
        let name = cursor.topic_name.as_str();
        match usize::try_from(cursor.partition_index) {
            Ok(partition) if asked.is_empty() || asked.contains(name) => start = (name, partition),
            _ => return invalid(&request),
        }
    }
    let limit = (request.response_partition_limit.max(1) as usize)
        .min(context.settings.max_request_partition_size_limit);
    let image = &context.image;
    if asked.is_empty() {
        let names = image.topics_from(start.0).map(|topic| &*topic.name);
        page(context, names, start, limit)
    } else {
        page(context, asked.range(start.0..).copied(), start, limit)
    }
}

fn page<'a>(
    context: &RequestContext,
    names: impl Iterator<Item = &'a str>,
    (first_name, first_partition): (&str, usize),
    mut room: usize,
) -> DescribeTopicPartitionsResponse {
    let mut response = DescribeTopicPartitionsResponse::default();
    for name in names {
        if room == 0 {
            return response.with_next_cursor(Some(cursor(name, 0)));
        }
        let result = TopicResult::default()
            .with_name(Some(TopicName(name.to_owned().into())))
            .with_is_internal(names::is_internal(name))
            .with_topic_authorized_operations(TOPIC_OPERATIONS);
        let Some(topic) = context.image.topic(name) else {
            let code = listing::missing_topic_code(name);
            response.topics.push(result.with_error_code(code));
            continue;
        };
        let count = topic.partitions.len();
        let skipped = if name == first_name {
            first_partition
        } else {
            0
        };
        let shown = skipped.min(count)..count.min(skipped + room);
        room -= shown.len();
        let partitions = describe(context, topic, shown.clone());
        (response.topics).push(result.with_topic_id(topic.id).with_partitions(partitions));
        if shown.end < count {
            return response.with_next_cursor(Some(cursor(name, shown.end)));
        }
    }
    response
}

fn describe(
    context: &RequestContext,
    topic: &Topic,
    indexes: Range<usize>,
) -> Vec<PartitionResult> {
    let results = indexes.map(|index| {
        let partition = &topic.partitions[index];
        PartitionResult::default()
            .with_partition_index(index as i32)
            .with_leader_id(listing::leader_id(context, partition))
            .with_leader_epoch(partition.leader_epoch)
            .with_replica_nodes(broker_ids(&partition.replicas))
            .with_isr_nodes(broker_ids(&partition.isr))
            .with_eligible_leader_replicas(Some(broker_ids(&partition.elr)))
            .with_last_known_elr(Some(broker_ids(partition.last_known_leader.as_slice())))
            .with_offline_replicas(listing::offline_replicas(context, partition))
    });
    results.collect()
}

fn cursor(name: &str, partition: usize) -> Cursor {
    Cursor::default()
        .with_topic_name(TopicName(name.to_owned().into()))
        .with_partition_index(partition as i32)
}

fn invalid(request: &DescribeTopicPartitionsRequest) -> DescribeTopicPartitionsResponse {
    let topics = request.topics.iter().map(|topic| {
        TopicResult::default()
            .with_error_code(ResponseError::InvalidRequest.code())
            .with_name(Some(topic.name.clone()))
    });
    DescribeTopicPartitionsResponse::default().with_topics(topics.collect())
}
