//! DeleteRecords, versions 0 to 2. The new start of each log is durable before the reply, on
//! the leader and on its live followers.

use std::time::Duration;

use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};
use klamm_controller::names;
use klamm_protocol::{ErrorCode, TopicRef};

use super::RequestContext;

const UP_TO_HIGH_WATERMARK: i64 = -1;
const NO_LOW_WATERMARK: i64 = -1;

pub async fn handle(
    context: &RequestContext,
    request: DeleteRecordsRequest,
) -> DeleteRecordsResponse {
    let deadline = context.core.now() + Duration::from_millis(request.timeout_ms.max(0) as u64);
    let questions = request.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|asked| {
            let address = context.locate(TopicRef::Name(&topic.name), asked.partition_index)?;
            if names::is_internal(&topic.name) {
                return Err(ErrorCode::InvalidTopicException);
            }
            let offset = Some(asked.offset).filter(|&it| it != UP_TO_HIGH_WATERMARK);
            Ok((address, (offset, deadline)))
        })
    });
    let answers = context.ask_partitions(
        questions,
        |shard, partition, (offset, deadline)| async move {
            partition.delete_before(&shard, offset, deadline).await
        },
    );
    let mut answers = answers.await.into_iter();

    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic
            .partitions
            .iter()
            .zip(&mut answers)
            .map(|(asked, answer)| {
                DeleteRecordsPartitionResult::default()
                    .with_partition_index(asked.partition_index)
                    .with_low_watermark(answer.unwrap_or(NO_LOW_WATERMARK))
                    .with_error_code(answer.map_or_else(|error| error.code(), |_| 0))
            });
        DeleteRecordsTopicResult::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    });
    DeleteRecordsResponse::default().with_topics(topics.collect())
}
