//! ListOffsets, versions 1 to 11: the ends of a partition, and the offset for a time.

use std::collections::BTreeMap;
use std::rc::Rc;

use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};
use klamm_protocol::batch::NO_TIMESTAMP;
use klamm_protocol::{ErrorCode, TopicRef};
use klamm_storage::TimedOffset;

use super::RequestContext;
use crate::shard::{NO_EPOCH, Partition, error_code};

const FIRST_VERSION_WITH_EPOCH: i16 = 4;
const FIRST_VERSION_WITH_OFFSET_NOT_AVAILABLE: i16 = 5;

#[derive(Clone, Copy)]
enum Target {
    AtOrAfter(i64),
    Latest,
    Earliest,
    MaxTimestamp,
    /// A place in tiered storage, which no partition has.
    Tiered,
}

impl Target {
    fn new(timestamp: i64, version: i16) -> Result<Self, ErrorCode> {
        match (timestamp, version) {
            (0.., _) => Ok(Self::AtOrAfter(timestamp)),
            (-1, _) => Ok(Self::Latest),
            // The second is the earliest offset on a local disk.
            (-2, _) | (-4, 8..) => Ok(Self::Earliest),
            (-3, 7..) => Ok(Self::MaxTimestamp),
            (-5, 9..) | (-6, 11..) => Ok(Self::Tiered),
            _ => Err(ErrorCode::UnsupportedVersion),
        }
    }
}

pub async fn handle(
    context: &RequestContext,
    mut request: ListOffsetsRequest,
) -> ListOffsetsResponse {
    // A partition that is named more than once gets one error.
    let mut is_repeated = BTreeMap::new();
    for topic in &mut request.topics {
        topic.partitions.retain(|partition| {
            let entry = is_repeated.entry((partition.partition_index, topic.name.clone()));
            !*entry.and_modify(|seen| *seen = true).or_insert(false)
        });
    }
    let asked = (request.topics.iter())
        .flat_map(|topic| topic.partitions.iter().map(|it| (&topic.name, it)));
    let questions = asked.map(|(name, partition)| {
        if is_repeated[&(partition.partition_index, name.clone())] {
            return Err(ErrorCode::InvalidRequest);
        }
        let target = Target::new(partition.timestamp, context.version)?;
        let address = context.locate(TopicRef::Name(name), partition.partition_index)?;
        Ok((address, (target, partition.current_leader_epoch)))
    });
    let answers = context.ask_partitions(questions, |_, partition, question| {
        look_up(partition, question)
    });
    let mut answers = answers.await.into_iter();

    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic
            .partitions
            .iter()
            .zip(&mut answers)
            .map(|(asked, answer)| {
                let response = ListOffsetsPartitionResponse::default()
                    .with_partition_index(asked.partition_index);
                match answer {
                    Err(ErrorCode::OffsetNotAvailable)
                        if context.version < FIRST_VERSION_WITH_OFFSET_NOT_AVAILABLE =>
                    {
                        response.with_error_code(ErrorCode::LeaderNotAvailable.code())
                    }
                    Err(error) => response.with_error_code(error.code()),
                    Ok(None) => response,
                    Ok(Some(found)) => response
                        .with_offset(found.offset)
                        .with_timestamp(found.timestamp)
                        .with_leader_epoch(match context.version {
                            FIRST_VERSION_WITH_EPOCH.. => found.leader_epoch,
                            _ => NO_EPOCH,
                        }),
                }
            });
        ListOffsetsTopicResponse::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    });
    ListOffsetsResponse::default().with_topics(topics.collect())
}

async fn look_up(
    partition: Rc<Partition>,
    (target, current_leader_epoch): (Target, i32),
) -> Result<Option<TimedOffset>, ErrorCode> {
    let led = partition.led(current_leader_epoch)?;
    let untimed = |offset, leader_epoch| {
        Ok(Some(TimedOffset {
            offset,
            timestamp: NO_TIMESTAMP,
            leader_epoch,
        }))
    };
    let found = match target {
        // A new leader's watermark may be below one that its predecessor has given out.
        Target::Latest | Target::MaxTimestamp if !led.is_watermark_current => {
            return Err(ErrorCode::OffsetNotAvailable);
        }
        Target::AtOrAfter(timestamp) => {
            led.log.offset_for_time(timestamp, led.high_watermark).await
        }
        Target::MaxTimestamp => led.log.offset_of_max_time(led.high_watermark).await,
        Target::Latest => untimed(led.high_watermark, led.epoch),
        Target::Earliest => {
            let offset = led.log.start_offset();
            untimed(offset, led.log.epoch_at(offset).unwrap_or(NO_EPOCH))
        }
        Target::Tiered => Ok(None),
    };
    match (found, target) {
        (Ok(None), Target::AtOrAfter(_)) if !led.is_watermark_current => {
            Err(ErrorCode::OffsetNotAvailable)
        }
        (found, _) => found.map_err(|error| error_code(&error)),
    }
}
