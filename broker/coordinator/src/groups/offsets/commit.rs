//! OffsetCommit.

use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestPartition;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};
use klamm_protocol::ErrorCode;

use crate::TopicInfo;
use crate::groups::records::MAX_TEXT_BYTES;
use crate::groups::records::offset::{OffsetKey, OffsetValue};
use crate::groups::{GroupCoordinator, Turn, code};

const GROUP_NOT_FOUND_VERSION: i16 = 9;
const TOPIC_ID_VERSION: i16 = 10;

/// One valid part of a request.
pub(in crate::groups) struct Commit<'a> {
    pub topic: TopicInfo<'a>,
    pub partition: &'a OffsetCommitRequestPartition,
}

impl<'a> Commit<'a> {
    fn key(&self, group: &'a str) -> OffsetKey<'a> {
        OffsetKey {
            group,
            topic: self.topic.name,
            partition: self.partition.partition_index,
        }
    }

    /// In runs of one topic.
    pub(super) fn by_topic(commits: &[Self]) -> impl Iterator<Item = &[Self]> {
        commits.chunk_by(|one, next| one.topic.id == next.topic.id)
    }

    pub(super) fn metadata(&self) -> &'a str {
        (self.partition.committed_metadata.as_deref()).unwrap_or_default()
    }
}

impl GroupCoordinator {
    pub(in crate::groups) fn commit_offsets(
        &mut self,
        request: &OffsetCommitRequest,
        version: i16,
        turn: &mut Turn<'_>,
    ) -> OffsetCommitResponse {
        let catalog = turn.world.catalog;
        let mut commits = Vec::new();
        let mut names_a_partition = false;
        let mut reply = commit_reply(request, Ok(()));
        for (asked, answered) in request.topics.iter().zip(&mut reply.topics) {
            let topic = match version {
                TOPIC_ID_VERSION.. => {
                    (catalog.topic_by_id(asked.topic_id)).ok_or(ErrorCode::UnknownTopicId)
                }
                _ => (catalog.topic(&asked.name)).ok_or(ErrorCode::UnknownTopicOrPartition),
            };
            commits.reserve(asked.partitions.len());
            for (partition, answered) in asked.partitions.iter().zip(&mut answered.partitions) {
                answered.error_code = code(topic.and_then(|topic| {
                    if !topic.has_partition(partition.partition_index) {
                        return Err(ErrorCode::UnknownTopicOrPartition);
                    }
                    names_a_partition = true;
                    let commit = Commit { topic, partition };
                    self.check_metadata(commit.metadata())?;
                    commits.push(commit);
                    Ok(())
                }));
            }
        }
        if names_a_partition && let Err(error) = self.commit(request, version, &commits, turn) {
            let overridden = [0, ErrorCode::OffsetMetadataTooLarge.code()];
            (reply.topics.iter_mut())
                .flat_map(|topic| &mut topic.partitions)
                .filter(|partition| overridden.contains(&partition.error_code))
                .for_each(|partition| partition.error_code = error.code());
        }
        reply
    }

    /// Kafka's limit counts UTF-16 units, whatever its name says.
    fn check_metadata(&self, metadata: &str) -> Result<(), ErrorCode> {
        let limit = self.settings.offset_metadata_max_bytes;
        if metadata.len() > MAX_TEXT_BYTES
            || metadata.len() > limit && metadata.encode_utf16().count() > limit
        {
            return Err(ErrorCode::OffsetMetadataTooLarge);
        }
        Ok(())
    }

    /// All of `commits` or none.
    fn commit(
        &mut self,
        request: &OffsetCommitRequest,
        version: i16,
        commits: &[Commit<'_>],
        turn: &mut Turn<'_>,
    ) -> Result<(), ErrorCode> {
        let id = request.group_id.as_str();
        match self.groups.get(id) {
            Some(group) => group.admit_commit(request, version, commits, turn)?,
            None if request.generation_id_or_member_epoch < 0 => {}
            None if self.has_group(id) => return Err(ErrorCode::UnknownMemberId),
            None if version >= GROUP_NOT_FOUND_VERSION => return Err(ErrorCode::GroupIdNotFound),
            None => return Err(ErrorCode::IllegalGeneration),
        }
        self.check_size(id, commits)?;
        let now = turn.world.wall_clock_ms;
        let retention_ms = Some(request.retention_time_ms).filter(|&ms| ms != -1);
        for commit in commits {
            let value = OffsetValue {
                offset: commit.partition.committed_offset,
                leader_epoch: commit.partition.committed_leader_epoch,
                metadata: commit.metadata(),
                commit_timestamp: now,
                expire_timestamp: retention_ms.map(|ms| now.saturating_add(ms)),
                topic_id: commit.topic.id,
            };
            turn.write(|key| commit.key(id).write(key), |out| value.write(out));
        }
        for run in Commit::by_topic(commits) {
            let TopicInfo { name, id, .. } = run[0].topic;
            if !self.offsets.topics.contains_key(name) {
                self.offsets.topics.insert(name.clone(), id);
            }
        }
        Ok(())
    }

    fn check_size(&self, group: &str, commits: &[Commit<'_>]) -> Result<(), ErrorCode> {
        let record_bytes =
            |it: &Commit<'_>| OffsetKey::record_bytes(group, it.topic.name) + it.metadata().len();
        if commits.iter().map(record_bytes).sum::<usize>() > self.settings.max_write_bytes {
            return Err(ErrorCode::InvalidCommitOffsetSize);
        }
        let growth_bytes = self.offsets.growth_bytes(group, commits);
        let has_room = if self.groups.get(group).is_some_and(|it| !it.is_empty()) {
            self.allowance.has_room_to_grow(growth_bytes)
        } else {
            self.allowance.has_room_for(growth_bytes)
        };
        has_room
            .then_some(())
            .ok_or(ErrorCode::InvalidCommitOffsetSize)
    }
}

/// Says the same of every partition.
pub(in crate::groups) fn commit_reply(
    request: &OffsetCommitRequest,
    result: Result<(), ErrorCode>,
) -> OffsetCommitResponse {
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|partition| {
            OffsetCommitResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(code(result))
        });
        OffsetCommitResponseTopic::default()
            .with_name(topic.name.clone())
            .with_topic_id(topic.topic_id)
            .with_partitions(partitions.collect())
    });
    OffsetCommitResponse::default().with_topics(topics.collect())
}
