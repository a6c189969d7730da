//! What a consumer group looks like to administrators, and whose commits it accepts.

use kafka_protocol::messages::consumer_group_describe_response::{
    self as described, Assignment, DescribedGroup, TopicPartitions,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::{GroupId, OffsetCommitRequest};
use klamm_protocol::ErrorCode;

use super::embedded::PROTOCOL_TYPE;
use super::member::{Member, Profile, find_grant};
use super::{ConsumerGroup, Refusal, assignors};
use crate::Catalog;
use crate::groups::group::{Listing, Subscription};
use crate::groups::offsets::Commit;
use crate::groups::roster::{Partition, by_topic};
use crate::groups::{GroupCoordinator, text};

/// From this version OffsetCommit carries a member's epoch.
const COMMIT_EPOCH_VERSION: i16 = 9;
/// From this version ConsumerGroupDescribe says which protocol a member speaks.
const MEMBER_TYPE_VERSION: i16 = 1;

impl GroupCoordinator {
    pub(in crate::groups) fn describe_consumer(
        &self,
        id: &GroupId,
        version: i16,
        catalog: &dyn Catalog,
    ) -> DescribedGroup {
        let described = DescribedGroup::default().with_group_id(id.clone());
        let group = match self.find_consumer(id) {
            Ok(group) => group,
            Err(Refusal(error, message)) => {
                return (described.with_error_code(error.code()))
                    .with_error_message(Some(message.into()));
            }
        };
        let members = group.roster.members.iter().map(|(id, member)| {
            let (profile, target) = (&member.profile, group.roster.target_of(id));
            let topics = profile.topics.names().iter().map(|name| text(name).into());
            let mut described = described::Member::default()
                .with_member_id(text(id))
                .with_instance_id(profile.instance_id.as_deref().map(text))
                .with_rack_id(profile.rack_id.as_deref().map(text))
                .with_member_epoch(member.progress.epoch)
                .with_client_id(text(&profile.client_id))
                .with_client_host(text(&profile.client_host))
                .with_subscribed_topic_names(topics.collect())
                .with_subscribed_topic_regex(Some(text(
                    profile.regex.as_deref().unwrap_or_default(),
                )))
                .with_assignment(assignment(&member.progress.owned(), catalog))
                .with_target_assignment(assignment(target, catalog));
            if version >= MEMBER_TYPE_VERSION {
                described.member_type = profile.classic.is_none().into();
            }
            described
        });
        described
            .with_group_state(group.listing().state.into())
            .with_group_epoch(group.roster.epochs.group)
            .with_assignment_epoch(group.roster.epochs.target)
            .with_assignor_name(assignors::name_of(group.assignor(&self.settings)).into())
            .with_members(members.collect())
    }
}

fn assignment(partitions: &[Partition], catalog: &dyn Catalog) -> Assignment {
    let topics = by_topic(partitions.iter().copied()).into_iter();
    let topics = topics.filter_map(|(id, indexes)| {
        let listed = TopicPartitions::default().with_topic_id(id);
        Some(
            (listed.with_topic_name(text(catalog.topic_by_id(id)?.name).into()))
                .with_partitions(indexes),
        )
    });
    Assignment::default().with_topic_partitions(topics.collect())
}

impl ConsumerGroup {
    pub fn is_empty(&self) -> bool {
        self.roster.members.is_empty()
    }

    pub fn size_bytes(&self) -> usize {
        self.held.bytes()
    }

    /// Whether every member has its target, and the targets are current.
    pub(super) fn is_settled(&self) -> bool {
        let epochs = self.roster.epochs;
        let mut members = self.roster.members.values();
        !epochs.is_target_stale() && members.all(|it| it.progress.has_reached(epochs.target))
    }

    pub(super) fn lacks_topics_of(&self, profile: &Profile) -> bool {
        let is_unresolved = |regex| (self.regexes.get(regex)).is_none_or(|it| it.topics.is_none());
        profile.regex.as_ref().is_some_and(is_unresolved)
    }

    pub fn listing(&self) -> Listing<'_> {
        Listing {
            kind: "consumer",
            protocol_type: PROTOCOL_TYPE,
            state: match () {
                () if self.is_empty() => "Empty",
                () if self.roster.epochs.is_target_stale() => "Assigning",
                () if self.is_settled() => "Stable",
                () => "Reconciling",
            },
        }
    }

    pub fn subscription(&self) -> Subscription<'_> {
        Box::new(|topic| self.roster.subscriptions.contains(topic))
    }

    /// An empty group's offsets age from when it emptied, as a classic group's do.
    pub fn offsets_age_from(&self) -> Option<i64> {
        let mut members = self.roster.members.values();
        if self.is_empty() {
            Some(self.roster.epochs.assigned_at_ms)
        } else {
            (!members.any(|it| self.lacks_topics_of(&it.profile))).then_some(i64::MIN)
        }
    }

    /// A member may commit at its epoch, and at an earlier one for the partitions that it has had
    /// since then. Anyone may while the group is empty.
    pub fn admit_commit(
        &self,
        request: &OffsetCommitRequest,
        version: i16,
        commits: &[Commit<'_>],
    ) -> Result<(), ErrorCode> {
        let epoch = request.generation_id_or_member_epoch;
        if epoch < 0 && self.is_empty() {
            return Ok(());
        }
        let (_, member) = self.identify(&request.member_id, None)?;
        if member.profile.classic.is_none() && version < COMMIT_EPOCH_VERSION {
            return Err(ErrorCode::UnsupportedVersion);
        }
        let progress = &member.progress;
        let has_had_since = |commit: &Commit<'_>| {
            let partition = Partition {
                topic: commit.topic.id,
                index: commit.partition.partition_index,
            };
            let grant = find_grant(&progress.assigned, partition);
            (grant.or_else(|| find_grant(&progress.revoking, partition)))
                .is_some_and(|it| it.epoch <= epoch)
        };
        if epoch == progress.epoch || epoch < progress.epoch && commits.iter().all(has_had_since) {
            return Ok(());
        }
        Err(wrong_epoch(member))
    }

    /// Only a member that names itself is checked.
    pub fn admit_fetch(&self, request: &OffsetFetchRequestGroup) -> Result<(), ErrorCode> {
        if request.member_id.is_none() && request.member_epoch < 0 {
            return Ok(());
        }
        let (_, member) = self.identify(request.member_id.as_deref().unwrap_or_default(), None)?;
        if request.member_epoch != member.progress.epoch {
            return Err(wrong_epoch(member));
        }
        Ok(())
    }
}

fn wrong_epoch(member: &Member) -> ErrorCode {
    match member.profile.classic {
        Some(_) => ErrorCode::IllegalGeneration,
        None => ErrorCode::StaleMemberEpoch,
    }
}
