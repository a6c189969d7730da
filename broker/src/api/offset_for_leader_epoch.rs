//! OffsetForLeaderEpoch, versions 2 to 4: where an epoch ends, so that a reader can tell whether
//! what it has read was cut off.

use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};
use klamm_protocol::TopicRef;

use super::RequestContext;

pub async fn handle(
    context: &RequestContext,
    request: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let questions = request.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|asked| {
            let address = context.locate(TopicRef::Name(&topic.topic), asked.partition)?;
            Ok((address, (asked.current_leader_epoch, asked.leader_epoch)))
        })
    });
    let answers = context.ask_partitions(
        questions,
        |_, partition, (current_epoch, epoch)| async move {
            Ok(partition.led(current_epoch)?.log.end_of_epoch(epoch))
        },
    );
    let mut answers = answers.await.into_iter();

    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic
            .partitions
            .iter()
            .zip(&mut answers)
            .map(|(asked, answer)| {
                let result = EpochEndOffset::default().with_partition(asked.partition);
                match answer {
                    Err(error) => result.with_error_code(error.code()),
                    Ok(None) => result,
                    Ok(Some((epoch, offset))) => {
                        result.with_leader_epoch(epoch).with_end_offset(offset)
                    }
                }
            });
        OffsetForLeaderTopicResult::default()
            .with_partitions(partitions.collect())
            .with_topic(topic.topic)
    });
    OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
}
