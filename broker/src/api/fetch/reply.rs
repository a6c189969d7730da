//! Writes a Fetch reply around its records, which stay where they are: in memory or in files.

use bytes::BytesMut;
use klamm_protocol::fetch::{PartitionResponse, ResponseHead, ResponseWriter};
use klamm_storage::Part;

use super::session::Answer;
use crate::api::leaders::LeaderHints;
use crate::api::{Client, Reply, known_error};
use crate::connection::Fault;
use crate::shard::Shard;

const FIRST_WITH_STORAGE_ERROR: i16 = 6;
const FIRST_WITH_LEADER: i16 = 16;
/// Enough for the fields of a reply, or those of a partition with its topic.
const FIELDS_BYTES: usize = 64;

/// What of the request shapes the reply.
#[derive(Clone, Copy)]
pub struct Form {
    pub version: i16,
    pub correlation_id: i32,
    pub reads_committed: bool,
}

pub fn write(
    shard: &Shard,
    client: &Client,
    form: Form,
    head: ResponseHead,
    answers: Vec<Answer>,
) -> Result<Reply, Fault> {
    let topics = answers.chunk_by(|one, next| one.topic == next.topic);
    let mut fields = BytesMut::with_capacity(FIELDS_BYTES * (1 + answers.len()));
    let mut writer = ResponseWriter::begin(
        &mut fields,
        form.correlation_id,
        form.version,
        head,
        topics.clone().count(),
    );
    let mut hints = LeaderHints::default();
    let mut records_at = Vec::with_capacity(answers.len());
    for partitions in topics {
        let topic = partitions[0].topic.as_ref();
        writer.topic(topic, partitions.len());
        for Answer { index, result, .. } in partitions {
            let response = match result {
                Ok(found) => PartitionResponse {
                    high_watermark: found.high_watermark,
                    // Without transactions, every record is stable and none is aborted.
                    last_stable_offset: found.high_watermark,
                    aborted_transactions: form.reads_committed.then_some(&[]),
                    log_start_offset: found.log_start_offset,
                    diverging_epoch: found.diverging_epoch,
                    preferred_read_replica: found.preferred_replica,
                    records_bytes: found.records.length,
                    ..PartitionResponse::new(*index)
                },
                Err(error) => PartitionResponse {
                    error: Some(known_error(
                        *error,
                        form.version >= FIRST_WITH_STORAGE_ERROR,
                    )),
                    current_leader: (hints.hint(shard, topic, *index, Some(*error)))
                        .filter(|_| form.version >= FIRST_WITH_LEADER),
                    ..PartitionResponse::new(*index)
                },
            };
            records_at.push(writer.partition(&response));
        }
    }
    writer.finish(&hints.endpoints(&client.listener))?;

    let (fields, mut from) = (fields.freeze(), 0);
    let mut reply = Vec::with_capacity(1 + 2 * answers.len());
    for (answer, at) in answers.into_iter().zip(records_at) {
        if let Ok(found) = answer.result
            && found.records.length > 0
        {
            reply.push(Part::Memory(fields.slice(from..at)));
            reply.extend(found.records.parts);
            from = at;
        }
    }
    reply.push(Part::Memory(fields.slice(from..)));
    Ok(reply)
}
